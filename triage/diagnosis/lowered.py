"""Who makes a module wrong: torch-mlir, if the IR at `--compile-to=input` is wrong already, or else IREE."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from triage.diagnosis.inquiry import Inquiry
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array
from triage.samples.compare import as_typed, distance, worst_mismatch
from triage.samples.mlir.arithmetic import Undefined, Unsupported
from triage.samples.mlir.evaluation import evaluate
from triage.samples.tolerance import FLOOR_NEAR_ONE, Tolerance
from triage.system.errors import BadInput
from triage.system.files import scratch_folder
from triage.trials.mlir_tool import MlirTool, entry_function, iree_opt

_IR = "the IR at --compile-to=input"
_READ_UP_TO = 16 << 20


def _evaluated(inquiry: Inquiry, scratch: Path) -> list[Array]:
    """What the smallest case gives once it is lowered. Raises Unsupported and Undefined."""
    case, run = inquiry.smallest.case, inquiry.smallest.run
    if not (run.mlir and run.mlir.exists() and run.mlir.stat().st_size < _READ_UP_TO):
        raise Unsupported("its size")
    with inquiry.examining().trial(
        case.on_file(run.mlir, run.inputs), inquiry.toolchain, "iree-compile", "input"
    ) as lowered:
        tool = MlirTool(iree_opt(inquiry.toolchain.iree))
        found = None if lowered.run.failure else tool.read(lowered.run.folder / "model.vmfb", scratch, generalized=True)
    if found is None or (entry := entry_function(found[0], case.options.function or run.function)) is None:
        raise Unsupported("its form")
    # The function that is called only waits for this one.
    inner = (op for op in found[0].root.walk() if op.is_function and op.symbol == f"{entry.symbol}$async")
    return evaluate(found[0], next(inner, entry), list(map(tensors.load, run.inputs)))


def _is_nearer(own: Sequence[Array], to: Sequence[Data], than: Sequence[Data]) -> bool:
    """Whether the evaluation agrees with one side, and far better than with the other."""
    one, other = (list(map(tensors.load, side)) for side in (to, than))
    if not one or worst_mismatch(own, one, Tolerance(FLOOR_NEAR_ONE)):
        return False
    if [each.shape for each in other] != [each.shape for each in own]:
        return True
    near, far = (
        max(distance(as_typed(a, b), b).max(initial=0) for a, b in zip(own, side, strict=True)) for side in (one, other)
    )
    return bool(near < far / 10)


def from_the_lowered_ir(inquiry: Inquiry) -> Iterator[Inquiry]:
    run = inquiry.smallest.run
    actual = tensors.stored(run.folder / "data", "actual")
    try:
        with scratch_folder() as scratch:
            own = _evaluated(inquiry, scratch)
        is_right, is_as_wrong = _is_nearer(own, run.expected, actual), _is_nearer(own, actual, run.expected)
    except (Unsupported, BadInput):
        return
    except Undefined as why:
        if run.expected:
            yield inquiry.blaming("torch-mlir", f"{_IR} does not hold for these valid inputs: {why}", verified=True)
        return
    if is_right:
        yield inquiry.blaming("iree", f"{_IR} gives the right result when triage works it out", verified=True)
    elif is_as_wrong:
        yield inquiry.blaming(
            "torch-mlir", f"{_IR} gives the same wrong result when triage works it out", verified=True
        )
