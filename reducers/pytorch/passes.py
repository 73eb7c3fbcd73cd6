"""The passes over recorded torch calls: keep fewer of them, and shrink their tensors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from triage.failures import Failure
from triage.programs.torch_calls import Call, Calls, Tensor
from triage.reducers.engine import Pass
from triage.reducers.language import smaller_sizes

_MOST_SUSPECTS = 6

_INTEGER = re.compile(r"(?<![\w$.-])\d+(?![\w.])")


def the_failing_call(failure: Failure) -> Pass[Calls]:
    op = (failure.op or "").rpartition("::")[2].removeprefix("torch.aten.").strip("_")

    def suspects(program: Calls) -> list[int]:
        found: dict[tuple[str, str], int] = {}
        for index, call in enumerate(program.calls):
            if call.source in failure.frames or (op and op in call.name):
                found.setdefault((call.name, call.source), index)
        # A model that fails to run does so in its last call.
        return [
            *sorted(found.values(), key=lambda i: op not in program.calls[i].name)[:_MOST_SUSPECTS],
            len(program.calls) - 1,
        ]

    return Pass("the failing call alone", suspects, lambda p, sites: p.only([p.calls[sites[0]]]), together=False)


def one_of(suspects: Sequence[Sequence[Call]]) -> Pass[Calls]:
    def left(program: Calls) -> list[Sequence[Call]]:
        return [calls for calls in suspects if set(calls) < set(program.calls)]

    return Pass("the suspects alone", left, lambda program, sites: program.only(sites[0]), together=False)


def _children(program: Calls) -> list[str]:
    """The modules just below the deepest one that holds every call."""
    paths = [call.module.split(".") for call in program.calls]
    depth = 0
    while len({tuple(path[: depth + 1]) for path in paths}) == 1 and any(len(path) > depth for path in paths):
        depth += 1
    return list(dict.fromkeys(".".join(path[: depth + 1]) for path in paths if len(path) > depth))


def _inside(program: Calls, sites: Sequence[str]) -> Calls:
    return program.only([call for call in program.calls if f"{call.module}.".startswith(f"{sites[0]}.")])


def _drop(program: Calls, sites: Sequence[int]) -> Calls | None:
    gone = set(sites)
    rest = [call for index, call in enumerate(program.calls) if index not in gone]
    return program.only(rest) if rest else None


ONE_MODULE = Pass("down the module tree", _children, _inside, together=False)
DROP_CALLS: Pass[Calls] = Pass("drop calls", lambda program: range(len(program.calls)), _drop)


def _mappings(program: Calls) -> list[tuple[dict[int, int], bool]]:
    sizes = {size for number in program.inputs for size in program.tensors[number].shape}
    # Each test is an export, so a size that is already small is left alone.
    return [(mapping, inside) for mapping in smaller_sizes({s for s in sizes if s > 4}) for inside in (True, False)]


def _shrink(program: Calls, sites: Sequence[tuple[dict[int, int], bool]]) -> Calls:
    mapping, inside_calls = sites[0]

    def tensor(old: Tensor) -> Tensor:
        shape = tuple(mapping.get(size, size) for size in old.shape)
        # Indices must stay within what they index.
        high = min([old.high, *(new - 1 for size, new in mapping.items() if 0 <= old.low <= old.high < size)])
        if shape == old.shape and high == old.high:
            return old
        return replace(old, shape=shape, low=min(old.low, high), high=high, literal=None)

    def code(text: str) -> str:
        return _INTEGER.sub(lambda n: str(mapping.get(int(n[0]), n[0])), text) if inside_calls else text

    calls = tuple(replace(call, code=code(call.code)) for call in program.calls)
    return replace(program, calls=calls, tensors={number: tensor(old) for number, old in program.tensors.items()})


SHRINK_DIMENSIONS = Pass("shrink dimensions", _mappings, _shrink, together=False)


def _plainer(program: Calls, sites: Sequence[dict[str, Any]]) -> Calls:
    return replace(program, tensors={number: replace(old, **sites[0]) for number, old in program.tensors.items()})


PLAIN_TENSORS: Pass[Calls] = Pass(
    "static sizes, and inputs for weights", lambda _: [{"dynamic": ()}, {"held": ""}], _plainer, together=False
)
