"""The archives that a program with named parameters needs when it runs."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.case import Archive, Case
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Shaped
from triage.system import processes
from triage.system.errors import BadInput
from triage.system.processes import CallFailed, Command, Limits, Python, capture
from triage.toolchains import Tools
from triage.trials.trial import Trial

FLAG = "--parameters"
_HALF_OF_A_SMALL_DOUBLE = 0x3FA99999
MADE_UP = "Its parameters were made up, as splats. Give the real ones with --parameters."
_SUFFIXES = (".irpa", ".safetensors", ".gguf")
_NAMED = re.compile(r'parameter\.named<(?:"([^"]*)"::)?"([^"]*)"[^>]*> : (tensor<[^<>]*(?:<\w+>)?>)')
_SECONDS = 600


class Named(NamedTuple):
    scope: str
    key: str
    type: str


def archive_from(text: str) -> Archive:
    """Read an archive from `[SCOPE=]FILE`."""
    scope, equals, name = ("", "", text) if Path(text).is_file() else text.partition("=")
    file = Path(name if equals else text).expanduser()
    if not file.is_file():
        raise BadInput(f"{file} does not exist.")
    if file.suffix.lower() not in _SUFFIXES:
        raise BadInput(f"{file} is no parameter archive that IREE reads. Those end in {', '.join(_SUFFIXES)}.")
    return Archive(scope if equals else None, file.absolute())


def out_of_the_run_flags(case: Case) -> Case:
    """The case with each archive that a run flag names among its parameters, where a repro can carry it."""
    archives, rest = list(case.options.parameters), []
    for flag in case.options.run_flags:
        name, _, value = flag.partition("=")
        try:
            archives += [archive_from(value)] if name == FLAG else []
        except BadInput:
            name = ""  # the runtime says what is wrong with it
        rest += [] if name == FLAG else [flag]
    return case.with_options(parameters=tuple(archives), run_flags=tuple(rest))


def named_in(mlir: Path) -> list[Named]:
    if b"parameter.named" not in mlir_files.head_of(mlir):
        return []
    return list(dict.fromkeys(Named(*found) for found in _NAMED.findall(mlir_files.split(mlir, {}))))


def count_in(mlir: Path) -> int:
    """How many values a program's named parameters have."""
    return max(sum(shape.elements or 0 for each in named_in(mlir) if (shape := Shaped.of(each.type))), 1)


def scoped(archives: Sequence[Archive], named: Sequence[Named]) -> Iterator[Archive]:
    """An archive without a scope serves each scope of the program that has none of its own."""
    open_ = sorted({each.scope for each in named} - {archive.scope for archive in archives})
    for archive in archives:
        yield from (replace(archive, scope=scope) for scope in open_) if archive.scope is None and open_ else [archive]


def _splat(each: Named) -> str:
    shape = Shaped.of(each.type)
    assert shape
    if shape.element in ("f16", "bf16", "f32"):
        return f"--splat={each.key}={shape.elements}x{shape.element}=0.05"
    # The runtime fills a buffer with a pattern of at most four bytes, so both halves of a wider value are alike.
    if shape.element in ("f64", "i64", "si64", "ui64", "index"):
        half = _HALF_OF_A_SMALL_DOUBLE if shape.element == "f64" else 0
        return f"--splat={each.key}={2 * (shape.elements or 0)}xi32={half}"
    bits = int(re.findall(r"\d+", shape.element or "")[0])
    if bits == 1:
        bits = 8
    elif "complex" in shape.element:
        bits = 2 * bits
    else:
        bits = bits
    unit = bits if bits in (16, 32) else 8
    return f"--splat={each.key}={math.ceil((shape.elements or 0) * bits / unit)}xi{unit}=1"


def splats(named: Sequence[Named], iree: Tools, folder: Path) -> Iterator[Archive]:
    """Write, for each scope, an archive that stores one value for each parameter."""
    for index, scope in enumerate(sorted({each.scope for each in named})):
        file, flags = folder / f"splats.{index}.irpa", [_splat(each) for each in named if each.scope == scope]
        argv = (iree.require("iree-create-parameters", native=True), *flags, f"--output={file}")
        if capture(Command(argv), _SECONDS)[0].ok:
            yield Archive(scope, file)


def settle_parameters(trial: Trial) -> tuple[str, ...]:
    """Settle the run's archives. Returns a note if they were made up."""
    run, given = trial.run, trial.case.options.parameters
    named = named_in(run.mlir) if run.mlir else []
    run.parameters = tuple(scoped(given, named))
    # Outputs that were computed with the real parameters say nothing about made-up ones.
    has_own = given or any(flag.startswith(FLAG) for flag in trial.case.options.run_flags)
    if has_own or not named or trial.case.expected:
        return ()
    (run.folder / "data").mkdir(exist_ok=True)
    run.parameters = tuple(splats(named, trial.toolchain.iree, run.folder / "data"))
    return (MADE_UP,)


def carried(case: Case) -> Case:
    """The case with archives of its own beside its program, which hold just the parameters that it still names."""
    named, archives = named_in(case.path) if case.is_mlir else [], []
    for index, archive in enumerate(scoped(case.options.parameters, named)):
        keys = [each.key for each in named if each.scope == (archive.scope or "")]
        file = case.path.with_name(f"parameters.{index}.irpa")
        if not keys:
            return case
        try:
            processes.call(Python(), "pytorch.in_iree.copy_parameters", (str(archive.file), str(file), keys), Limits())
        except CallFailed:
            return case
        archives.append(Archive(archive.scope, file))
    return case.with_options(parameters=tuple(archives))
