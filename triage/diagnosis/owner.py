"""Whose bug it is, with the evidence. An owner is verified only where a run has shown it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.case import OWN_EVALUATION
from triage.diagnosis.inquiry import Inquiry
from triage.diagnosis.passes import CODEGEN_PHASES
from triage.oracles.of_mlir import evaluation_gives
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir.files import head_of, is_imported_onnx
from triage.programs.tensor_files import Array
from triage.samples.compare import FLOOR_NEAR_ONE, Tolerance, as_typed, distance, worst_mismatch
from triage.samples.mlir.arithmetic import Undefined, Unsupported
from triage.samples.mlir.evaluation import evaluate
from triage.samples.sample import GIVEN
from triage.system.errors import BadInput, ToolMissing
from triage.system.files import scratch_folder
from triage.toolchains import cache, flags
from triage.toolchains.index import is_version
from triage.trials.mlir_as_given import EXECUTABLE_MODE
from triage.trials.mlir_tool import MlirTool, entry_function, iree_opt
from triage.verdicts import Match

_IREES_OWN_PASSES = ("iree-", "torch-iree-")
_TORCH_OPS = ("torch.", "onnx.", "tm_tensor.", "torch_c.")

_IR = "the IR at --compile-to=input"
_READ_UP_TO = 16 << 20


def is_about_torch(inquiry: Inquiry) -> bool:
    """Whether torch-mlir lowers the failing op, or where that is not known, any op of the program."""
    case, run = inquiry.smallest.case, inquiry.smallest.run
    if run.onnx or inquiry.case.is_pytorch:
        return True
    if inquiry.failure.op:
        return inquiry.failure.op.startswith(_TORCH_OPS)
    assert run.mlir
    with scratch_folder() as scratch:
        found = MlirTool.of(case, inquiry.toolchain).read(run.mlir, scratch)
    return found is not None and any(op.name.startswith(_TORCH_OPS) for op in found[0].root.walk())


def from_the_pass(inquiry: Inquiry) -> Iterator[Inquiry]:
    """The owner of a compile failure, by where it happens."""
    failure, found = inquiry.failure, inquiry.found
    where = f", in the pass {found.failing_pass}" if found.failing_pass else ""
    if failure.stage == "torch-mlir":
        yield inquiry.blaming("torch-mlir", f"torch-mlir-opt fails on its own{where}", verified=True)
    elif found.phase is None:
        return
    elif found.failing_pass == "TosaValidation" and failure.kind == "verifier-error":
        yield inquiry.blaming("user", "the pass that holds it to TOSA's specification refuses it", verified=False)
    elif found.phase == "input" and inquiry.toolchain.spec.torch_mlir is None and is_about_torch(inquiry):
        # Both projects have passes in this phase, so only the pass tells them apart.
        if (found.pass_flag or "").startswith(_IREES_OWN_PASSES) and failure.kind != "unsupported-op":
            yield inquiry.blaming(
                "iree", f"it fails in the pass {found.failing_pass}, which is IREE's own", verified=True
            )
        else:
            why = f"it fails while torch-mlir's code lowers the input{where}"
            yield inquiry.blaming("torch-mlir", why, verified=found.failing_pass is not None)
    elif failure.kind == "linalg-shape-mismatch" and found.phase in CODEGEN_PHASES:
        # A canonicalization may only bring to light the sizes that an op was wrong for all along.
        is_shown = found.failing_pass is not None and "Canonicaliz" not in found.failing_pass
        yield inquiry.blaming(
            "iree", f"the op is valid until IREE's code generation changes it{where}", verified=is_shown
        )
    elif failure.kind == "linalg-shape-mismatch" and is_about_torch(inquiry):
        why = f"torch-mlir made the op, which turns out invalid in the {found.phase} phase"
        yield inquiry.blaming("torch-mlir", why, verified=False)
    else:
        past = (
            ""
            if found.phase == "input" or EXECUTABLE_MODE in inquiry.run.compile_flags
            else "the input is lowered without error, and "
        )
        yield inquiry.blaming("iree", f"{past}it fails in IREE's {found.phase} phase{where}", verified=True)


def from_the_target(inquiry: Inquiry) -> Iterator[Inquiry]:
    assert inquiry.failure.reason
    yield inquiry.blaming(
        "user", f"the default target lacks a feature, and it compiles {inquiry.failure.reason.change}", verified=True
    )


def from_the_declaration(inquiry: Inquiry) -> Iterator[Inquiry]:
    author = "pytorch" if inquiry.case.is_pytorch else "user"
    yield inquiry.blaming(author, "the model declares sizes that its values do not have", verified=True)


def from_the_evaluation(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Decide the owner by whose side triage's own evaluation is on, for MLIR whose expected outputs were given."""
    if evaluation_gives(inquiry, inquiry.run.expected):
        yield inquiry.blaming("iree", f"{OWN_EVALUATION} of the ops gives the expected outputs too", verified=True)
    elif evaluation_gives(inquiry, tensors.stored(inquiry.run.folder / "data", "actual")):
        why = f"IREE agrees with {OWN_EVALUATION} of the ops, and both differ from {GIVEN}"
        yield inquiry.blaming("user", why, verified=True, advice="", reason=None)


