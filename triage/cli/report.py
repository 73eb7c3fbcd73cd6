import sys
from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names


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
