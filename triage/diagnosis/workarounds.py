"""Ways around a failure. Only those that were run and seen to work are kept."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from triage import processes
from triage.diagnosis.findings import Workaround
from triage.diagnosis.inquiry import Inquiry
from triage.errors import TriageError
from triage.failures import Failure
from triage.failures.reason import Reason
from triage.pipeline import Case, reference
from triage.processes import Limits
from triage.programs import onnx_files, onnx_graphs, tensors
from triage.programs.data import Data
from triage.toolchains import Toolchain, ToolchainSpec
from triage.toolchains.index import is_version, release_order, versions_of

_OPSETS = (18, 20)
_NEWER_OPSETS = (17, 21)


@dataclass(frozen=True)
class Way:
    text: str
    change: Callable[[Case], Case] = lambda case: case
    toolchain: Toolchain | None = None
    release: str | None = None


def _tried(it: Inquiry, way: Way, case: Case, last: str, *, whole: bool) -> Workaround | None:
    """The way as a workaround, if the case then passes. A module that merely runs has not passed inference."""
    try:
        with it.examiner.trial(way.change(case), way.toolchain or it.toolchain, last) as run:
            compared = run.stages["inference"].compared_with is not None
    except TriageError:
        return None
    passed = [stage for stage, record in run.stages.items() if record.status == "passed"]
    passed = [stage for stage in passed if compared or stage != "inference"]
    if run.failure or (it.failure.stage == "inference" and not compared):
        return None
    return Workaround(way.text, on_whole_model=whole, through=passed[-1], compared=compared, release=way.release)


def _listing(it: Inquiry, way: Way, found: Workaround | None) -> Inquiry:
    """With the latest that is known of one way. Those that hold on the whole model come first."""
    ways = [*(other for other in it.found.workarounds if other.text != way.text), *filter(None, [found])]
    return it.finding(workarounds=sorted(ways, key=lambda each: not each.on_whole_model))


def _export_ways(failure: Failure, toolchain: Toolchain) -> Iterator[Way]:
    """From the smallest change to the largest."""
    exporter = failure.details.get("exporter")
    if exporter not in ("dynamo", "torchscript"):
        return

    def with_export(**changes: object) -> Callable[[Case], Case]:
        return lambda case: case.with_export(**changes)

    other = "dynamo" if exporter == "torchscript" else "torchscript"
    opsets = [opset for opset in _OPSETS if opset > failure.details.get("opset", 0)]
    yield from (Way(f"--opset {opset}", with_export(opset=opset)) for opset in opsets)
    yield Way(f"--exporter {other}", with_export(exporter=other))
    try:
        here = Toolchain(ToolchainSpec())
        newer = Version(here.torch.version) > Version(toolchain.torch.version)
    except TriageError:
        return
    if newer:
        version = Version(here.torch.version).public
        yield Way(
            f"torch {version} with --exporter dynamo",
            with_export(exporter="dynamo", opset=None),
            here,
            f"torch {version}",
        )
        yield Way(
            f"torch {version} with --exporter torchscript --opset 18",
            with_export(exporter="torchscript", opset=18),
            here,
            f"torch {version}",
        )


def for_export(it: Inquiry) -> Iterator[Inquiry]:
    """Try every way on the repro, and then on the whole model until one holds."""
    ways = list(_export_ways(it.failure, it.toolchain))
    if it.repro:
        for way in ways:
            yield (it := _listing(it, way, _tried(it, way, it.smallest[0], "model-run", whole=False)))
        ways = [way for way in ways if any(found.text == way.text for found in it.found.workarounds)]
    for way in ways:
        yield (it := _listing(it, way, works := _tried(it, way, it.case, "model-run", whole=True)))
        if works:
            return


def _newest_iree(toolchain: Toolchain) -> Iterator[Way]:
    try:
        known = sorted(versions_of("iree-base-compiler", toolchain.spec.find_links), key=Version)
        using, here = toolchain.iree.version, Toolchain().iree.version
    except TriageError:
        return
    if known and (not is_version(using) or release_order("iree", known[-1]) > release_order("iree", using)):
        newest = toolchain.using("iree", "current" if here == known[-1] else known[-1])
        yield Way(
            f"IREE {known[-1]}, the latest release",
            toolchain=newest.using("torch-mlir", None),
            release=f"IREE {known[-1]}",
        )


def _without_flags(case: Case) -> Iterator[Way]:
    for flag in case.options.compile_flags:

        def without(other: Case, flag: str = flag) -> Case:
            return other.with_options(compile_flags=tuple(f for f in other.options.compile_flags if f != flag))

        if case.options.backend or "hal-" not in flag:
            yield Way(f"without {flag}", without)


def _rewrites(path: Path, inputs: Sequence[Data], reason: Reason | None) -> Iterator[tuple[str, str]]:
    """Those that can bear on the reason, since each costs a compilation of the whole model."""
    model, kind = onnx_files.load(path), reason.kind if reason else None
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    for newer in [version for version in _NEWER_OPSETS if version > opset][:1] if kind in (None, "opset") else ():
        yield f"opset {newer}, by onnx.version_converter", str(newer)
    if kind not in (None, "dynamic-shape", "operand-not-constant", "unknown-shape", "size"):
        return
    if any(None in (onnx_graphs.dims_of(value) or ()) for value in onnx_graphs.real_inputs(model.graph)):
        shapes = ["x".join(map(str, tensors.load(data).shape)) for data in inputs]
        yield "static input shapes", ":".join(["static", *shapes])
    if onnx_graphs.count_ops(model) > 1:
        yield "constant folding, by onnxruntime's basic graph optimizations", "fold"


def _with_reference(it: Inquiry, case: Case, folder: Path) -> Case | None:
    """The ONNX case with its inputs and expected outputs fixed, so that a rewrite is held to the original's."""
    inputs, expected = case.inputs, case.expected
    try:
        if case.model.test_data and not inputs:
            given, outputs = reference.test_data(case.path, case.model.test_data)
            inputs, expected = tensors.store(folder, "input", given), tensors.store(folder, "expected", outputs)
        elif not inputs:
            inputs = tensors.store(folder, "input", reference.example_inputs(case.path, case.options.input_shapes))
        return case.on_file(
            case.path, inputs, expected or reference.outputs_of(case.path, inputs, folder, case.options)[0]
        )
    except (reference.NoReference, TriageError):
        return None


