"""Whose bug it is, with the evidence. An owner is verified only where a run has shown it."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from triage.case import OWN_EVALUATION
from triage.diagnosis.inquiry import Inquiry
from triage.diagnosis.passes import CODEGEN_PHASES
from triage.pipeline import Shortcuts
from triage.pipeline.compiler_files import EXECUTABLE_MODE
from triage.pipeline.job import Job
from triage.pipeline.mlir_tool import MlirTool
from triage.pipeline.oracles.of_mlir import evaluation_gives
from triage.programs import tensors
from triage.programs.mlir.files import head_of, is_imported_onnx
from triage.samples.sample import GIVEN
from triage.system.errors import ToolMissing
from triage.toolchains import cache, flags
from triage.toolchains.index import is_version
from triage.verdicts import Match

_IREES_OWN_PASSES = ("iree-", "torch-iree-")
_TORCH_OPS = ("torch.", "onnx.", "tm_tensor.", "torch_c.")


def _is_about_torch(it: Inquiry) -> bool:
    """Whether torch-mlir lowers the failing op, or where that is not known, any op of the program."""
    case, run = it.smallest
    if run.onnx or it.case.format == "pytorch":
        return True
    if it.failure.op:
        return it.failure.op.startswith(_TORCH_OPS)
    assert run.mlir
    with tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        found = MlirTool.of(case, it.toolchain).read(run.mlir, Path(scratch))
    return found is not None and any(op.name.startswith(_TORCH_OPS) for op in found[0].root.walk())


def from_the_pass(it: Inquiry) -> Iterator[Inquiry]:
    """The owner of a compile failure, by where it happens."""
    failure, found = it.failure, it.found
    where = f", in the pass {found.failing_pass}" if found.failing_pass else ""
    if failure.stage == "torch-mlir":
        yield it.blaming("torch-mlir", f"torch-mlir-opt fails on its own{where}", verified=True)
    elif found.phase is None:
        return
    elif found.phase == "input" and it.toolchain.spec.torch_mlir is None and _is_about_torch(it):
        # Both projects have passes in this phase, so only the pass tells them apart.
        if (found.pass_flag or "").startswith(_IREES_OWN_PASSES) and failure.kind != "unsupported-op":
            yield it.blaming("iree", f"it fails in the pass {found.failing_pass}, which is IREE's own", verified=True)
        else:
            why = f"it fails while torch-mlir's code lowers the input{where}"
            yield it.blaming("torch-mlir", why, verified=found.failing_pass is not None)
    elif failure.kind == "linalg-shape-mismatch" and found.phase in CODEGEN_PHASES:
        # A canonicalization may only bring to light the sizes that an op was wrong for all along.
        is_shown = found.failing_pass is not None and "Canonicaliz" not in found.failing_pass
        yield it.blaming("iree", f"the op is valid until IREE's code generation changes it{where}", verified=is_shown)
    elif failure.kind == "linalg-shape-mismatch" and _is_about_torch(it):
        why = f"torch-mlir made the op, which turns out invalid in the {found.phase} phase"
        yield it.blaming("torch-mlir", why, verified=False)
    else:
        past = (
            ""
            if found.phase == "input" or EXECUTABLE_MODE in it.run.compile_flags
            else "the input is lowered without error, and "
        )
        yield it.blaming("iree", f"{past}it fails in IREE's {found.phase} phase{where}", verified=True)


def from_the_target(it: Inquiry) -> Iterator[Inquiry]:
    assert it.failure.reason
    yield it.blaming(
        "user", f"the default target lacks a feature, and it compiles {it.failure.reason.change}", verified=True
    )


def from_the_declaration(it: Inquiry) -> Iterator[Inquiry]:
    author = "pytorch" if it.case.format == "pytorch" else "user"
    yield it.blaming(author, "the model declares sizes that its values do not have", verified=True)


def from_the_evaluation(it: Inquiry) -> Iterator[Inquiry]:
    """For MLIR whose expected outputs were given: whose side triage's own evaluation is on."""
    job = Job(it.case, it.toolchain, it.run, Shortcuts(warm=True))
    if evaluation_gives(job, it.run.expected):
        yield it.blaming("iree", f"{OWN_EVALUATION} of the ops gives the expected outputs too", verified=True)
    elif evaluation_gives(job, tensors.stored(it.run.folder / "data", "actual")):
        why = f"IREE agrees with {OWN_EVALUATION} of the ops, and both differ from {GIVEN}"
        yield it.blaming("user", why, verified=True, advice="", reason=None)


