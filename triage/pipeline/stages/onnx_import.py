"""The onnx-import stage: ONNX to MLIR, with torch-mlir's importer."""

import sys
from dataclasses import replace
from pathlib import Path

from triage.errors import ToolMissing
from triage.pipeline.case import Case
from triage.pipeline.execute import Shortcuts
from triage.pipeline.job import Depends, Job
from triage.pipeline.records import StageRecord
from triage.processes import Command, Warm, warm_up
from triage.toolchains import Toolchain, ToolchainSpec, Tools, flags

GIVES = ("mlir",)

_PROTOBUF_LIMIT = 2_000_000_000
_IMPORTERS = {
    "iree": ("iree-import-onnx", "iree.compiler.tools.import_onnx"),
    "torch-mlir": ("torch-mlir-import-onnx", "torch_mlir.tools.import_onnx"),
}


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return case.format == "onnx" or (case.format == "pytorch" and case.options.export.mode != "direct")


def depends(case: Case) -> Depends:
    return Depends(projects=("iree", "torch-mlir"))


def writes(case: Case) -> tuple[str, ...]:
    return ("model.mlir",)


def _has_importer(tools: Tools) -> bool:
    return "onnx" in tools.packages or (tools.build_tree and "PYTHONPATH" in tools.env)


def importer_of(toolchain: Toolchain) -> Tools:
    """The first that has an importer: the named torch-mlir, the toolchain's IREE, or this environment's."""
    if toolchain.torch_mlir and _has_importer(toolchain.torch_mlir):
        return toolchain.torch_mlir
    if _has_importer(toolchain.iree):
        return toolchain.iree
    if (here := Toolchain().iree).python != sys.executable or not _has_importer(here):
        raise ToolMissing("No ONNX importer was found. Install iree-base-compiler and onnx.")
    return here


def _warm(tools: Tools) -> Warm:
    """With onnxruntime, so that in this environment the same interpreter serves the reference."""
    module = _IMPORTERS[tools.project][1]
    preload = ("onnx", "onnxruntime", module, module.replace("tools.import_onnx", "extras.onnx_importer"))
    return Warm(tools.python, preload, module, (), tools.identity)


def shortcuts_for(case: Case, toolchain: Toolchain) -> Shortcuts:
    """For a model's first run. The importer starts to load now, while triage loads onnx and reads the model."""
    if case.format != "onnx" or case.has_own_command:
        return Shortcuts()
    tools = importer_of(toolchain)
    warm_up(Command((tools.python,), env=tools.env, warm=_warm(tools)))
    return Shortcuts(warm=True)


def import_command(tools: Tools, model: Path, folder: Path) -> Command:
    from triage.programs.onnx_files import external_files

    tool, module = _IMPORTERS[tools.project]
    args = [str(model.relative_to(folder) if model.is_relative_to(folder) else model)]
    weights = sum(file.stat().st_size for file in external_files(model) if file.exists())
    if weights >= _PROTOBUF_LIMIT and flags.imports_large_models(tools):
        args.append(flags.LARGE_MODEL)
    args += ["-o", "model.mlir"]
    executable = tools.find(tool)
    argv = (executable, *args) if executable else (tools.python, "-m", module, *args)
    return Command(argv, folder, tools.env, replace(_warm(tools), args=tuple(args)))


def perform(job: Job) -> StageRecord:
    run, tools = job.run, importer_of(job.toolchain)
    assert run.onnx
    run.mlir = run.folder / "model.mlir"
    record = job.execute(
        "onnx-import", _IMPORTERS[tools.project][0], import_command(tools, run.onnx, run.folder), tools
    )
    if tools is job.toolchain.torch_mlir or tools is job.toolchain.iree:
        return record
    return replace(record, notes=(f"{job.toolchain.iree.root} has no ONNX importer, so this environment's was used.",))
