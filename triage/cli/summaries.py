"""Results, suites and bisections in a few plain lines."""

import shlex

from triage.bisect.answer import NAMES, Bisection, repo_for
from triage.cli.output import fact, say, show_failure, table
from triage.files import human_size, shown
from triage.reports.results import Report, Result
from triage.reports.suite import Suite
from triage.stages import STAGES

_ALL_ROWS_UP_TO = 60
_MOST_CAUSES = 25


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def show_repro(result: Result) -> None:
    if repro := result.repro:
        before, after = _counted(repro.original_ops, "op"), f"{_counted(repro.ops, 'op')}, {human_size(repro.bytes)}"
        if repro.path.suffix != ".py":
            before += f", {human_size(repro.original_bytes)}"
        fact("repro", shown(repro.path), f"{before} -> {after}; confirmed with the plain commands")
        fact("passes", *(text.replace("`", "") for text in repro.neighbours))
        fact("note", *repro.notes)


def show_report(report: Report, link: bool = False) -> None:
    fact("issue", f"{shown(report.issue)}, for {report.repository}")
    fact("zip", f"{shown(report.zip)}, replayed in an empty folder" if report.replayed else shown(report.zip))
    fact("link", report.link if link else None)
    fact("note", *report.notes)


def show_next(result: Result, *commands: str) -> None:
    fact("next", *(f"triage {command.format(shlex.quote(shown(result.dir)))}" for command in commands))


def show_result(result: Result) -> None:
    records = result.run.stages
    times = {stage: "reused" if r.reused else f"{r.seconds:.1f} s" if r.argv else "" for stage, r in records.items()}
    versions = ", ".join(f"{NAMES[name]} {result.run.versions[name]}" for name in NAMES if name in result.run.versions)
    say(f"{result.name} ({versions})" if versions else result.name, bold=True)
    table(["stage", "status", "time"], ([stage, records[stage].status, times[stage]] for stage in STAGES))
    say()
    if (failure := result.failure) is None:
        fact("note", *result.run.notes, *result.notes)
        fact("results", shown(result.dir))
        return
    found = result.diagnosis
    show_failure(failure)
    fact(
        "pass",
        f"{found.failing_pass}, in the {found.phase} phase"
        if found.failing_pass and found.phase
        else found.failing_pass,
    )
    if found.ir_before:
        command = shlex.join(word.replace("{}", shown(found.ir_before)) for word in found.one_pass)
        fact("one pass", command or f"its input is {shown(found.ir_before)}")
    fact("dispatch", shown(found.dispatch) if found.dispatch else None)
    fact("in model", " at ".join(filter(None, [found.module, found.source])))
    fact("works", *map(str, found.workarounds))
    fact("try", None if found.workarounds or result.repro else failure.advice)
    show_repro(result)
    fact("bisect", result.bisection.summary() if result.bisection else None)
    out_of_time = (
        f"No time was left for: {', '.join(found.unfinished)}. See --diagnosis-time." if found.unfinished else None
    )
    fact("note", *result.run.remarks, *result.notes, out_of_time)
    fact("log", shown(result.run.log(failure.stage)))
    if result.report:
        show_report(result.report)
    if failure.owner != "user":
        repo = repo_for(failure.stage, failure.owner)
        steps = {"reduce {}": not result.repro, f"bisect {{}} --repo {repo}": not result.bisection, "report {}": True}
        show_next(result, *(command for command, is_open in steps.items() if is_open))


def show_changes(suite: Suite) -> None:
    def listed(names: list[str]) -> str:
        first = names if len(names) <= 20 else [*names[:20], "..."]
        return f"{len(names)}: {', '.join(first)}" if names else "0"

    if suite.baseline is not None:
        for label, names in zip(("new", "fixed", "different"), suite.changes.values(), strict=True):
            fact(label, listed(names))
    fact("expected", listed([name for name, held in suite.expected.items() if held]) if suite.expected else None)
    fact(
        "now pass",
        listed(suite.unexpected_passes) + " (listed as expected failures)" if suite.unexpected_passes else None,
    )
    fact("skipped", listed(list(suite.skipped)) if suite.skipped else None)


def show_suite(suite: Suite) -> None:
    rows = suite.rows if len(suite.rows) <= _ALL_ROWS_UP_TO else []
    if rows:
        table(["tests", *STAGES], ([row.name, *(row.json["stages"][stage] for stage in STAGES)] for row in rows))
        say()
    groups = suite.groups
    count = f"{len(suite.failing)} of {len(suite.rows)} models fail"
    say(f"{count}, from {_counted(len(groups), 'cause')}" if groups else count, bold=True)
    if groups:
        lines = []
        for group in groups[:_MOST_CAUSES]:
            example = group.example.json
            where = example["repro"]["path"] if example["repro"] else example["dir"]
            lines.append([str(len(group.members)), group.signature[:80], group.example.owner, where])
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
    if answer.reached == "commits" and answer.releases:
        fact("releases", " to ".join(answer.releases))
    for project, (before, after) in answer.commits.items():
        size = (
            f", {answer.range_sizes[project]} commits"
            if project in answer.range_sizes and answer.reached != "commits"
            else ""
        )
        fact(
            NAMES[project],
            f"{before[:10]} to {after[:10]}{size}",
            answer.links.get(project) if not answer.commit else None,
        )
    fact("torch", answer.links.get("torch"))
    fact("between", *(f"{seen.at[:14]}: {seen.why[:160]}" for seen in answer.hidden[:12]))
    fact(
        "guesses",
        *(line for s in answer.suspects for line in (f"{s.sha[:10]} {s.subject[:90]}", f"           {s.why}")),
    )
    fact("probes", f"{len(answer.probes)}{'; the original case changes at the same place' if answer.confirmed else ''}")
    fact("replay", f"git bisect replay {shlex.quote(str(answer.log))}" if answer.log else None)
    fact("note", *answer.remarks)
    if answer.change and answer.reached != "commits" and answer.project != "torch":
        fact("next", "for the one commit, add --build-dir DIR, or --checkout PATH with --build COMMAND")
