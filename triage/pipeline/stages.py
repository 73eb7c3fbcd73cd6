"""The commands of the first four stages. Each finds its input in the run so far."""

import re
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.version import Version

from triage.errors import BadInput, ToolMissing
from triage.failures import Failure
from triage.files import read_json, write_json
from triage.pipeline.case import Case
from triage.pipeline.execute import Shortcuts
from triage.pipeline.records import Run
from triage.processes import Command, Warm, worker
from triage.toolchains import Toolchain, Tools, flags

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"
TORCH_MODULES = ("torch", "torch.onnx", "onnx", "onnxscript", "torch._dynamo", "torch.onnx._internal.exporter._core")

_PROTOBUF_LIMIT = 2_000_000_000
_IMPORTERS = {
    "iree": ("iree-import-onnx", "iree.compiler.tools.import_onnx"),
    "torch-mlir": ("torch-mlir-import-onnx", "torch_mlir.tools.import_onnx"),
}
_FX_IMPORTERS = {"iree": "iree.compiler.extras.fx_importer", "torch-mlir": "torch_mlir.extras.fx_importer"}
_AUTO_GPTQ = ("auto-gptq==0.7.1", "setuptools")
_GPTQ_BACK_ENDS = (  # by the first transformers that uses each
    ("4.49", ("gptqmodel", "optimum", "accelerate")),
    ("0", (*_AUTO_GPTQ, "optimum<1.22", "accelerate<0.34", "peft<0.13", "pyarrow<17")),
)


@dataclass(frozen=True)
class Job:
    case: Case
    toolchain: Toolchain
    run: Run
    shortcuts: Shortcuts

    def local(self, path: Path) -> str:
        """A path for a command that runs in the result folder."""
        return str(path.relative_to(self.run.folder) if path.is_relative_to(self.run.folder) else path)

    def command(self, tools: Tools, tool: str, *args: str) -> Command:
        return Command((tools.require(tool, native=not self.shortcuts.public), *args), self.run.folder)


@dataclass(frozen=True)
class Step:
    tool: str
    tools: Tools
    command: Command
    reads: tuple[Path, ...]
    writes: tuple[Path, ...]
    settings: Any = None
    """Whatever else decides the outcome."""
    notes: tuple[str, ...] = ()
    before: Callable[[], None] = lambda: None
    refine: Callable[[Failure], Failure] = lambda failure: failure
    also_read: Callable[[], list[Path]] = field(default=list)
    """Files that turned out to matter once it ran."""


def gptq_back_end(transformers: str) -> tuple[str, ...]:
    """The packages with which that version of transformers loads a GPTQ checkpoint."""
    return next(names for since, names in _GPTQ_BACK_ENDS if Version(transformers) >= Version(since))


def export_tools(case: Case, toolchain: Toolchain) -> Tools:
    """The export environment, with a GPTQ library if the model needs one."""
    source = case.model.torch
    assert source
    quantization = read_json(Path(source.source, "config.json")).get("quantization_config") or {}
    if not source.gptq and quantization.get("quant_method") != "gptq":
        return toolchain.torch
    if case.options.export.random_weights:
        return toolchain.needing(_AUTO_GPTQ).torch
    have = toolchain.torch.packages
    if "optimum" in have and ("auto-gptq" in have or "gptqmodel" in have):
        return toolchain.torch
    return toolchain.needing(gptq_back_end(have.get("transformers", "0"))).torch


def export_job(case: Case, toolchain: Toolchain) -> dict[str, Any]:
    """What the PyTorch workers are told."""
    assert case.model.torch
    if any(data.file is None for data in case.inputs):
        raise BadInput("A PyTorch model takes --input as .npy files only.")
    job = asdict(case.options.export) | {
        "model": asdict(case.model.torch),
        "input_shapes": case.options.input_shapes,
        "input_files": [str(data.file) for data in case.inputs],
    }
    if case.options.export.mode == "direct":
        tools = toolchain.torch_mlir or toolchain.iree
        paths = [str(tools.site)] if tools.site else tools.env.get("PYTHONPATH", "").split(":")
        job |= {"importer": _FX_IMPORTERS[tools.project], "importer_paths": paths}
    return job


