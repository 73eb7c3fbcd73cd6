from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names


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