def _has_an_op_of_irees(it: Inquiry) -> bool:
    """Whether the input phase leaves the work to one of IREE's own ops, as it does attention, sorts and scans."""
    with it.examining().trial(it.smallest[0], it.toolchain, "iree-compile", phase="input") as run:
        return b"iree_linalg_ext." in head_of(run.folder / "model.vmfb")


def from_another_backend(it: Inquiry) -> Iterator[Inquiry]:
    """Wrong numbers that another back end gets right come from code generation."""
    case, backend = it.smallest[0], it.case.options.backend
    if backend in (None, "vmvx") or any("hal-target" in flag for flag in case.options.compile_flags):
        return
    if "reference_flags" in it.failure.details:
        yield it.blaming("iree", "two of its compilations of one program disagree", verified=True)
        return
    run = it.smallest[1]
    on_vmvx = replace(case, expected=run.expected) if case.options.compares_compilations else case
    other = it.examining().ask(on_vmvx.with_options(backend="vmvx"), it.toolchain)
    if other.passes:
        # Two correct back ends may round differently.
        why = f"the numbers are right with the vmvx back end, and wrong with {backend}"
        yield it.blaming("iree", why, verified=it.failure.details.get("gross", True))
    elif other.seen and other.seen.kind == "numerics" and _is_about_torch(it) and _has_an_op_of_irees(it):
        yield it.blaming(
            "iree", "two back ends give wrong numbers for what becomes an op of IREE's own", verified=False
        )
    elif other.seen and other.seen.kind == "numerics":
        why = "two back ends both give wrong numbers, which points at the lowering that they share"
        yield it.blaming("torch-mlir" if _is_about_torch(it) else "iree", why, verified=False)
    else:
        yield it.blaming("iree", "IREE's module gives the wrong numbers", verified=False)


def from_the_script(it: Inquiry) -> Iterator[Inquiry]:
    if it.failure.owner not in ("user", "unknown"):
        yield it.blaming(it.failure.owner, "a script of plain torch calls fails the same way", verified=True)


def from_the_stage(it: Inquiry) -> Iterator[Inquiry]:
    if it.failure.stage == "inference" and it.failure.kind != "numerics" and it.failure.traits.has_culprit:
        yield it.blaming("iree", "it happens in IREE's runtime", verified=False)


def in_torch_mlir_alone(it: Inquiry) -> Iterator[Inquiry]:
    """Whether torch-mlir's own tool shows it too, if one is at hand. IREE runs a variant of its pipeline."""
    (case, run), examiner = it.smallest, it.examining(Match.LOWERED)
    assert run.mlir
    cached = [each.version for each in cache.installed() if each.project == "torch-mlir" and is_version(each.version)]
    for source in filter(None, [it.toolchain.spec.torch_mlir, "current", *cached[-1:]]):
        toolchain = it.toolchain.variant("torch-mlir", source)
        with suppress(ToolMissing):
            if examiner.ask(case.on_file(run.mlir), toolchain, last="torch-mlir").same:
                tools = toolchain.tools("torch-mlir")
                pipeline = flags.torch_mlir_pipeline(tools, is_imported_onnx(run.mlir))
                yield it.finding(torch_mlir_pipeline=pipeline, torch_mlir_version=tools.version)
                return
