"""The public commands that show a repro's failure, and the files that they need."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triage.case import Archive
from triage.programs.data import Data
from triage.reducers.repro import Repro
from triage.scripts import Script, building, to_make
from triage.speed import comparing_script
from triage.trials import footprint
from triage.trials.module_runner import ModuleCall, Runner
from triage.trials.own_command import PLACEHOLDER

TEST_SCRIPT, TIMING_SCRIPT = "test-script", "compare_times.py"
EXECUTABLE = ("repro.sh", TEST_SCRIPT)
_THRESHOLDS = {"float16": "f16", "float32": "f32", "float64": "f64"}


def data_files(repro: Repro) -> dict[str, Data]:
    """The repro's data, by the names that the files have in a bundle."""
    found = {}
    # A slow repro is timed on ones.
    for stem, items in (("input", repro.run.inputs), ("expected", repro.run.expected)) * (not repro.failure.is_slow):
        for index, data in enumerate(items):
            found[
                f"{stem}.{index}.{'npy' if not data.text else data.text + '.bin'}" if data.file else f"{stem}.{index}"
            ] = data
    return found


def archives(repro: Repro) -> dict[str, Archive]:
    """The repro's parameters, by the names that the files have in a bundle."""
    return {f"parameters.{index}{each.file.suffix}": each for index, each in enumerate(repro.run.parameters)}


def _by_bytes(repro: Repro) -> list[str]:
    """The expected files to compare with cmp. iree-run-module cannot compare floats of 8 bits, or integers of 4."""
    expected = {name: data for name, data in data_files(repro).items() if name.startswith("expected")}
    return [name for name, data in expected.items() if data.file and re.search(r"(f8\w+|i4)$", data.text)]


def named_data(repro: Repro, stem: str) -> tuple[Data, ...]:
    """Return the repro's `input` or `expected` data, with each file under the name that it has in a bundle."""
    chosen = ((name, data) for name, data in data_files(repro).items() if name.startswith(stem))
    return tuple(Data(data.text, Path(name)) if data.file else data for name, data in chosen)


def named_archives(repro: Repro) -> tuple[Archive, ...]:
    """Return the repro's parameters, with each file under the name that it has in a bundle."""
    return tuple(replace(archive, file=Path(name)) for name, archive in archives(repro).items())


def _failing_call(repro: Repro) -> ModuleCall:
    """Describe the call on the bundle's files. The runtime compares the results itself, where it can."""
    call = ModuleCall.recorded_in(repro.run).for_a_script("repro.vmfb", named_data(repro, "input"))
    call = replace(call, parameters=named_archives(repro), outputs=()).with_flags(*_thresholds(repro))
    if _by_bytes(repro):
        return replace(call, outputs=tuple(f"actual.{name}" for name in data_files(repro) if "expected" in name))
    return replace(call, expected=named_data(repro, "expected"))


def _thresholds(repro: Repro) -> list[str]:
    """Spell the runtime's flags for the tolerance.

    iree-run-module has one absolute tolerance for a type. It is widened to ours, so that a fixed compiler passes.
    """
    from triage.programs import tensors
    from triage.samples.compare import Tolerance, allowance, widened
    from triage.samples.values import unmasked

    limits: dict[str, float] = {}
    tolerance = Tolerance.of(repro.case.options.tolerance, repro.case.options.run_flags)
    half_the_error = (repro.failure.details.get("error") or float("inf")) / 2
    for array in (tensors.load(data) for data in repro.run.expected if data.text != "(ignored)"):
        if name := _THRESHOLDS.get(array.dtype.name):
            most = float(allowance(array, tolerance)[unmasked(widened(array))].max(initial=0))
            # On an edge, a correct module may be further off than on typical values.
            most = most if tolerance.fixed else max(most, half_the_error / 10 if half_the_error < 1 else 0)
            limits[name] = max(limits.get(name, 0), min(most, half_the_error))
    return [f"--expected_{name}_threshold={limit:.2g}" for name, limit in limits.items()]


def _within_its_budget(repro: Repro, compiles: Sequence[str]) -> list[Sequence[str] | str]:
    """Follow the compiler's command with the lines that fail while the module is too big."""
    options = repro.case.options
    if repro.failure.signature.endswith("module"):
        start, budget, size = footprint.OF_THE_MODULE, options.max_module_size, "wc -c <repro.vmfb"
    else:
        start, budget, compiles = footprint.OF_A_CALL, options.max_peak_memory, [*compiles, *footprint.FOR_STATISTICS]
        size = f"grep -o 'cumulative.* B' {footprint.STATISTICS} | tr -cd 0-9"
    return [compiles, f"bytes=$({size})", f'[ $bytes -le {budget} ] || {{ echo "{start} $bytes bytes"; exit 1; }}']


def commands(repro: Repro, from_mlir: bool = False) -> Script:
    """List the commands from the repro's own file, or from its MLIR form, up to the one that fails."""
    case, stages, source = repro.case, repro.run.stages, repro.path.name
    lines: list[Sequence[str]] = []
    if case.test and case.test.script:
        return Script([f"if ./{TEST_SCRIPT} {source}; then exit 1; fi"])
    if case.test and case.test.command:
        lines.append(
            [os.path.basename(case.test.command[0]), *(w.replace(PLACEHOLDER, source) for w in case.test.command[1:])]
        )
    elif case.is_pytorch:
        lines.append(["python", source])
    else:
        is_imported = from_mlir and stages["onnx-import"].status == "passed"
        lines += building(repro.run, "repro.mlir" if is_imported else source, "repro.vmfb", is_imported)
        if repro.failure.is_slow:
            lines.append(Runner.as_text(comparing_script.timed_call(repro.run, "repro.vmfb"), timed=True))
            lines += [] if from_mlir else [["python", TIMING_SCRIPT]]
        elif stages["inference"].argv:
            lines += to_make(_failing_call(repro))
        elif repro.failure.is_too_big:
            lines[-1:] = _within_its_budget(repro, lines[-1])
    if repro.failure.is_timeout:
        lines[-1] = ["timeout", f"{case.options.timeout:g}", *lines[-1]]
    differs = "{ echo '[FAILED] result[0]: the bytes differ'; exit 1; }"
    return Script([*lines, *(f"cmp actual.{name} {name} || {differs}" for name in _by_bytes(repro))])


def repro_sh(repro: Repro) -> str:
    *before, last = commands(repro).lines
    test = repro.case.test
    if test and test.match:
        search = (
            f"import re, sys; text = sys.stdin.read(); print(text); sys.exit(bool(re.search({test.match!r}, text)))"
        )
        last = f"{last} 2>&1 | python3 -c {shlex.quote(search)}"
    return Script([*before, last], "Exits with a status other than 0 while the failure is there.").as_sh()


def texts(repro: Repro) -> dict[str, str]:
    """Write the repro's scripts, by their names."""
    found, limit = {"repro.sh": repro_sh(repro)}, repro.case.options.max_slowdown
    is_timed = repro.failure.is_slow and repro.case.is_onnx
    return found | (
        {TIMING_SCRIPT: comparing_script.beside_onnxruntime(repro.run, limit)} if is_timed and limit else {}
    )


def needed_files(repro: Repro) -> dict[str, Path]:
    """What repro.sh reads beside the program, by the names that it uses."""
    files = {name: data.file for name, data in data_files(repro).items() if data.file}
    files |= {name: archive.file for name, archive in archives(repro).items()}
    test = repro.case.test
    return files | ({TEST_SCRIPT: test.script} if test and test.script else {})
