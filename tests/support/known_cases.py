"""The small real failures in cases/. Their stages, kinds and ops are model-labelled."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path

from tests.support import ROOT
from triage import api
from triage.toolchains import Toolchain

OLD_IREE = "20240621.931"


def iree(version):
    """The spec for a release, which is this environment if it has that one."""
    return api.ToolchainSpec(iree=None if version == Toolchain().iree.version else version)


@dataclass(frozen=True)
class KnownCase:
    folder: Path

    @property
    def name(self):
        return self.folder.name

    @property
    def label(self):
        return json.loads((self.folder / "case.json").read_text())

    @property
    def mlir(self):
        return self.folder / "input.mlir"

    @property
    def log(self):
        return self.folder / "output.log"

    def given(self, version=None):
        """The case's own commands, as options."""
        words = [word for command in self.label["commands"] for word in shlex.split(command)]

        def values(flag):
            return [word.partition("=")[2] for word in words if word.startswith(flag + "=")]

        options = api.Options(
            compile_flags=tuple(w for w in words if w.startswith(("--iree-opt", "--iree-hal-target-device=llvm"))),
            function=next(iter(values("--function")), None),
            timeout=4 if self.label["kind"] == "timeout" else 300,
        )
        return api.Given(iree(version or self.label["iree"]), options, values("--input"), values("--expected_output"))


CASES = {path.name: KnownCase(path) for path in sorted((ROOT / "tests/cases").iterdir())}