def model_run(job: Job) -> Step | None:
    case, run = job.case, job.run
    if case.model.torch is None:
        return None
    source, export = case.model.torch, case.options.export
    tools, settings = export_tools(case, job.toolchain), export_job(case, job.toolchain)
    output = run.folder / ("model.mlir" if export.mode == "direct" else "model.onnx")
    run.onnx, run.mlir = (None, output) if export.mode == "direct" else (output, None)
    state = run.folder / "exported.json"

    def before() -> None:
        for stale in (state, *run.folder.glob("model.onnx.data"), *run.folder.glob("data/*")):
            stale.unlink(missing_ok=True)
        write_json(run.folder / "export.json", settings)

    def refine(failure: Failure) -> Failure:
        reached = read_json(state)
        if "problem" in reached:
            raise BadInput(f"{reached['problem']}.")
        failure = replace(
            failure, details=failure.details | {k: reached[k] for k in ("exporter", "opset") if reached.get(k)}
        )
        # A script may export while it loads.
        unsure = ("unknown", "model-error", "export-error")[: 2 if reached.get("phase") == "load" else 3]
        if failure.kind not in unsure or not reached:
            return failure
        kind, owner = ("export-error", "pytorch") if reached.get("phase") == "export" else ("model-error", "user")
        if kind == failure.kind:
            return failure
        why = "the model ran, and then the export failed" if owner == "pytorch" else "it fails before any export"
        signature = kind + failure.signature.removeprefix(failure.kind)
        return replace(failure, kind=kind, signature=signature, owner=owner, evidence=(why,), advice="")

    random = source.always_random or (export.random_weights and source.form == "hub")
    layers = export.layers or (export.random_weights and source.random_layers)
    notes = ["The weights are random."] * random + [f"The model is cut to {layers} layer(s)."] * bool(layers)
    command = worker(tools.python, "export", "export.json", preload=TORCH_MODULES, cwd=run.folder, env=tools.env)
    if source.plain and job.shortcuts.public:
        command = Command((tools.python, source.source), run.folder, tools.env)
    return Step(
        "export",
        tools,
        command,
        (Path(source.source), *(data.file for data in case.inputs if data.file)),
        (output,),
        settings,
        tuple(notes),
        before,
        refine,
        lambda: [*map(Path, read_json(state).get("depends", ())), *run.folder.glob("model.onnx.data")],
    )


def _has_importer(tools: Tools) -> bool:
    return "onnx" in tools.packages or (tools.build_tree and "PYTHONPATH" in tools.env)


def _external_data(model: Path) -> list[Path]:
    from triage.programs import onnx_files

    try:
        return sorted(onnx_files.data_files(onnx_files.load(model)) - {model})
    except (BadInput, OSError):
        return []  # the importer says what is wrong with it


def onnx_import(job: Job) -> Step | None:
    run = job.run
    if run.onnx is None:
        return None
    model, run.mlir = run.onnx, run.folder / "model.mlir"
    named = job.toolchain.torch_mlir
    tools = named if named and _has_importer(named) else job.toolchain.iree
    notes: tuple[str, ...] = ()
    if not _has_importer(tools):
        notes = (f"{tools.root} has no ONNX importer, so this environment's was used.",)
        tools = Toolchain().iree
        if tools.python != sys.executable or not _has_importer(tools):
            raise ToolMissing("No ONNX importer was found. Install iree-base-compiler and onnx.")
    tool, module = _IMPORTERS[tools.project]
    weights = _external_data(model)
    large = sum(file.stat().st_size for file in weights) >= _PROTOBUF_LIMIT and flags.imports_large_models(tools)
    args = (job.local(model), *[flags.LARGE_MODEL] * large, "-o", "model.mlir")
    executable = tools.find(tool)
    argv = (executable, *args) if executable else (tools.python, "-m", module, *args)
    warm = Warm(
        tools.python, ("onnx", module, module.replace("tools.import_onnx", "extras.onnx_importer")), module, args
    )

    command = Command(argv, run.folder, tools.env, warm)
    return Step(tool, tools, command, (model, *weights), (run.mlir,), notes=notes)


def head_of(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(1 << 20)
    except OSError:
        return b""


def torch_mlir(job: Job) -> Step | None:
    run, tools = job.run, job.toolchain.torch_mlir
    assert run.mlir
    run.compile_input = run.mlir
    if tools is None:
        return None
    run.compile_input = run.folder / "model.linalg.mlir"
    pipeline = flags.torch_mlir_pipeline(tools, from_onnx=b"onnx" in head_of(run.mlir))
    command = job.command(tools, "torch-mlir-opt", pipeline, job.local(run.mlir), "-o", run.compile_input.name)
    return Step("torch-mlir-opt", tools, command, (run.mlir,), (run.compile_input,))


def _passes_f64(job: Job, source: Path) -> bool:
    """Whether f64 data will cross the module's boundary, which IREE would narrow to f32."""
    case = job.case
    if case.format != "mlir":
        return bool(re.search(rb"func\.func [^\n]*f64", head_of(source)))
    if case.options.backend is None or not case.inputs + case.expected:
        return False
    return any(
        "f64" in data.text or (data.file and b"'<f8'" in head_of(data.file)[:200])
        for data in case.inputs + case.expected
    )


def iree_compile(job: Job) -> Step:
    run, tools, options = job.run, job.toolchain.iree, job.case.options
    assert run.compile_input
    chosen = flags.compile_flags(tools, options.backend, options.compile_flags)
    if not any("demote-f64" in flag for flag in chosen) and _passes_f64(job, run.compile_input):
        chosen.append(KEEP_F64)
    run.compile_flags = tuple(chosen)
    if job.shortcuts.phase and not any(flag.startswith("--compile-to") for flag in chosen):
        chosen.append(f"--compile-to={job.shortcuts.phase}")
    command = job.command(tools, "iree-compile", job.local(run.compile_input), *chosen, "-o", "model.vmfb")
    return Step("iree-compile", tools, command, (run.compile_input,), (run.folder / "model.vmfb",))
