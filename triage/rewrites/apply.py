"""Have an ONNX model changed by some of the rewrites, in a process of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from triage.case import Options, limits_of
from triage.system import processes
from triage.system.processes import CallFailed, Python

_PYTHON = Python(
    preload=("onnx", "onnxruntime", "onnxscript.optimizer", "onnx.reference.ops", "triage.rewrites.worker")
)


class Rewrite(NamedTuple):
    name: str
    arguments: dict[str, Any]


class CannotRewrite(Exception):
    """The message says why."""


def prepare_to_rewrite() -> None:
    """Start to load onnxscript, which takes seconds that can pass while something else runs."""
    processes.warm_up(_PYTHON.command())


def rewritten(source: Path, target: Path, rewrites: Sequence[Rewrite], options: Options) -> bool:
    """Write the changed model. False if a rewrite finds nothing to change."""
    steps = [tuple(each) for each in rewrites]
    try:
        return bool(
            processes.call(_PYTHON, "rewrites.worker.rewrite_file", (source, target, steps), limits_of(options))
        )
    except CallFailed as failed:
        raise CannotRewrite(" ".join(failed.said.split())[:300] or str(failed)) from None
