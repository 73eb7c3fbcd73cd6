"""Compile a trial's program into a module, call that, and have its results in files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.case import Case
from triage.programs import tensor_files, tensors
from triage.programs.data import Data
from triage.programs.mlir.files import head_of
from triage.programs.mlir.ir import unquoted
from triage.programs.mlir.ir_dumps import DUMPED, dump_flags
from triage.samples.compare import is_a_threshold
from triage.system.files import new_folder
from triage.toolchains import targets
from triage.toolchains.flags import flag_values, respelt
from triage.trials.mlir_tool import read_entry
from triage.trials.module_runner import PRINT_ONLY_TYPES, ModuleCall, Runner
from triage.trials.records import StageRecord
from triage.trials.trial import Trial

KEEP_F64 = "--iree-input-demote-f64-to-f32=false"

_PUBLIC_FUNCTION = re.compile(rb'^\s*(?:func|util)\.func (?:public )?@("(?:[^"\\]|\\.)*"|[\w$.]+)', re.MULTILINE)
_RESULT = re.compile(r"^result\[\d+\]: (?:hal\.buffer_view\n((?:\d+x)*[\w<>]+)=|([if]\d+=\S+))?", re.MULTILINE)
_HEAD = 1 << 20


def has_f64_data(case: Case) -> bool:
    return any("f64" in data.text or tensors.dtype_in(data) == "float64" for data in case.inputs + case.expected)


def _passes_f64(case: Case, source: Path) -> bool:
    """Whether f64 data will cross the module's boundary, which IREE would narrow to f32."""
    if not case.is_mlir:
        return bool(re.search(rb"func\.func [^\n]*f64", head_of(source)))
    return case.options.backend is not None and has_f64_data(case)


def compile_module(trial: Trial) -> StageRecord:
    """Compile the trial's program into model.vmfb in its folder, and note the flags in its run."""
    run, tools, options = trial.run, trial.toolchain.iree, trial.case.options
    run.compile_input = source = run.compile_input or run.mlir
    assert source
    chosen = targets.compile_flags(tools, options.backend, options.compile_flags, options.target)
    if not any("demote-f64" in flag for flag in chosen) and _passes_f64(trial.case, source):
        chosen.append(KEEP_F64)
    run.compile_flags = tuple(chosen)
    compiler, phase = trial.compiler(), trial.shortcuts.phase
    if phase and not any(flag.startswith("--compile-to") for flag in chosen):
        compiler = replace(compiler, flags=[*chosen, f"--compile-to={phase}"])

    def compiled(*more: str) -> StageRecord:
        command = compiler.command(trial.local(source), *more, target="model.vmfb", public=trial.shortcuts.public)
        return trial.execute("iree-compile", "iree-compile", command, tools)

    dumps = options.max_slowdown or trial.shortcuts.dumps
    record = compiled(*dump_flags(Path(DUMPED))) if dumps else compiled()
    if dumps and record.failures and record.failures[0].traits.is_cacheable:
        record = compiled()  # a diagnostic would point into the dump, and so name no op
    module = run.folder / "model.vmfb"
    run.module_bytes = module.stat().st_size if module.is_file() and not record.failures else None
    spelt = ((flag, respelt(tools, flag)) for flag in options.compile_flags)
    renamed = (
        f"This IREE spells {old.partition('=')[0]} as {new.partition('=')[0]}." for old, new in spelt if old != new
    )
    return replace(record, notes=tuple(renamed))


class Called(NamedTuple):
    record: StageRecord
    outputs: tuple[Data, ...] | None = None
    """None if it failed, or if a result is neither a tensor nor a number."""
    types: Sequence[str] = ()
    """The types of the results, if a first run had to tell them."""


def public_functions(mlir: Path) -> list[str]:
    """Name the public functions at the start of a program's text. Bytecode and the generic form show none."""
    return [unquoted(name.decode(errors="replace")) for name in _PUBLIC_FUNCTION.findall(head_of(mlir))]


def function_of(trial: Trial) -> str | None:
    """The one to call. The program is parsed only if there may be a choice."""
    case, run = trial.case, trial.run
    if case.options.function or run.function or run.mlir is None:
        return case.options.function or run.function
    names = public_functions(run.mlir)
    if case.is_mlir and (len(names) != 1 or run.mlir.stat().st_size > _HEAD):
        entry = read_entry(run.mlir, case, trial.toolchain)
        names = [unquoted(entry.function.get("sym_name") or "")] if entry else names
    run.function = next(iter(names), None)
    return run.function


