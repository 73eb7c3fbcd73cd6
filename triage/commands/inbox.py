"""Answer each bug report of a folder: does it reproduce, where, is it fixed, and what is missing."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from triage.case import Case
from triage.examiner import Examiner
from triage.opening.cases import OpenedCase
from triage.opening.reported import Reported
from triage.reports.markdown import code, prose
from triage.reports.privacy import Scrubber
from triage.reports.suite.groups import Suite
from triage.results.advice import REPLY_FILE, Answer
from triage.results.result import Result
from triage.speed.ratios import NotTimed, compared, judge_the_bad_end
from triage.speed.stopwatch import stopwatch
from triage.system.errors import TriageError
from triage.system.files import write_text
from triage.system.own_files import OwnFiles
from triage.system.progress import activity
from triage.toolchains import Toolchain
from triage.trials.speeds import spelt_ratio, spelt_time
from triage.verdicts import Outcome, Verdict

_SLOWER = 1.4
_MACHINE = "the name of the CPU or GPU"


def _shown(result: Result) -> str:
    failure = result.failure
    assert failure
    return f"{failure.kind} at {failure.op}" if failure.op else failure.kind


def _missing(result: Result, reported: Reported) -> list[str]:
    wanted = {
        "the IREE version": reported.version is None,
        "the exact commands": not reported.has_commands,
        "the output that shows the failure": reported.failure is None
        and not result.case.expected
        and not result.run.speed,
        "the whole result that is right": reported.unread,
        f"the data files ({', '.join(reported.missing)})": reported.missing,
    }
    return [what for what, is_missing in wanted.items() if is_missing]


def _beside_an_older_release(case: Case, here: Toolchain, older: str) -> tuple[Outcome, str]:
    """Whether the module is slower than it was there."""
    case, examiner, there = case.for_failures_of("").without_search(), Examiner(), here.variant("iree", older)
    with examiner.trial(case, there) as before, examiner.trial(case, here) as now:
        outcome, ratio = compared(stopwatch("run", before), stopwatch("run", now), judge_the_bad_end)
    # A report is rarely about a tenth, so that little is not taken for what it describes.
    is_slight = outcome is Outcome.SAME and ratio.mean < math.log(_SLOWER)
    return (
        Outcome.DIFFERENT if is_slight else outcome,
        f"{spelt_time(ratio.seconds)} a call, {spelt_ratio(math.exp(ratio.mean))} times as long as on {older}",
    )


def _timed(result: Result, reported: Reported, here: str | None) -> Answer:
    assert result.run.speed
    if older := reported.oldest_release(other_than=here):
        with suppress(TriageError, NotTimed):
            outcome, seen = _beside_an_older_release(result.case, Toolchain(result.toolchain), older)
            is_slower = None if outcome is Outcome.DIFFERENT else outcome is Outcome.SAME
            return Answer(is_slower, seen, here, ask=() if is_slower else (_MACHINE,))
    return Answer(None, result.run.speed.times, here, ask=("a release or a runtime that is faster, with its time",))


def _on_their_release(result: Result, reported: Reported) -> Verdict | None:
    theirs = reported.release
    if theirs and theirs != result.run.versions.get("iree") and not result.toolchain.torch_mlir:
        with suppress(TriageError):
            found = Examiner().ask(result.case, Toolchain(result.toolchain).variant("iree", theirs))
            is_it = (
                found.seen
                and found.seen.traits.has_culprit
                and (not reported.failure or reported.is_shown_by(found.seen))
            )
            return found if is_it or found.passes else None
    return None


def _not_here(result: Result, reported: Reported, here: str | None) -> Answer:
    """Answer a report whose failure the tools at hand do not show, by trying the reporter's release."""
    ask, there = tuple(_missing(result, reported)), _on_their_release(result, reported)
    is_checked = result.failure is None and reported.was_tried_in(result) and not reported.missing
    is_checked = is_checked and not result.run.cannot_tell
    if there and there.seen:
        now = f"fails in another way: {_shown(result)}" if result.failure else "does not have it"
        is_fixed = result.failure is None and reported.is_older_than(here)
        return Answer(True, f"{there.seen.kind}; {here} {now}", reported.release, here if is_fixed else None)
    if result.failure:
        seen = f"another failure than the report's: {_shown(result)}"
        if there:
            seen, ask = f"{seen}; it passes on {reported.release}", ask or (_MACHINE,)
        return Answer(None, seen, here, ask=ask)
    seen = "it passes" if result.run.agreement else "it compiles, but was not compared"
    seen = result.run.cannot_tell or seen
    seen += f", also on {reported.release}" * bool(there)
    return Answer(False if is_checked else None, seen, here, ask=ask or (_MACHINE,))


def answer_for(result: Result, reported: Reported | None) -> Answer:
    failure, here = result.failure, result.run.versions.get("iree")
    if failure and result.could_not_run:
        return Answer(None, failure.message, ask=("the program as text, with the commands that were run",))
    reported = reported or Reported("The file", None, None, has_commands=False)
    if failure is None and result.run.speed:
        return _timed(result, reported, here)
    if failure is None or (reported.failure and not reported.is_shown_by(failure)):
        return _not_here(result, reported, here)
    if failure.owner == "user":
        return Answer(True, f"{_shown(result)}, which is no bug. {result.advice.text if result.advice else ''}", here)
    fixed = next((way.release for way in result.diagnosis.workarounds if way.release), None)
    return Answer(
        True, _shown(result) + ", on made-up inputs" * bool(reported.missing), here, fixed and fixed.split()[-1]
    )


def _reply(answer: Answer, result: Result) -> str:
    on = f" with IREE {code(answer.release)}" if answer.release else ""
    first = {
        True: f"This reproduces{on}",
        False: f"This does not reproduce{on}",
        None: "We could not tell whether this reproduces",
    }
    lines = ["Thank you for the report.", f"{first[answer.reproduces]}: {prose(answer.seen).rstrip('.')}."]
    if result.failure and result.failure.reason and answer.reproduces:
        lines.append(prose(result.failure.reason.text))
    if answer.fixed_in:
        lines.append(f"It passes with IREE {code(answer.fixed_in)}, so please upgrade.")
    elif ways := result.diagnosis.workarounds:
        lines.append(f"Until it is fixed, this works: {prose(str(ways[0]))}.")
    if answer.same_cause:
        lines.append(f"It looks like the same failure as {', '.join(map(code, answer.same_cause))}.")
    if answer.ask:
        lines.append("Could you send us these?\n\n" + "\n".join(f"- {prose(what)}" for what in answer.ask))
    return "\n\n".join(lines) + "\n"


def answer_all(suite: Suite, attachments: Mapping[str, OpenedCase]) -> None:
    """Each row gets its answer, and its folder a draft of the reply. Nothing is posted."""
    others = {
        row.name: [each.name for each in group.members if each is not row]
        for group in suite.groups
        for row in group.members
    }
    for index, row in enumerate(suite.rows):
        result, opened = suite.result(row.name), attachments.get(row.name)
        with activity(f"answering {row.name}"):
            answer = answer_for(result, opened.reported if opened else None)
        same = others.get(row.name, ()) if not result.could_not_run else ()
        answer = replace(answer, same_cause=tuple(same), reply=row.folder / REPLY_FILE)
        scrubber = Scrubber([row.folder, *(file.parent for file in result.case.files)], [], result.run.settings)
        with OwnFiles(row.folder).writing(REPLY_FILE):
            write_text(row.folder / REPLY_FILE, scrubber.text(_reply(answer, result)))
        suite.rows[index] = replace(row, answer=answer)
