"""A folder with which a device that triage cannot reach compares a module: its samples, and a script in plain sh."""

import shlex
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from triage.examiner import Examiner
from triage.oracles.oracle import Oracle
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.tensor_files import Array
from triage.samples.compare import allowance, as_typed, distance, typical_size
from triage.samples.sample import IGNORED, Sample
from triage.system.files import scratch_folder, write_text
from triage.trials.module_runner import PRINT_ONLY_TYPES
from triage.trials.modules import Called, as_iree_compares, call, in_scratch_folder, module_call
from triage.trials.parameters import settle_parameters
from triage.trials.places import on_the_host
from triage.trials.trial import Trial

FOLDER = "check"
_THRESHOLDS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"}
_BEYOND_THE_HOST = 4
"""Another CPU rounds otherwise, so it may be this many times as far from the reference as the host is."""
_GROSS = 0.25
"""Of an output's typical size. A result that is so far off on the host says nothing about rounding."""
_SCRIPT = """\
#!/bin/sh
# Compares model.vmfb with the original model. Copy this folder to the device, and run: sh check.sh
# It needs only iree-run-module {version} on PATH, or its path in IREE_RUN_MODULE.
# `triage classify` reads what it prints.
cd "$(dirname "$0")" || exit 2
tool=${{IREE_RUN_MODULE:-iree-run-module}}
command -v "$tool" >/dev/null || {{ echo "iree-run-module: command not found"; exit 2; }}
failed=0
check() {{
  echo "sample $1: $2"
  shift 2
  "$tool" "$@" 2>&1
  status=$?
  case $status in
    0) return ;;
    132) echo "triage: the module cannot run here. The CPU has stopped at an instruction that it may lack." ;;
    134) echo "triage: iree-run-module was killed by SIGABRT" ;;
    135 | 136 | 139) echo "triage: iree-run-module was killed by SIG$(kill -l $status)" ;;
  esac
  failed=$((failed + 1))
}}
{checks}
echo "$failed of {count} samples are wrong."
[ $failed = 0 ]
"""


def _on_the_host(trial: Trial, samples: Sequence[Sample], scratch: Path) -> Iterator[Called | None]:
    """Run the same program here. That shows the results' types, and how far IREE's rounding goes on each sample."""
    case = on_the_host(trial.case).for_failures_of("numerics")
    host = Examiner().trial_in(scratch / "host", case, trial.toolchain, "iree-compile")
    if not host.run.failure:
        settle_parameters(host)
    for sample in samples:
        yield None if host.run.failure else call(in_scratch_folder(host, scratch), sample.inputs)


def _limits(oracle: Oracle, expected: Sequence[Array | None], host: Called | None) -> tuple[dict[str, float], bool]:
    """Choose the runtime's one absolute tolerance for each type. Also returns whether the host is within that."""
    ours = list(map(tensors.load, host.outputs)) if host and host.outputs else []
    limits, is_right = dict[str, float](), len(ours) == len(expected)
    for index, theirs in enumerate(expected):
        if theirs is None:
            continue
        off = np.inf
        if is_right and ours[index].shape == theirs.shape:
            off = float(distance(as_typed(ours[index], theirs), theirs).max(initial=0))
        if name := _THRESHOLDS.get(theirs.dtype.name):
            least = float(allowance(theirs, oracle.tolerance).max(initial=0))
            is_near = off <= max(least, _GROSS * typical_size(theirs))
            is_widened = is_near and not oracle.tolerance.fixed
            limits[name] = max(limits.get(name, 0), least, _BEYOND_THE_HOST * off if is_widened else 0)
            is_right = is_right and is_near
        else:
            is_right = is_right and off == 0
    return limits, is_right


def _stored(folder: Path, stem: str, data: Sequence[Data]) -> list[Data]:
    files = tensors.store(folder, stem, (tensors.load(each) if each.file else np.zeros(()) for each in data))
    return [new if old.file else old for new, old in zip(files, data, strict=True)]


def _line_for(trial: Trial, oracle: Oracle, sample: Sample, host: Called | None, folder: Path) -> str | None:
    """Write a sample's files and spell its check. None for one on which a right module might fail."""
    unseen = () if sample.label.is_repeatable else oracle.random
    given = [Data(IGNORED) if index in unseen else data for index, data in enumerate(sample.expected)]
    expected = [None if data.text == IGNORED else tensors.load(data) for data in given]
    compared = [each for each in expected if each is not None]
    if not compared or sample.label.undefined or not all(np.isfinite(each.astype(complex)).all() for each in compared):
        return None
    limits, is_right_here = _limits(oracle, expected, host)
    # Only a second look, which a device cannot take, tells a wrong result on such values from an undefined one.
    if sample.label.kind == "values" and not is_right_here:
        return None
    types = host.types if host and host.types else [tensors.type_of(each).replace("xsi", "xi") for each in compared]
    wanted = tuple(as_iree_compares(_stored(folder, "expected", given), types, folder))
    one = replace(module_call(trial, _stored(folder, "input", sample.inputs)), expected=wanted)
    one = one.with_flags(
        PRINT_ONLY_TYPES, *(f"--expected_{name}_threshold={limit:.3g}" for name, limit in limits.items())
    )
    return shlex.join(["check", folder.name, sample.words, *one.arguments(folder.parent)])


def write_check(trial: Trial, oracle: Oracle, folder: Path) -> Path | None:
    """Write the folder for a compiled module, and return its script. None if no sample can be compared that way."""
    folder.mkdir(exist_ok=True)
    archives = tuple(
        replace(each, file=Path(shutil.copyfile(each.file, folder / f"parameters.{index}{each.file.suffix}")))
        for index, each in enumerate(trial.case.options.parameters)
    )
    there = replace(trial, run=replace(trial.run, parameters=archives))
    with scratch_folder() as scratch:
        samples = zip(oracle.samples, _on_the_host(trial, oracle.samples, scratch), strict=True)
        lines = [_line_for(there, oracle, *each, folder / str(number)) for number, each in enumerate(samples)]
    if not (checks := list(filter(None, lines))):
        return None
    shutil.copyfile(trial.run.folder / "model.vmfb", folder / "model.vmfb")
    version = trial.toolchain.iree.version
    write_text(
        script := folder / "check.sh", _SCRIPT.format(version=version, checks="\n".join(checks), count=len(checks))
    )
    script.chmod(0o755)
    return script
