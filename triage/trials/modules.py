"""Compile a trial's program into a module, call that, and have its results in files."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.case import Case
from triage.programs import tensor_files, tensors
from triage.programs.data import Data
from triage.programs.mlir import step_functions
from triage.programs.mlir.files import head_of
from triage.programs.mlir.ir import unquoted
from triage.programs.mlir.ir_dumps import DUMPED, dump_flags
from triage.programs.mlir.step_functions import StepFunctions
from triage.samples.compare import is_a_threshold
from triage.samples.sample import Sample
from triage.system.errors import BadInput, ToolMissing
from triage.system.files import new_folder
from triage.system.processes.ssh import ConnectionLost
from triage.toolchains import targets
from triage.toolchains.flags import flag_values, respelt, understands
from triage.trials import footprint
from triage.trials.mlir_tool import read_entry
from triage.trials.module_runner import PRINT_ONLY_TYPES, ModuleCall, Runner, out_of_reach
from triage.trials.places import chosen_flags
from triage.trials.records import StageRecord
from triage.trials.trial import Shortcuts, Trial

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


def _is_measured(trial: Trial, flags: Sequence[str]) -> bool:
    """Tell whether to ask the compiler what the module allocates. The plain commands do so only for a budget."""
    is_wanted = not trial.shortcuts.public or trial.case.options.max_peak_memory is not None
    is_plain = not any(flag.startswith(("--compile-", "--iree-scheduling-dump-")) for flag in flags)
    return is_wanted and is_plain and understands(trial.toolchain.iree, footprint.FOR_STATISTICS[0])


def _with_more_functions(source: Path, wanted: StepFunctions, folder: Path) -> Path:
    try:
        step_functions.split(str(source), wanted, str(folder / "functions.mlir"))
    except step_functions.CannotSplit as why:
        raise BadInput(f"The step cannot be taken apart: {why}.") from None
    return folder / "functions.mlir"


def compile_module(trial: Trial) -> StageRecord:
    """Compile the trial's program into model.vmfb in its folder, and note the flags in its run."""
    run, tools, options = trial.run, trial.toolchain.iree, trial.case.options
    run.compile_input = source = run.compile_input or run.mlir
    assert source
    if options.functions and source == run.mlir:
        run.compile_input = source = _with_more_functions(source, options.functions, run.folder)
    try:
        chosen = chosen_flags(options, tools)
    except (ToolMissing, ConnectionLost) as why:
        if not options.is_over_ssh:
            raise
        return out_of_reach(trial, "iree-compile", why)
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
    is_measured = _is_measured(trial, compiler.flags)
    (statistics := run.folder / footprint.STATISTICS).unlink(missing_ok=True)
    record = compiled(*(dump_flags(Path(DUMPED)) if dumps else ()), *(footprint.FOR_STATISTICS if is_measured else ()))
    is_in_the_statistics = statistics.exists() and footprint.planned_bytes(run.folder) is None
    if (dumps or is_in_the_statistics) and record.failures and record.failures[0].traits.is_cacheable:
        record = compiled()  # a diagnostic would point into the dump, and so name no op
    module = run.folder / "model.vmfb"
    run.module_bytes = module.stat().st_size if module.is_file() and not record.failures else None
    if run.module_bytes and not phase:
        record = footprint.held_to_the_budgets(trial, record)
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


def _writing(trial: Trial, inputs: Sequence[Data], paths: Sequence[Path | None]) -> ModuleCall:
    (trial.run.folder / "data").mkdir(exist_ok=True)
    tensor_files.clear(trial.run.folder / "data", "actual")
    return replace(module_call(trial, inputs), outputs=tuple(trial.local(path) if path else None for path in paths))


def _files_like(trial: Trial, expected: Sequence[Data]) -> list[Path]:
    """Name the results' files where the expected outputs are all .npy, so that one run will do."""
    if any(data.text for data in expected) or trial.shortcuts.public:
        return []
    return [_file_for("", index, trial.run.folder / "data") for index in range(len(expected))]


def _after_one_run(trial: Trial, inputs: Sequence[Data], files: Sequence[Path], record: StageRecord) -> Called:
    if not record.failures and all(file.exists() and file.stat().st_size for file in files):
        return Called(record, tuple(map(Data.stored, files)))
    if record.failures and record.failures[0].kind not in ("runtime-error", "bad-input"):
        return Called(record)
    return _in_two_runs(trial, inputs)


def _in_two_runs(trial: Trial, inputs: Sequence[Data]) -> Called:
    """Have a first run tell the results' types. The runtime cannot print the values of every type that it can write."""
    runner, folder = Runner(trial), trial.run.folder / "data"
    record = runner.run(_writing(trial, inputs, ()).with_flags(PRINT_ONLY_TYPES))
    results = _RESULT.findall(trial.run.log("inference").read_text("utf-8", "replace"))
    if record.failures or not all(number or _can_be_read(kind) for kind, number in results):
        return Called(record)
    files = [_file_for(kind, index, folder) if kind else None for index, (kind, _) in enumerate(results)]
    record = runner.run(_writing(trial, inputs, files))
    for index, (_, number) in enumerate(results):
        if number:
            tensor_files.save(folder, "actual", index, tensors.load(Data(number)))
    return Called(record, None if record.failures else tensors.stored(folder, "actual"), [kind for kind, _ in results])


def call(trial: Trial, inputs: Sequence[Data], expected: Sequence[Data] = ()) -> Called:
    """The results go to the run's data/actual.*. `expected` only tells how many and which kind there will be."""
    if not (files := _files_like(trial, expected)):
        return _in_two_runs(trial, inputs)
    return _after_one_run(trial, inputs, files, Runner(trial).run(_writing(trial, inputs, files)))


def call_on_all(trial: Trial, samples: Sequence[Sample], scratch: Path) -> Iterator[Called]:
    """Call the module on each sample, in folders of their own. Another machine gets them in one trip."""
    trials = [in_scratch_folder(replace(trial, shortcuts=Shortcuts()), scratch) for _ in samples]
    each = [(own, one.inputs, _files_like(own, one.expected)) for own, one in zip(trials, samples, strict=True)]
    calls = [(Runner(own), _writing(own, inputs, files)) for own, inputs, files in each if files]
    records = iter(Runner.run_all(calls) if calls else ())
    for own, inputs, files in each:
        yield _after_one_run(own, inputs, files, next(records)) if files else _in_two_runs(own, inputs)


def in_scratch_folder(trial: Trial, scratch: Path) -> Trial:
    """Link a trial's module into a folder of its own, so that a call leaves the run's files alone."""
    function_of(trial)
    folder = new_folder(scratch)
    (folder / "model.vmfb").symlink_to((trial.run.folder / "model.vmfb").resolve())
    return replace(trial, run=replace(trial.run, folder=folder))


def of_the_function(trial: Trial, name: str | None) -> Trial:
    return replace(trial, case=trial.case.with_options(function=name)) if name else trial


def as_a_caller_steps(trial: Trial, inputs: Sequence[Data], scratch: Path) -> tuple[Trial, Sequence[Data]] | None:
    """Return the function with which a caller takes a step, and its inputs. None if `encode` fails."""
    wanted = trial.case.options.functions or StepFunctions()
    stepping = of_the_function(trial, wanted.for_shapes(list(map(tensors.shape_of, inputs))))
    if not (own := [inputs[number] for number in wanted.encoder_inputs]):
        return stepping, inputs
    encoded = call(in_scratch_folder(of_the_function(trial, step_functions.ENCODE), scratch), own).outputs
    return (stepping, (*inputs, *encoded)) if encoded else None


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
