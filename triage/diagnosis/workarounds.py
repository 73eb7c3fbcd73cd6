"""Ways around a failure. Only those that were run and seen to work are kept."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from triage import processes
from triage.diagnosis.findings import Workaround
from triage.diagnosis.lab import Lab
from triage.errors import TriageError
from triage.failures import Failure
from triage.pipeline import Case, Run
from triage.processes import Limits
from triage.programs import onnx_files, onnx_graphs, tensors
from triage.toolchains import Toolchain, ToolchainSpec
from triage.toolchains.index import is_version, release_order, releases

_OPSETS = (18, 20)
_NEWER_OPSETS = (17, 21)


@dataclass(frozen=True)
class Way:
    text: str
    change: Callable[[Case], Case] = lambda case: case
    toolchain: Toolchain | None = None


def _passes(case: Case, last: str, lab: Lab, toolchain: Toolchain | None = None) -> str | None:
    """The last stage that passed, if none failed."""
    try:
        run = lab.run(case, last, toolchain)
    except TriageError:
        return None
    passed = [stage for stage, record in run.stages.items() if record.status == "passed"]
    return passed[-1] if passed and not run.failure else None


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
        yield Way(f"torch {version} with --exporter dynamo", with_export(exporter="dynamo", opset=None), here)
        yield Way(
            f"torch {version} with --exporter torchscript --opset 18",
            with_export(exporter="torchscript", opset=18),
            here,
        )


def for_export(case: Case, repro: Case | None, failure: Failure, lab: Lab, found: list[Workaround]) -> None:
    """Try every way on the repro, and then on the whole model until one holds."""
    ways = list(_export_ways(failure, lab.toolchain))
    if repro:
        ways = [way for way in ways if _passes(way.change(repro), "model-run", lab, way.toolchain)]
        found += [Workaround(way.text, False, "model-run") for way in ways]
    for way in ways:
        works = _passes(way.change(case), "model-run", lab, way.toolchain)
        found[:] = [other for other in found if other.text != way.text]
        if works:
            found.insert(0, Workaround(way.text, True, works))
            return


def _newest_iree(toolchain: Toolchain) -> Iterator[Way]:
    try:
        known = releases("iree", toolchain.spec.find_links)
        using, here = toolchain.iree.version, Toolchain().iree.version
    except TriageError:
        return
    if known and (not is_version(using) or release_order("iree", known[-1]) > release_order("iree", using)):
        newest = toolchain.using("iree", "current" if here == known[-1] else known[-1])
        yield Way(f"IREE {known[-1]}, the latest release", toolchain=newest.using("torch-mlir", None))


def _without_flags(case: Case) -> Iterator[Way]:
    for flag in case.options.compile_flags:

        def without(other: Case, flag: str = flag) -> Case:
            return other.with_options(compile_flags=tuple(f for f in other.options.compile_flags if f != flag))

        if case.options.backend or "hal-" not in flag:
            yield Way(f"without {flag}", without)


def _rewrites(run: Run) -> Iterator[tuple[str, str]]:
    assert run.onnx
    model = onnx_files.load(run.onnx)
    if any(None in (onnx_graphs.dims_of(value) or ()) for value in onnx_graphs.real_inputs(model.graph)):
        shapes = ["x".join(map(str, tensors.load(data).shape)) for data in run.inputs]
        yield "static input shapes", ":".join(["static", *shapes])
    if onnx_graphs.count_ops(model) > 1:
        yield "constant folding, by onnxruntime's basic graph optimizations", "fold"
    opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 0)
    for newer in [version for version in _NEWER_OPSETS if version > opset][:1]:
        yield f"opset {newer}, by onnx.version_converter", str(newer)


def for_compiler(case: Case, run: Run, repro: Case | None, last: str, lab: Lab, found: list[Workaround]) -> None:
    program = run.onnx or run.mlir
    assert program and run.failure
    whole = case if case.format != "pytorch" else case.on_file(program, tensors.stored(run.folder / "data", "input"))
    for way in (*_newest_iree(lab.toolchain), *_without_flags(case)):
        stage = run.failure.stage if run.failure.stage == "inference" else "iree-compile"
        if repro and not (through := _passes(way.change(repro), stage or last, lab, way.toolchain)):
            continue
        if repro:
            found.append(Workaround(way.text, False, through or last))
        if through := _passes(way.change(whole), last, lab, way.toolchain):
            found[len(found) - bool(repro) :] = [Workaround(way.text, True, through)]
    for text, how in _rewrites(run) if run.onnx else ():
        with tempfile.TemporaryDirectory(prefix="triage-") as folder:
            target = Path(folder, "model.onnx")
            command = processes.worker(
                sys.executable, "rewrite_onnx", how, str(program), str(target), preload=("onnx", "onnxruntime")
            )
            with lab.spending(case.options.timeout) as seconds:
                rewritten = processes.run(command, lambda _: None, Limits(seconds)).ok
            changed = replace(whole, model=replace(whole.model, path=target))
            if rewritten and (through := _passes(changed, last, lab)):
                found.append(Workaround(text, True, through))