def module_call(trial: Trial, inputs: Sequence[Data] = ()) -> ModuleCall:
    """Describe the call of a trial's module on these inputs. The run's parameters must be settled.

    triage applies the user's thresholds itself, since old releases lack those flags.
    """
    run, flags = trial.run, trial.case.options.run_flags
    return ModuleCall(
        module="model.vmfb",
        devices=flag_values(flags, "--device") or tuple(targets.devices_for(run.compile_flags)),
        function=function_of(trial),
        flags=tuple(flag for flag in flags if not (is_a_threshold(flag) or flag.startswith("--device="))),
        parameters=run.parameters,
        inputs=tuple(inputs),
    )


def _can_be_read(kind: str) -> bool:
    return tensors.dtype_of(re.sub(r"^(\d+x)*", "", kind)) is not None


def _file_for(kind: str, index: int, folder: Path) -> Path:
    kind = re.sub(r"(?<![su])i4$", "si4", kind)
    raw = kind.rpartition("x")[2] in tensor_files.RAW_TYPES.values()
    return folder / (f"actual.{index}.{kind}.bin" if raw else f"actual.{index}.npy")


def call(trial: Trial, inputs: Sequence[Data], expected: Sequence[Data] = ()) -> Called:
    """The results go to the run's data/actual.*. `expected` only tells how many and which kind there will be."""
    run, folder = trial.run, trial.run.folder / "data"
    runner, base = Runner(trial), module_call(trial, inputs)
    folder.mkdir(exist_ok=True)
    tensor_files.clear(folder, "actual")

    def writing(paths: Sequence[Path | None]) -> StageRecord:
        return runner.run(replace(base, outputs=tuple(trial.local(path) if path else None for path in paths)))

    # Where the expected outputs are all .npy, one run will do. Otherwise a first run tells the results' types.
    if expected and not any(data.text for data in expected) and not trial.shortcuts.public:
        files = [_file_for("", index, folder) for index in range(len(expected))]
        record = writing(files)
        if not record.failures and all(file.exists() and file.stat().st_size for file in files):
            return Called(record, tuple(map(Data.stored, files)))
        if record.failures and record.failures[0].kind not in ("runtime-error", "bad-input"):
            return Called(record)
        tensor_files.clear(folder, "actual")
    # The runtime cannot print the values of every type that it can write.
    record = runner.run(base.with_flags(PRINT_ONLY_TYPES))
    results = _RESULT.findall(run.log("inference").read_text("utf-8", "replace"))
    if record.failures or not all(number or _can_be_read(kind) for kind, number in results):
        return Called(record)
    record = writing([_file_for(kind, index, folder) if kind else None for index, (kind, _) in enumerate(results)])
    for index, (_, number) in enumerate(results):
        if number:
            tensor_files.save(folder, "actual", index, tensors.load(Data(number)))
    return Called(record, None if record.failures else tensors.stored(folder, "actual"), [kind for kind, _ in results])


def in_scratch_folder(trial: Trial, scratch: Path) -> Trial:
    """Link a trial's module into a folder of its own, so that a call leaves the run's files alone."""
    function_of(trial)
    folder = new_folder(scratch)
    (folder / "model.vmfb").symlink_to((trial.run.folder / "model.vmfb").resolve())
    return replace(trial, run=replace(trial.run, folder=folder))


def as_iree_compares(expected: Sequence[Data], types: Sequence[str], folder: Path) -> Iterator[Data]:
    """Yield the expected outputs in a form that iree-run-module can compare.

    iree-run-module never takes a .npy of signed integers to equal a signless result, so those become raw files.
    """
    for index, (data, kind) in enumerate(zip(expected, types, strict=False)):
        element = kind.rpartition("x")[2]
        array = tensors.load(data) if data.file and not data.text else None
        if array is not None and array.dtype.kind in "iu" and element == f"i{array.itemsize * 8}":
            kind = "x".join([*map(str, array.shape), element])
            (path := folder / f"signless.{index}.{kind}.bin").write_bytes(array.tobytes())
            data = Data(kind, path)
        yield data
    yield from expected[len(types) :]
