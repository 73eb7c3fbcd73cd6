"""One model's findings, each printed once, as soon as it is known."""

import shlex
from collections.abc import Iterator, Sequence

from triage.bisect.answer import NAMES, repo_for
from triage.cli.display import Teller
from triage.cli.output import counted, fact, say, show_error, show_owner, table
from triage.failures.kinds import LOST_STATE
from triage.results.fix import Fix
from triage.results.result import Result
from triage.stages import STAGES
from triage.system.files import human_size, shown
from triage.trials.records import Run
from triage.trials.speeds import DispatchTime, Speed, Tried, spelt_ratio, spelt_time

_MOST_ROWS, _BAR = 6, 16

Fact = tuple[str, list[str | None]]


def _row(each: DispatchTime) -> list[str]:
    return [f"{each.share:4.0%} {'#' * round(_BAR * each.share)}", *each.cells]


def show_profile(speed: Speed, err: bool = False) -> None:
    if not (rows := [each for each in speed.dispatches[:_MOST_ROWS] if each.share >= 0.01]):
        fact("profile", "none, since this release cannot time these dispatches", err=err)
        return
    say(err=err)
    rest = 1 - sum(each.share for each in rows)
    others = [[f"{rest:4.0%} {'#' * round(_BAR * rest)}", "", "", "all others", "", ""]] * (rest >= 0.01)
    table(["share", "time", "onnxruntime", "ops", "dispatch", "from"], [*map(_row, rows), *others], err=err)
    say(err=err)


def outcome_of(tried: Tried) -> str:
    if tried.gain is None or tried.why_not:
        return "kept" if tried.is_kept else f"not kept: {tried.why_not}"
    return f"{spelt_ratio(tried.gain)} times as fast, {'kept' if tried.is_kept else 'not kept'}"


def show_gains(before: Speed, tried: Sequence[Tried], err: bool = False) -> None:
    timed = [each for each in tried if each.is_kept and each.gain]
    if kept := [[each.change, spelt_time(each.seconds or 0), spelt_ratio(each.gain or 1)] for each in timed]:
        table(["change", "time", "times as fast"], [["before", spelt_time(before.seconds), ""], *kept], err=err)


def show_place_and_sizes(found: Run | Fix, err: bool) -> None:
    fact("ran on", found.ran_on if found.ran_on != "local" else None, err=err)
    if found.module_bytes is not None and found.weight_bytes is not None:
        call = "" if found.peak_bytes is None else f"; a call allocates {human_size(found.peak_bytes)}"
        fact(
            "size", f"{human_size(found.module_bytes)}, for {human_size(found.weight_bytes)} of weights{call}", err=err
        )


def _compared(result: Result) -> str | None:
    return f"with {result.run.agreement}" if result.run.agreement else None


def _findings(result: Result) -> Iterator[Fact]:
    """What may be known before the end. None of it changes afterwards."""
    failure, found = result.failure, result.diagnosis
    assert failure
    if found.dispatch:
        what = "is the first with wrong outputs" if failure.is_wrong_numbers else "fails alone"
        yield "dispatch", [found.dispatch_name and f"{found.dispatch_name} {what}", shown(found.dispatch)]
    if repro := result.repro:
        before = counted(repro.original_ops, "op")
        if repro.path.suffix != ".py":
            before += f", {human_size(repro.original_bytes)}"
        after = f"{counted(repro.ops, 'op')}, {human_size(repro.bytes)}"
        yield "repro", [shown(repro.path), f"{before} -> {after}; confirmed with the plain commands"]
        yield "it takes", [repro.run.speed.times if repro.run.speed else None]
    if (reason := failure.reason) and reason.condition != failure.details.get("edge"):
        yield "reason", [reason.text.replace("`", "")]
        yield "source", [reason.source, reason.quote]
    if repro:
        yield "passes", [text.replace("`", "") for text in repro.other_neighbours]
        yield "note", [*repro.notes]
    if found.failing_pass:
        yield "pass", [f"{found.failing_pass}, in the {found.phase} phase" if found.phase else found.failing_pass]
    if found.ir_before:
        command = shlex.join(word.replace("{}", shown(found.ir_before)) for word in found.one_pass)
        yield "one pass", [command or f"its input is {shown(found.ir_before)}"]
    yield "in model", [" at ".join(filter(None, [found.module, found.source]))]
    if found.has_all_blockers or "all blockers" in found.unfinished:
        others = ", ".join(op for op in failure.blockers if op != failure.op)
        is_news = found.has_all_blockers and (repro is None or repro.original_ops > 1)
        yield "also fail", [others or ("no other op, when each is tried alone" if is_news else None)]
    yield "faster" if failure.is_slow else "works", list(map(str, found.workarounds))


