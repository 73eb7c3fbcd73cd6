"""A repro's inputs and its wrong result as text, so that a maintainer need not open the zip."""

from contextlib import suppress
from typing import Any

import numpy as np

from triage.programs import tensors
from triage.programs.tensor_files import Array
from triage.reducers.repro import Repro
from triage.reports.markdown import block
from triage.samples.compare import as_typed, distance
from triage.samples.sample import IGNORED
from triage.system.errors import BadInput

_WHOLE_UP_TO = 64
_WORST = 6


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
    """Empty unless the repro fails when it runs. Of a large result, only the worst elements are shown."""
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
