"""The numbers in an issue: a repro's inputs and its wrong result, or a slow op's times."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from triage.programs import tensors
from triage.programs.tensor_files import Array
from triage.reducers.repro import Repro
from triage.reports import script
from triage.reports.bundle import Bundle
from triage.reports.markdown import block, code, folded, prose
from triage.results.result import Result
from triage.samples.compare import as_typed, distance
from triage.samples.sample import IGNORED, spelt
from triage.system.errors import BadInput
from triage.trials.speeds import Tried, spelt_ratio, spelt_time

_WHOLE_UP_TO = 64
_WORST = 6

_NODE = re.compile(r"^ +\S.*? = (\w+) ", re.MULTILINE)


def _number(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float | complex) else str(int(value))


def _listed(array: Array) -> list[Any]:
    values: list[Any] = (array if array.dtype.isbuiltin == 1 else array.astype(np.float32)).ravel().tolist()
    return values


def _line(name: str, array: Array) -> str:
    kind = "x".join([*map(str, array.shape), array.dtype.name])
    values = " ".join(map(_number, _listed(array))) if array.size <= _WHOLE_UP_TO else "(in the zip)"
    return f"{name:<10}{kind} = {values}"


def _worst(actual: Array, expected: Array) -> list[str]:
    places = np.sort(np.argsort(-distance(actual, expected).ravel(), kind="stable")[:_WORST])
    rows = zip(places, _listed(expected.ravel()[places]), _listed(actual.ravel()[places]), strict=True)
    spelt = ((list(map(int, np.unravel_index(at, expected.shape))), _number(a), _number(b)) for at, a, b in rows)
    return [f"  at {at}: expected {a}, got {b}" for at, a, b in spelt if a != b]


def small_data(repro: Repro) -> str:
    """Show the inputs and the wrong result of a repro that fails when it runs.

    Of a large result, only the worst elements are shown.
    """
    run, index, lines = repro.run, repro.failure.details.get("result"), []
    with suppress(BadInput, IndexError):
        if repro.failure.stage == "inference":
            lines = [_line(f"input {i}", tensors.load(data)) for i, data in enumerate(run.inputs[:8])]
        if index is not None and run.expected[index].text != IGNORED:
            actual = tensors.load(tensors.stored(run.folder / "data", "actual")[index])
            # The run's own have lost their sign, so that iree-run-module can compare them.
            expected = tensors.load((repro.case.expected or tensors.stored(run.folder / "data", "expected"))[index])
            lines += [_line("expected", expected), _line("got", actual := as_typed(actual, expected))]
            lines += _worst(actual, expected) if expected.size > _WHOLE_UP_TO and actual.shape == expected.shape else []
    return block("\n".join(lines)) if lines else ""


def title(result: Result, op: str) -> str:
    """Name the op, the shapes of its first operands, how slow it is and the target."""
    speed = (result.repro.run if result.repro else result.run).speed
    target = re.sub(r" \(.*\)$", "", result.target or "the CPU")
    shapes = f" of {spelt(speed.shapes[:2])}" if result.repro and speed and speed.shapes else ""
    how = f"{spelt_ratio(speed.ratio)} times as slow as {speed.reference}" if speed and speed.ratio else "slow"
    subject = f"{op}{shapes}" if result.repro else f"A model that spends its time in {op}"
    return f"{subject} is {how} on {target}"


def what_was_tried(tried: Sequence[Tried]) -> list[str]:
    """List what each flag and form did to the time."""
    lines = []
    for each in tried:
        if each.seconds and each.gain:
            effect = f"{spelt_time(each.seconds)} a call, {spelt_ratio(each.gain)} times as fast"
        else:
            effect = each.why_not or "it was not timed"
        lines.append(f"  - {prose(each.change)}: {prose(effect)}{'. Kept' * each.is_kept}.")
    return ["- **Tried,** each on top of those that were kept before it:", *lines] if lines else []


def the_other_side(bundle: Bundle) -> str:
    """Show the script that times onnxruntime beside the module."""
    listing = block(bundle.text(script.TIMING_SCRIPT), "python")
    command = code(f"python {script.TIMING_SCRIPT}")
    return f"{command} times onnxruntime beside it, on `repro.onnx` from the zip.\n\n" + folded(
        script.TIMING_SCRIPT, listing
    )


def the_faster_form(name: str, text: str) -> str:
    """Count the form's ops. Its text is long, and no maintainer needs it to see the problem."""
    counts = Counter(op for op in _NODE.findall(text) if op != "Constant")
    ops = ", ".join(f"{count} {code(op)}" for op, count in counts.items())
    return f"The faster form is {code(name)} in the zip. It has {ops}."