def _has_an_op_of_irees(inquiry: Inquiry) -> bool:
    """Whether the input phase leaves the work to one of IREE's own ops, as it does attention, sorts and scans."""
    with inquiry.examining().trial(inquiry.smallest.case, inquiry.toolchain, "iree-compile", phase="input") as trial:
        return b"iree_linalg_ext." in head_of(trial.run.folder / "model.vmfb")


def from_another_backend(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Decide the owner by another back end. Wrong numbers that it gets right come from code generation."""
    case, backend = inquiry.smallest.case, inquiry.case.options.backend
    if backend in (None, "vmvx") or any("hal-target" in flag for flag in case.options.compile_flags):
        return
    if "reference_flags" in inquiry.failure.details:
        yield inquiry.blaming("iree", "two of its compilations of one program disagree", verified=True)
        return
    run = inquiry.smallest.run
    on_vmvx = replace(case, expected=run.expected) if case.options.compares_compilations else case
    other = inquiry.examining().ask(on_vmvx.with_options(backend="vmvx").without_its_place(), inquiry.toolchain)
    if other.passes:
        # Two correct back ends may round differently.
        why = f"the numbers are right with the vmvx back end, and wrong with {backend}"
        yield inquiry.blaming("iree", why, verified=inquiry.failure.details.get("gross", True))
    elif other.seen and other.seen.is_wrong_numbers and is_about_torch(inquiry) and _has_an_op_of_irees(inquiry):
        yield inquiry.blaming(
            "iree", "two back ends give wrong numbers for what becomes an op of IREE's own", verified=False
        )
    elif other.seen and other.seen.is_wrong_numbers:
        why = "two back ends both give wrong numbers, which points at the lowering that they share"
        yield inquiry.blaming("torch-mlir" if is_about_torch(inquiry) else "iree", why, verified=False)
    else:
        yield inquiry.blaming("iree", "IREE's module gives the wrong numbers", verified=False)


def from_the_script(inquiry: Inquiry) -> Iterator[Inquiry]:
    if inquiry.failure.owner not in ("user", "unknown"):
        yield inquiry.blaming(inquiry.failure.owner, "a script of plain torch calls fails the same way", verified=True)


def from_the_stage(inquiry: Inquiry) -> Iterator[Inquiry]:
    if (
        inquiry.failure.stage == "inference"
        and not inquiry.failure.is_wrong_numbers
        and inquiry.failure.traits.has_culprit
    ):
        yield inquiry.blaming("iree", "it happens in IREE's runtime", verified=False)


def in_torch_mlir_alone(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Whether torch-mlir's own tool shows it too, if one is at hand. IREE runs a variant of its pipeline."""
    case, run = inquiry.smallest.case, inquiry.smallest.run
    examiner = inquiry.examining(Match.LOWERED)
    assert run.mlir
    cached = [each.version for each in cache.installed() if each.project == "torch-mlir" and is_version(each.version)]
    for source in filter(None, [inquiry.toolchain.spec.torch_mlir, "current", *cached[-1:]]):
        toolchain = inquiry.toolchain.variant("torch-mlir", source)
        with suppress(ToolMissing):
            if examiner.ask(case.on_file(run.mlir), toolchain, last="torch-mlir").same:
                tools = toolchain.tools("torch-mlir")
                pipeline = flags.torch_mlir_pipeline(tools, is_imported_onnx(run.mlir))
                yield inquiry.finding(torch_mlir_pipeline=pipeline, torch_mlir_version=tools.version)
                return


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
    """Decide who makes a module wrong: torch-mlir, if the IR at `--compile-to=input` is wrong already, or IREE."""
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