def _last_words(result: Result) -> Iterator[Fact]:
    failure, found, advice = result.failure, result.diagnosis, result.advice
    assert failure and advice
    yield "reason", [failure.reason.text.replace("`", "") if failure.reason else None]
    yield "where", [found.target.text.replace("`", "") if found.target else None]
    yield "bisect", [result.bisection.in_one_line() if result.bisection else None]
    cut_short = found.unfinished and f"No time was left for: {', '.join(found.unfinished)}. See --diagnosis-time."
    yield "compared", [_compared(result)]
    yield "note", [*result.run.remarks, *result.notes, found.about_the_source, cut_short or None]
    yield "log", [shown(result.run.log(failure.stage))]
    if report := result.report:
        yield "issue", [f"{shown(report.issue)}, for {report.repository}"]
        yield "zip", [f"{shown(report.zip)}, replayed in an empty folder" if report.replayed else shown(report.zip)]
        yield "note", [*report.notes]
    folder, repo = shlex.quote(shown(result.dir)), repo_for(failure.stage, failure.owner)
    steps = {
        f"triage fix {folder}{' --speed' * (failure.kind == 'slow')}": (
            failure.traits.has_culprit or failure.traits is LOST_STATE
        )
        and result.case.test is None,
        f"triage reduce {folder}": advice.is_to_file and not result.repro,
        f"triage bisect {folder} --repo {repo}": (advice.is_to_file or advice.action == "upgrade")
        and not result.bisection,
        f"triage report {folder}": advice.is_to_file,
    }
    yield "next", [command for command, is_open in steps.items() if is_open]
    yield "advice", [advice.text.replace("`", "")]


class Story(Teller):
    def __init__(self, with_stages: bool = True, err: bool = False) -> None:
        super().__init__(err)
        self.with_stages = with_stages
        self.result: Result | None = None

    def _tell(self, facts: Iterator[Fact]) -> None:
        for label, lines in facts:
            self.tell(label, *lines)

    def _show_stages(self, result: Result) -> None:
        records, known = result.run.stages, result.run.versions
        versions = ", ".join(f"{NAMES[name]} {known[name]}" for name in NAMES if name in known)
        say(f"{result.name} ({versions})" if versions else result.name, bold=True, err=self.err)
        fact("target", result.target, err=self.err)
        show_place_and_sizes(result.run, self.err)
        times = {s: "reused" if r.reused else f"{r.seconds:.1f} s" if r.argv else "" for s, r in records.items()}
        if (agreement := result.run.agreement) and not agreement.independent:
            times["inference"] += ", compared only with IREE itself"
        statuses = result.stages | ({"inference": "cannot tell"} if result.run.cannot_tell else {})
        table(["stage", "status", "time"], ([s, statuses[s], times[s]] for s in STAGES), err=self.err)
        say(err=self.err)

    def _show_best_so_far(self, result: Result) -> None:
        programs = [result.dir / f"repro/repro.{suffix}" for suffix in ("onnx", "mlir", "py")]
        best = next((path for path in programs if path.exists()), None)
        if best and not result.repro and self.is_new("so far"):
            fact("so far", f"{shown(best)} fails the same way, but is not finished", err=self.err)

    def update(self, result: Result) -> None:
        self.result, failure = result, result.failure
        if self.with_stages and self.is_new("stages"):
            self._show_stages(result)
        if (speed := result.run.speed) and self.with_stages and self.is_new("speed"):
            fact("speed", str(speed), err=self.err)
            show_profile(speed, self.err)
        if failure is None:
            return
        # Diagnosis may name the op, or find that the model is at fault.
        if self.is_new((failure.kind, failure.op)):
            is_told = self.with_stages and failure.is_slow
            show_error(failure, with_message=self.is_new("message") and not is_told, err=self.err)
        # Until a new run is analysed, its folder may hold an earlier repro.
        if result.is_done("stages"):
            self._show_best_so_far(result)
        self._tell(_findings(result))
        if failure.owner_verified and self.is_new("owner"):
            show_owner(failure, err=self.err)

    def end(self, result: Result) -> None:
        self.update(result)
        if result.failure is None:
            fact("bisect", result.bisection.in_one_line() if result.bisection else None, err=self.err)
            fact("compared", _compared(result), err=self.err)
            why = result.run.cannot_tell
            fact(
                "cannot tell", why, why and "To ask only whether it compiles, add --runupto iree-compile.", err=self.err
            )
            fact("note", *(note for note in result.run.remarks if note != why), *result.notes, err=self.err)
            fact("results", shown(result.dir), err=self.err)
            return
        if self.is_new("owner"):
            show_owner(result.failure, err=self.err)
        self._tell(_last_words(result))

    def break_off(self) -> None:
        if result := self.result:
            self._told.discard("so far")
            self._show_best_so_far(result)
            fact("results", shown(result.dir), err=self.err)
