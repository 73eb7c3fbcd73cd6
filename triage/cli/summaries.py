"""Reports, suites and bisections in a few plain lines."""

import shlex

from triage.bisect.answer import NAMES, Bisection
from triage.cli.output import counted, fact, say, table
from triage.reports.suite.groups import Suite
from triage.results.advice import COLUMNS, REPLY_FILE
from triage.results.result import Report
from triage.stages import STAGES
from triage.system.files import shown
from triage.system.github_api import token

_ALL_ROWS_UP_TO = 60
_MOST_CAUSES = 25


def show_report(report: Report) -> None:
    fact("issue", f"{shown(report.issue)}, for {report.repository}")
    fact("zip", f"{shown(report.zip)}, replayed in an empty folder" if report.replayed else shown(report.zip))
    fact("link", report.link)
    fact("note", *report.notes)


def show_changes(suite: Suite) -> None:
    def listed(names: list[str]) -> str:
        first = names if len(names) <= 20 else [*names[:20], "..."]
        return f"{len(names)}: {', '.join(first)}" if names else "0"

    if suite.baseline is not None:
        for label, change in (
            ("new", "newly_failing"),
            ("fixed", "fixed"),
            ("different", "failing_differently"),
            ("gone", "gone"),
        ):
            fact(label, listed(suite.changes[change]))
        fact("slower", *(f"{name}: {text}" for name, text in suite.slower.items()))
    fact("expected", listed([name for name, held in suite.expected.items() if held]) if suite.expected else None)
    fact(
        "now pass",
        listed(suite.unexpected_passes) + " (listed as expected failures)" if suite.unexpected_passes else None,
    )
    fact("skipped", listed(list(suite.skipped)) if suite.skipped else None)


def show_suite(suite: Suite) -> None:
    rows = suite.rows if len(suite.rows) <= _ALL_ROWS_UP_TO else []
    if answers := suite.answers(110):
        table(COLUMNS, answers)
        fact("replies", f"drafted as {shown(suite.rows[0].folder.parent)}/REPORT/{REPLY_FILE}; nothing was posted")
        say()
    elif rows:
        table(["tests", *STAGES], ([row.name, *(row.json["stages"][stage] for stage in STAGES)] for row in rows))
        say()
    if timed := [row for row in rows if row.speed]:
        table(["model", "time", "ratio", "most of it", "module", "compile"], (row.speed_cells for row in timed))
        say()
    groups = suite.groups
    say(f"{suite.count}, from {counted(len(groups), 'cause')}" if groups else suite.count, bold=True)
    fact("with", *suite.settings)
    passing = [row.json for row in suite.rows if not row.verdict]
    if weak := sum(not (each["agreement"] or {}).get("independent", True) for each in passing):
        fact("note", f"{weak} of those that pass were compared only with IREE itself")
    fact("cannot tell", *(f"{row.name}: {row.cannot_tell}" for row in suite.uncompared[:_MOST_CAUSES]))
    if groups:
        lines = []
        for group in groups[:_MOST_CAUSES]:
            example = group.example.json
            where = example["repro"]["path"] if example["repro"] else example["dir"]
            lines.append([str(len(group.members)), group.title[:110], group.example.owner, where])
        table(["models", "cause", "owner", "example"], lines)
        fact("", f"and {len(groups) - _MOST_CAUSES} smaller causes" if len(groups) > _MOST_CAUSES else None)
        say()
        fact(
            "best fixes", *(f"{' and '.join(step['fix'])[:100]}: {step['unblocks']}" for step in suite.best_fixes()[:5])
        )
        bisected = {g.signature: suite.result(g.example.name).bisection for g in groups if g.example.json["bisect"]}
        fact("bisected", *(f"{cause[:60]}: {found.summary()}" for cause, found in bisected.items() if found))
    show_changes(suite)
    fact("reports", ", ".join(map(shown, suite.files.values())))


def show_bisection(answer: Bisection, timeline: bool) -> None:
    if timeline and answer.probes:
        table(
            ["version", "outcome", "what was seen"],
            ([seen.at[:24], seen.outcome, seen.why[:100]] for seen in answer.probes),
        )
        say()
    say(answer.summary(), bold=True)
    fact("dispatch", str(answer.dispatch) if answer.dispatch else None)
    fact("pull", answer.pull_request)
    fact("how sure", answer.certainty)
    if place := answer.place:
        fact("phase", place.about_the_phase)
        fact("pass", place.about_the_pass, *(f"  {line}" for line in place.diff), *place.remarks)
    fact("upstream", answer.upstream)
    if answer.reached == "commits" and answer.releases:
        fact("releases", " to ".join(answer.releases))
    for project, (before, after) in answer.commits.items():
        size = f", {answer.range_sizes[project]} commits" if answer.range_sizes.get(project, 0) > 1 else ""
        fact(
            NAMES[project],
            f"{before[:10]} to {after[:10]}{size}" if before != after else f"stays at {before[:10]}",
            answer.links.get(project) if not (answer.commit and project == answer.project) else None,
        )
    if integrates := answer.integrates:
        listed = (
            [text[:90] for text in integrates] if len(integrates) <= 4 else [" ".join(text[:10] for text in integrates)]
        )
        fact("integrates", *listed)
    fact("torch", answer.links.get("torch"))
    fact("between", *(f"{seen.at[:14]}: {seen.why[:160]}" for seen in answer.hidden[:12]))
    fact("guesses", *(line for s in answer.suspects for line in (f"{s.name} {s.subject[:80]}", f"  {s.why}")))
    fact("probes", f"{len(answer.probes)}{f', with {answer.builds} builds' if answer.builds else ''}")
    fact("replay", f"git bisect replay {shlex.quote(str(answer.log))}" if answer.log else None)
    fact("note", *answer.remarks)
    if answer.change and not answer.commit and not answer.builds and answer.project != "torch":
        fact(
            "next",
            "for the one commit, add --build-dir DIR, or --checkout PATH with --build COMMAND",
            "with GITHUB_TOKEN set, the wheels of IREE's CI can find it with no build" if not token() else None,
        )
