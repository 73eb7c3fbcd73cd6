"""The commands that carry on from one failure: `reduce`, `bisect`, `check` and `report`."""

import sys
from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names
from triage.system.errors import explained

_OUTCOMES = {"passes": (0, "passes"), "same": (1, "same failure"), "different": (125, "different")}


@click.command(cls=options.WithCommand)
@click.argument("case", required=False, metavar="FILE", shell_complete=case_names)
@options.export_options
@options.case_options
@options.speed_options
@options.checkout_option
@options.test_options
@options.max_time_option
def reduce(case: str | None, **values: Any) -> int:
    """Find the smallest input with the same failure.

    FILE is a model, an attachment, a bug report's Markdown, a result folder or a bundle. COMMAND is the failing
    command as you ran it; without it the pipeline finds the failing stage. The input is never changed, and an
    interrupted reduction resumes.
    """
    from triage import api
    from triage.cli import output
    from triage.cli.display import progress_shown
    from triage.cli.story import Story

    story = Story(with_stages=False, err=values["as_json"])
    with progress_shown(story):
        result = api.reduce(case, given=options.given_of(values), settings=options.settings_of(values))
    if values["as_json"]:
        output.emit_json(
            {
                name: value
                for name, value in result.to_json().items()
                if name in ("failure", "repro", "advice", "dir", "versions", "notes")
            }
        )
    else:
        story.end(result)
    return 0


@click.command(cls=options.WithCommand)
@click.argument("case", required=False, shell_complete=case_names)
@click.option(
    "--repo",
    type=click.Choice(["iree", "torch-mlir", "torch"]),
    default="iree",
    show_default=True,
    help="Whose history.",
)
@click.option("--good", metavar="VERSION|COMMIT", help="Where it passes.  [default: found by probing releases]")
@click.option("--bad", metavar="VERSION|COMMIT", help="Where it fails.  [default: where it was seen]")
@options.checkout_option
@click.option(
    "--build-dir", type=options.PATH, metavar="DIR", help="Your configured CMake tree, to be rebuilt at each commit."
)
@click.option("--build", metavar="COMMAND", help="Your own build command, run in a separate work tree.")
@click.option("--all", "whole_timeline", is_flag=True, help="Probe every release, and print the timeline.")
@options.ladder_options
@click.option(
    "--slower", type=click.Choice(["compile", "run"]), help="Find where that got slower than on --good, not a failure."
)
@options.export_options
@options.case_options
@options.test_options
def bisect(case: str | None, **values: Any) -> int:
    """Find the release, and with a build the commit, that broke or fixed a case.

    CASE is a model, a result folder or a bundle. Left out, it is the latest failure in the output folder.
    """
    from dataclasses import fields

    from triage import api
    from triage.cli import output, summaries
    from triage.cli.display import progress_shown

    question = api.Question(**{field.name: values[field.name] for field in fields(api.Question)})
    with progress_shown():
        answer = api.bisect(question, case, given=options.given_of(values), settings=options.settings_of(values))
    if values["as_json"]:
        output.emit_json(answer.to_json())
    else:
        summaries.show_bisection(answer, question.whole_timeline)
    return 0 if answer.change else 1


@click.command(cls=options.WithCommand)
@click.argument("case", required=False, shell_complete=case_names)
@options.export_options
@options.case_options
@options.speed_options
@options.test_options
def check(case: str | None, **values: Any) -> int:
    """Exit with 0 if the case passes, 1 on the same failure, 125 on another or on no verdict: for `git bisect run`.

    It uses the tools that you name, or else this environment's, never those stored with the case. For a bare
    file that has no result in the output folder, any failure counts as the same.
    """
    from triage import api
    from triage.cli import output

    document = {}
    try:
        found = api.check(case, given=options.given_of(values), settings=options.settings_of(values))
    except api.BadInput:
        raise
    except Exception as error:
        # `git bisect run` would take any other status for a bad commit.
        found = api.Verdict(api.Outcome.DIFFERENT, why=explained(error))
        document["error"] = found.why
        output.say(f"triage: {found.why}", err=True)
    status, words = _OUTCOMES[found.outcome.value]
    if values["as_json"]:
        failure = found.seen and found.seen.to_json()
        output.emit_json({"outcome": found.outcome.value, "failure": failure, "why": found.why, **document})
    elif not document:
        output.say(f"{words}: {found.why[:240]}" if found.why else words)
    return status


@click.command(cls=options.WithCommand)
@click.argument("case", required=False, shell_complete=case_names)
@click.option("--search", is_flag=True, help="Look for existing issues with the same failure.")
@click.option("--post", is_flag=True, help="Open the issue, after showing it and asking.")
@click.option("--comment", type=click.IntRange(min=1), metavar="NUMBER", help="Add it to this issue instead.")
@click.option("--to", metavar="OWNER/NAME", help="Another repository than the owner's.")
@click.option("--yes", is_flag=True, help="Do not ask before posting.")
@options.export_options
@options.case_options
@options.checkout_option
@options.test_options
def report(case: str | None, **values: Any) -> int:
    """Write the issue text and its zip. Nothing is sent unless you ask.

    CASE is a model, a result folder or a bundle. Left out, it is the latest failure in the output folder.
    """
    if values["post"] and values["comment"]:
        raise click.UsageError("Choose one of --post and --comment.")
    from triage import api
    from triage.cli import output, summaries
    from triage.cli.display import progress_shown
    from triage.reports import github

    repository = values["to"] and github.check_repository(values["to"])
    with progress_shown():
        result = api.report(
            case, given=options.given_of(values), settings=options.settings_of(values), repository=repository
        )
    assert result.report and result.failure
    document = result.report.to_json() | {"advice": result.advice and vars(result.advice)}
    if not values["as_json"]:
        output.say(result.report.title, bold=True)
        summaries.show_report(result.report)
        output.fact("note", *(result.repro.notes if result.repro else result.notes))
        output.fact("advice", result.advice.text.replace("`", "") if result.advice else None)
    if values["search"]:
        document["existing"] = found = github.search(result)
        if not values["as_json"]:
            output.fact(
                "similar",
                *([f"{issue['url']} ({issue['state']}) {issue['title']}" for issue in found] or ["none found"]),
            )
    if values["post"] or values["comment"]:
        draft = github.Draft.of(result.report, result.failure, values["comment"])
        output.say(f"\nThis will be sent as {draft.place}\n\n{draft.body}\n", err=values["as_json"])
        if not values["yes"]:
            click.echo("Have you read it, and shall it be sent? [y/N] ", nl=False, err=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise api.NoAnswer("Nothing was sent.")
        document["posted"], new = github.post(draft)
        state = "Posted" if new else "Already posted, so not sent again"
        output.say(
            f"{state}: {document['posted']}\n"
            f"GitHub takes attachments in the browser only. Add {document['zip']} there.",
            err=values["as_json"],
        )
    if values["as_json"]:
        output.emit_json(document)
    return 0
