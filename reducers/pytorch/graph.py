"""Open the FX graph of an export for a reduction, with the calls to try first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.programs.torch_calls import Call, Calls
from triage.reducers.pytorch.language import TorchLanguage
from triage.system.files import scratch_folder
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.torch_calls import case_of, recorded_calls
from triage.trials.trial import Trial

_MOST_SUSPECTS = 3
_MOST_CALLS = 600


def _with_parents(program: Calls, calls: Sequence[Call]) -> list[Call]:
    read = {number for call in calls for number in call.reads}
    return [call for call in program.calls if call in calls or read & set(call.makes)]


def _around(program: Calls, calls: Sequence[Call]) -> Iterator[Sequence[Call]]:
    """Each alone, and then with more and more of what feeds it."""
    groups: list[Sequence[Call]] = [[call] for call in calls[:_MOST_SUSPECTS]]
    for _ in range(3):
        yield from groups
        groups = [_with_parents(program, group) for group in groups]


def _distinct(program: Calls, calls: Sequence[Call]) -> list[Call]:
    def kind(call: Call) -> object:
        tensors = (program.tensors[number] for number in call.reads)
        return re.sub(r"\$\d+", "", call.code), tuple((each.shape, each.dtype) for each in tensors)

    return list({kind(call): call for call in reversed(calls)}.values())[::-1]


def _first_wrong(program: Calls, case: Case, toolchain: Toolchain) -> list[Call]:
    """One export that gives the result of every call tells which is the first to be wrong."""
    whole = replace(program.only(program.calls[:_MOST_CALLS]), returns_all=True)
    with scratch_folder() as folder, activity("looking for the first wrong op"):
        probe = case_of(whole, case, folder)
        seen = Examiner().trial_in(folder / "run", probe, toolchain).run.failure
    found = re.search(r"result\[(\d+)\]", seen.message) if seen and seen.is_wrong_numbers else None
    return [call for call in whole.calls if found and whole.results[int(found[1])] in call.makes]


def open_graph(trial: Trial, failure: Failure, ops: Sequence[str] = ()) -> TorchLanguage:
    """`ops` are known to take part in the failure."""
    program = recorded_calls(trial, of_the_graph=True)
    if failure.is_wrong_numbers:
        suspects = _first_wrong(program, trial.case, trial.toolchain)
    else:
        named = [call for op in (failure.op, *ops) for call in program.calls if call.name == op]
        hidden = [call for call in program.calls if any(program.tensors[n].held == "hidden buffer" for n in call.reads)]
        suspects = _distinct(program, named or hidden)
    return TorchLanguage(trial.case, program, replace(failure, op=None), list(_around(program, suspects)))
