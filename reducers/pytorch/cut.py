"""Keep fewer calls: the one that the traceback points at, those of one module, or any others."""

from collections.abc import Sequence

from triage.failures import Failure
from triage.programs.torch_calls import Call, Calls
from triage.reducers.engine import Pass

_MOST_SUSPECTS = 6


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