def _whole(it: Inquiry) -> Case:
    """The whole model, from its export on."""
    program, data = it.run.onnx or it.run.mlir, it.run.folder / "data"
    assert program
    if it.case.format != "pytorch":
        return it.case
    return it.case.on_file(program, tensors.stored(data, "input"), it.case.expected or tensors.stored(data, "expected"))


def by_rewriting(it: Inquiry) -> Iterator[Inquiry]:
    whole = _whole(it)
    with tempfile.TemporaryDirectory(prefix="triage-") as folder:
        if not any(_rewrites(whole.path, (), it.failure.reason)) or not (
            original := _with_reference(it, whole, Path(folder))
        ):
            return
        for number, (text, how) in enumerate(_rewrites(whole.path, original.inputs, it.failure.reason)):
            target = Path(folder, f"model{number}.onnx")
            arguments = (how, str(whole.path), str(target))
            command = processes.worker(sys.executable, "rewrite_onnx", *arguments, preload=("onnx", "onnxruntime"))
            if processes.run(command, lambda _: None, Limits(whole.options.timeout)).ok:
                changed = original.on_file(target, original.inputs, original.expected)
                found = _tried(it, Way(text), changed, it.last, whole=True)
                if found and (found.compared or it.last != "inference"):
                    yield (it := _listing(it, Way(text), found))


def for_compiler(it: Inquiry) -> Iterator[Inquiry]:
    whole = _whole(it)
    stage = "inference" if it.failure.stage == "inference" else "iree-compile"
    for way in (*_newest_iree(it.toolchain), *_without_flags(whole)):
        if it.repro:
            if not (found := _tried(it, way, it.smallest[0], stage, whole=False)):
                continue
            yield (it := _listing(it, way, found))
        if found := _tried(it, way, whole, it.last, whole=True):
            yield (it := _listing(it, way, found))
