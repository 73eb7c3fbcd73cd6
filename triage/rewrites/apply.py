"""Have an ONNX model changed by some of the rewrites, in a process of its own."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from triage.case import Options, limits_of
from triage.system import processes

_MODULES = ("onnx", "onnxruntime", "onnxscript.optimizer", "onnxscript.version_converter", "onnx.reference.ops")


class Rewrite(NamedTuple):
    name: str
    arguments: dict[str, Any]


class CannotRewrite(Exception):
    """The message says why."""


def _command(*args: str) -> processes.Command:
    return processes.worker(sys.executable, "rewrites.worker", *args, preload=_MODULES)


def prepare_to_rewrite() -> None:
    """onnxscript takes seconds to load, which can pass while something else runs."""
    processes.warm_up(_command())


def rewritten(source: Path, target: Path, rewrites: Sequence[Rewrite], options: Options) -> bool:
    """Write the changed model. False if a rewrite finds nothing to change."""
    output = bytearray()
    ended = processes.run(_command(str(source), str(target), json.dumps(rewrites)), output.extend, limits_of(options))
    if not ended.ok:
        last = output.decode(errors="replace").strip().rpartition("\n")[2]
        raise CannotRewrite(f"it hit the {ended.limit} limit" if ended.limit else last or "the rewrite crashed")
    return target.exists()
