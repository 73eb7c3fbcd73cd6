"""A module's time, where it goes, and what each change gave."""

from collections.abc import Sequence

from triage.cli.output import fact, say, table
from triage.trials.speeds import DispatchTime, Speed, Tried, spelt_ratio, spelt_time

_MOST_ROWS, _BAR = 6, 16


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
        return f"not kept: {tried.why_not}"
    return f"{spelt_ratio(tried.gain)} times as fast, {'kept' if tried.is_kept else 'not kept'}"


def show_gains(before: Speed, tried: Sequence[Tried], err: bool = False) -> None:
    kept = [[each.change, spelt_time(each.seconds or 0), spelt_ratio(each.gain or 1)] for each in tried if each.is_kept]
    if kept:
        table(["change", "time", "times as fast"], [["before", spelt_time(before.seconds), ""], *kept], err=err)
