from typing import Any

import click

from triage.cli import options


@click.command()
@click.argument("model", required=False)
@options.export_options
@options.case_options
@options.checkout_option
@options.runupto_option
@options.diagnosis_time_option
@options.trust_option
@click.option("--reduce/--no-reduce", default=True, help="Draft an issue with a repro for each bug on the way.")
@click.option("--max-time", type=options.SECONDS, metavar="SECONDS", help="Stop the search for remedies then.")
def fix(model: str | None, **values: Any) -> int:
    """Change a failing model until it runs, and draft an issue for each bug on the way.

    MODEL is one model as `triage run` takes it, or a result folder. Left out, it is the latest failure in the output
    folder. Your file is never changed.
    """
    from triage import api
    from triage.cli import output
    from triage.cli.display import progress_shown
    from triage.cli.fix_story import FixStory

    story = FixStory(err=values["as_json"])
    with progress_shown(story):
        found = api.fix(model, given=options.given_of(values), settings=options.settings_of(values))
    if values["as_json"]:
        output.emit_json(found.to_json())
    stopped_early = values["last"] != "inference" and found.remaining is None
    return 0 if found.runs or stopped_early else 1
