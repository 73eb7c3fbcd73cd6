"""A function's input or expected output, as iree-run-module spells it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from triage.system.errors import BadInput

_AS_TYPED = str.maketrans({"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u00d7": "x"})
"""What editors and web pages make of a minus, a space and an x."""


@dataclass(frozen=True)
class Data:
    text: str = ""
    """A literal such as `2x3xf32=1`, or a raw file's type. Empty for a .npy file."""
    file: Path | None = None
    made_up: bool = field(default=False, compare=False)
    """It owes nothing to the user's own data, so it may be published."""

    @classmethod
    def parse(cls, text: str) -> "Data":
        """Read `2x3xf32=1`, `@x.npy`, `x.npy` or `2x3xbf16=@x.bin`."""
        kind, at, name = text.partition("@") if re.match(r"(?:[\w<>]+=)?@", text) else ("", "", text)
        if not at and not text.lower().endswith((".npy", ".npz")) and not ("." in text and os.path.isfile(text)):
            return cls(text.translate(_AS_TYPED))
        if not os.path.isfile(name):
            raise BadInput(f"{name} does not exist.")
        return cls(kind.rstrip("="), Path(os.path.abspath(name)))

    @classmethod
    def stored(cls, path: Path) -> "Data":
        """A file that `tensor_files` wrote."""
        return cls("" if path.suffix == ".npy" else path.name.split(".")[-2], path)

    def argument(self, folder: Path | None = None) -> str:
        """The flag's value, for a command that runs in `folder`."""
        if self.file is None:
            return self.text
        file = self.file.relative_to(folder) if folder and self.file.is_relative_to(folder) else self.file
        return f"{self.text}=@{file}" if self.text else f"@{file}"
