"""Put made-up values in place of the user's weights and data, wherever the failure allows it."""

import math
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from triage.programs.tensor_files import Array, is_float
from triage.reducers.engine import Engine, Pass
from triage.reducers.language import Language
from triage.reducers.repro import OwnValueCount
from triage.samples import values
from triage.samples.signature import Input

T = TypeVar("T")

_KINDS = 4
_MOST_TESTS, _MOST_SECONDS = 48, 30.0


class _Spent(Exception):
    pass


def _made_up(like: Array, is_constant: bool) -> list[Array]:
    """The likeliest to fail alike come first: those whose range holds the real values most narrowly."""
    each, (low, high) = Input("", like.dtype, like.shape), values.range_of(like)
    spans = {span for kind in values.KINDS if (span := values.span_of(each, kind, {}, None))}

    def distance(span: values.Span) -> tuple[bool, bool, float, values.Span]:
        return span.style == "zeros", not span.low <= low <= high <= span.high, span.high - span.low, span

    nearest = sorted(spans, key=distance)[: _KINDS - 1]
    drawn = [values.draw(each, span, like.shape, np.random.default_rng(like.size)) for span in nearest]
    drawn = [np.round(a.astype(float), 2).astype(a.dtype) if is_float(a.dtype) and is_constant else a for a in drawn]
    # What has no zero may be a divisor.
    drawn = [np.where(a == 0, np.ones_like(a), a) if like.all() else a for a in drawn]
    ones = np.ones_like(like)
    return [ones, *drawn] if is_constant else [*drawn[:1], ones, *drawn[1:]]


@dataclass(frozen=True)
class _State:
    arrays: Mapping[Hashable, Array]
    real: Mapping[Hashable, Array]
    """Which elements are still the user's."""

    @property
    def count(self) -> int:
        return sum(int(mask.sum()) for mask in self.real.values())

    def with_(self, key: Hashable, array: Array, where: Array | bool = True) -> "_State":
        mixed = np.where(where, array, self.arrays[key]).astype(array.dtype)
        return _State({**self.arrays, key: mixed}, {**self.real, key: np.asarray(self.real[key] & ~np.asarray(where))})


@dataclass
class MakingUp(Generic[T]):
    language: Language[T]
    program: T
    fails: Callable[[T], bool]
    jobs: int

    def __post_init__(self) -> None:
        self.own = self.language.own_values(self.program)
        self.arrays = {key: own.array for key, own in self.own.items() if own.array is not None and own.array.size}
        self.made_up = {key: _made_up(array, self.own[key].is_constant) for key, array in self.arrays.items()}
        self.tests, self.start = 0, time.monotonic()

    def _replaced(self, state: _State, keys: Sequence[Hashable], kind: int) -> _State:
        for key in keys:
            state = state.with_(key, self.made_up[key][min(kind, len(self.made_up[key]) - 1)])
        return state

    def _without_elements(self, state: _State, sites: Sequence[int]) -> _State:
        """The sites count the real elements of all tensors in a row."""
        first, last = sites[0], sites[-1] + 1
        for key, mask in list(state.real.items()):
            places, where = np.flatnonzero(mask), np.zeros(mask.size, bool)
            where[places[max(first, 0) : max(last, 0)]] = True
            state = state.with_(key, np.ones_like(self.arrays[key]), where.reshape(mask.shape))
            first, last = first - len(places), last - len(places)
        return state

    def _passes(self, thorough: bool) -> list[Pass[_State]]:
        def left(state: _State) -> list[Hashable]:
            return [key for key, mask in state.real.items() if mask.any()]

        together: Pass[_State] = Pass(
            "all", lambda state: range(_KINDS), lambda state, kinds: self._replaced(state, left(state), kinds[0]), False
        )
        alone: Pass[_State] = Pass(
            "each",
            lambda state: [([key], kind) for kind in range(_KINDS) for key in left(state) if len(self.arrays) > 1],
            lambda state, sites: self._replaced(state, *sites[0]),
            together=False,
        )
        elements: Pass[_State] = Pass("elements", lambda state: range(state.count), self._without_elements)
        return [together, alone, elements] if thorough else [together, alone]

    def _on_try(self, name: str) -> None:
        self.tests += 1
        if self.tests > _MOST_TESTS or (name != "all" and time.monotonic() - self.start > _MOST_SECONDS):
            raise _Spent

    def run(self, thorough: bool) -> tuple[T, OwnValueCount]:
        """The program with as few of the user's values as were found to do, and how many those are."""
        start = _State(self.arrays, {key: np.ones(array.shape, bool) for key, array in self.arrays.items()})

        def accepts(state: _State, best: _State, step: Pass[_State]) -> bool:
            return self.fails(self.language.with_values(self.program, state.arrays))

        search = Engine(start, lambda state: (state.count,), accepts, jobs=self.jobs, on_try=self._on_try)
        with suppress(_Spent):
            for step in self._passes(thorough):
                search.run([step])
        best, counts = search.best, {"weights": 0, "data": 0}
        for key, own in self.own.items():
            counts[own.origin] += int(best.real[key].sum()) if key in best.real else math.prod(own.shape)
        return self.program if best is start else self.language.with_values(self.program, best.arrays), OwnValueCount(
            **counts
        )
