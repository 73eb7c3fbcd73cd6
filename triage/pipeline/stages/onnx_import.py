"""The onnx-import stage: ONNX to MLIR, with torch-mlir's importer."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from triage.case import Case
from triage.oracles.oracle import Oracle
from triage.rewrites.apply import CannotRewrite, Rewrite, rewritten
from triage.samples.sample import Sample
from triage.scripts import IMPORTERS, SCRATCH_HERE
from triage.system.errors import BadInput, ToolMissing
from triage.system.files import folder_size
from triage.system.processes import Command, Warm, thread_pool, warm_up
from triage.toolchains import Toolchain, ToolchainSpec, Tools, flags
from triage.trials.records import StageRecord
from triage.trials.trial import REFERENCE_PYTHON, Depends, Shortcuts, Trial

GIVES = ("onnx", "mlir")

_PROTOBUF_LIMIT = 2_000_000_000
_RESERVED = ("__init", "__deinit", "")


def applies(case: Case, spec: ToolchainSpec) -> bool:
    return case.is_onnx or (case.is_pytorch and case.route == "onnx")


def depends(case: Case) -> Depends:
    options = case.options
    return Depends(projects=("iree", "torch-mlir"), settings=options.onnx_opset, words=options.import_flags)


def writes(case: Case) -> tuple[str, ...]:
    return ("model.mlir", *(("model.onnx", "model.onnx.data") if case.is_onnx else ()))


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
    """Describe the importer's warm interpreter. It has onnxruntime, so that it can serve the reference too."""
    module = IMPORTERS[tools.project][1]
    preload = (*REFERENCE_PYTHON.preload, module, module.replace("tools.import_onnx", "extras.onnx_importer"))
    return Warm(tools.python, preload, module, (), tools.identity)


def shortcuts_for(case: Case, toolchain: Toolchain) -> Shortcuts:
    """Choose the shortcuts for a model's first run.

    The importer starts to load now, while the model is exported or read.
    """
    spec = toolchain.spec
    # An export that fails should not have waited for another IREE to be installed.
    must_install = case.is_pytorch and (spec.iree or spec.torch_mlir or spec.as_of)
    if case.has_own_command or case.is_plain_script:
        return Shortcuts()
    if not applies(case, spec) or must_install:
        return Shortcuts(warm=case.is_pytorch)
    tools = importer_of(toolchain)
    warm_up(Command((tools.python,), env=tools.env, warm=_warm(tools)))
    return Shortcuts(warm=True)


def _is_large(model: Path, folder: Path) -> bool:
    # An export's weights are in its folder, whose size is known without the seconds that loading onnx takes.
    if model.parent == folder and folder_size(folder) < _PROTOBUF_LIMIT:
        return False
    from triage.programs.onnx.files import external_files

    return sum(file.stat().st_size for file in external_files(model) if file.exists()) >= _PROTOBUF_LIMIT


def import_command(tools: Tools, model: Path, folder: Path, given: Sequence[str] = ()) -> Command:
    tool, module = IMPORTERS[tools.project]
    source = model.relative_to(folder) if model.is_relative_to(folder) else model
    scratch = [SCRATCH_HERE] if tools.project == "torch-mlir" else []
    needs_flag = flags.LARGE_MODEL not in given and _is_large(model, folder) and flags.imports_large_models(tools)
    args = [str(source), *scratch, *([flags.LARGE_MODEL] if needs_flag else []), *given, "-o", "model.mlir"]
    executable = tools.find(tool)
    argv = (executable, *args) if executable else (tools.python, "-m", module, *args)
    return Command(argv, folder, tools.env, replace(_warm(tools), args=tuple(args)))


def _converted(case: Case, opset: int, target: Path) -> Path:
    try:
        changed = rewritten(case.path, target, [Rewrite("opset", {"version": opset})], case.options)
    except CannotRewrite as why:
        raise BadInput(f"--opset {opset} does not work for {case.path.name}: {why}.") from None
    return target if changed else case.path


def _with_a_free_name(model: Path, target: Path) -> Path | None:
    """A copy whose graph is called `main`, if IREE keeps the graph's name for a function of its own."""
    from triage.programs.onnx import files as onnx_files

    if (loaded := onnx_files.load(model)).graph.name not in _RESERVED:
        return None
    loaded.graph.name = "main"
    onnx_files.save(loaded, target)
    return target


def require_a_faithful_conversion(trial: Trial, oracle: Oracle, sample: Sample, scratch: Path) -> None:
    """Raise BadInput if `--opset` has changed what the model computes, before the module is blamed for that."""
    case, converted = trial.case, trial.run.onnx
    if not (case.options.onnx_opset and converted) or converted == case.path:
        return
    from triage.oracles import reference

    with suppress(reference.NoReference):
        before, source = reference.outputs_of(case.path, sample.inputs, scratch / "before", case.options)
        after, _ = reference.outputs_of(converted, sample.inputs, scratch / "after", case.options)
        (ruling,) = oracle.rulings([(replace(sample, expected=before, source=source), after)])
        if ruling.mismatch:
            why = f"ONNX's version converter changes what it computes ({ruling.mismatch})"
            raise BadInput(f"--opset {case.options.onnx_opset} does not work for {case.path.name}: {why}.")


def perform(trial: Trial) -> StageRecord:
    run, tools, options = trial.run, importer_of(trial.toolchain), trial.case.options
    assert run.onnx
    if options.onnx_opset:
        run.onnx = _converted(trial.case, options.onnx_opset, run.folder / "model.onnx")
    notes = []
    if trial.case.is_onnx and (renamed := _with_a_free_name(run.onnx, run.folder / "model.onnx")):
        run.onnx = renamed
        notes.append("IREE cannot call a function by this graph's name, so a copy whose graph is `main` was used.")
    run.mlir = run.folder / "model.mlir"
    command = import_command(tools, run.onnx, run.folder, options.import_flags)
    with thread_pool(1) as pool:
        pool.submit(import_module, "triage.oracles.reference")  # for the inference stage, while a core is idle
        record = trial.execute("onnx-import", IMPORTERS[tools.project][0], command, tools)
    if tools is not trial.toolchain.torch_mlir and tools is not trial.toolchain.iree:
        notes.append(f"{trial.toolchain.iree.root} has no ONNX importer, so this environment's was used.")
    return replace(record, notes=tuple(notes))
