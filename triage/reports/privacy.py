"""Remove from text whatever tells of the user, their machine or their secrets."""

import getpass
import os
import re
import socket
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from triage.files import cache_dir

HIDDEN = "[removed]"
_TOKENS = re.compile(
    r"\b(?:gh[pousr]_\w{16,}|github_pat_\w{16,}|hf_[A-Za-z0-9]{16,}|(?:AKIA|ASIA)[0-9A-Z]{16}|sk-[\w-]{16,}|xox[a-z]-[\w-]{10,}"
    r"|glpat-[\w-]{16,}|pypi-[\w-]{30,}|AIza[\w-]{30,}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]*)"
    r"|(?<=Bearer )[\w.~+/=-]{8,}|(?<=://)[^/\s:@]{1,200}:[^/\s@]{1,200}(?=@)"
    r"|\b[\w.+-]{1,64}@[\w-]{1,64}(?:\.[\w-]{1,64})*\.(?:com|org|net|edu|io|de|cn|ai)\b"
)
_SECRET_NAME = r"[\w-]{0,40}(?:TOKEN|SECRET|PASSW|API_?KEY|ACCESS_KEY|PRIVATE_KEY|CREDENTIAL|COOKIE)[\w-]{0,40}"
_ASSIGNMENT = re.compile(rf"(?<![\w-])({_SECRET_NAME}=)[^\s'\"]+", re.IGNORECASE)
_PACKAGES = re.compile(
    r"""(?<![\w.:/-])/[^\n"'(:]{0,400}?/(?:site-packages|dist-packages|toolchains/torch-extras-\w+)/"""
)
_ABSOLUTE = re.compile(r"""(?:(?<![\w.:/<*)\]-])~?/(?!dev/null)|\b[A-Za-z]:\\)(?:[^\s/\\"'():<>]{1,200}[/\\]+)+""")
_HOME = re.compile(r"(?:/home|/Users|[A-Za-z]:\\Users)[/\\][^\s/\\\"']+")
_ADDRESS = re.compile(r"\b0x[0-9a-f]{9,13}([0-9a-f]{3})\b")
_TEMPORARY = re.compile(r"-[0-9a-f]{6}(?=\.(?:o|so|bc)\b)")
_EVERYONE = ("root", "user", "admin", "runner", "test", "localhost", "main", "module", "func", "torch", "onnx", "iree")


def _names() -> set[str]:
    names = {socket.gethostname(), socket.gethostname().partition(".")[0], Path.home().name}
    names |= {os.environ.get(variable, "") for variable in ("USER", "LOGNAME", "USERNAME", "HOSTNAME")}
    with suppress(OSError, KeyError):
        names.add(getpass.getuser())
    return {name for name in names if len(name) >= 3 and name not in _EVERYONE}


def _settings() -> set[str]:
    """The values of environment variables that are secret by name, or too long to be a coincidence."""
    values = set()
    for name, value in os.environ.items():
        secret = re.fullmatch(_SECRET_NAME, name, re.IGNORECASE) and len(value) >= 6 and not value.isdigit()
        if secret or (
            len(value) >= 16 and not value.startswith(("/", "-")) and "iree" not in value and "torch" not in value
        ):
            values.add(value)
    return values


class Scrubber:
    def __init__(self, folders: Iterable[Path] = ()) -> None:
        """`folders` are private places that may have spaces in their names."""
        places = {*folders, Path.cwd(), Path.home(), cache_dir(), Path(tempfile.gettempdir())}
        self._folders = sorted((f"{place}/" for place in places if len(place.parts) > 1), key=len, reverse=True)
        self._values = sorted(_settings(), key=len, reverse=True)
        # A user called max must not change torch.aten.max.
        names = sorted(_names(), key=len, reverse=True)
        self._names = re.compile(
            "|".join(rf"(?<![A-Za-z0-9{'.' * (len(n) < 8)}]){re.escape(n)}(?![A-Za-z0-9])" for n in names) or "(?!)"
        )

    def text(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, HIDDEN)
        text = _ASSIGNMENT.sub(rf"\1{HIDDEN}", _TOKENS.sub(HIDDEN, text))
        text = _PACKAGES.sub("site-packages/", text)
        for folder in self._folders:
            text = re.sub(rf"(?<![\w.-]){re.escape(folder)}", "/private/", text)
        text = _ABSOLUTE.sub("", _HOME.sub("/private", text))
        return self._names.sub(HIDDEN, text)

    def log(self, text: str) -> str:
        """Also without what differs from run to run. An address keeps the digits that tell its page offset."""
        return _TEMPORARY.sub("", _ADDRESS.sub(r"0x0000000000000\1", self.text(text)))

    def is_clean(self, data: bytes) -> bool:
        """For files that cannot be edited as text."""
        strings = "\n".join(run.decode() for run in re.findall(rb"[ -~]{8,}", data))
        private = (*self._values, *self._folders)
        return not (
            _TOKENS.search(strings)
            or _HOME.search(strings)
            or self._names.search(strings)
            or any(p in strings for p in private)
        )
