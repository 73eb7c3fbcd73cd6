from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names


@click.command()
@click.argument("models", nargs=-1, metavar="[MODEL]...", shell_complete=case_names)
@options.export_options
@options.case_options
@options.speed_options
@options.checkout_option
@options.runupto_option
@options.diagnosis_time_option
@options.selection_options
@options.suite_options
@options.trust_option
@click.option("--reduce/--no-reduce", default=True, help="Draft an issue with a repro for each bug on the way.")
@click.option("--max-time", type=options.SECONDS, metavar="SECONDS", help="Stop a model's search for remedies then.")
def fix(models: tuple[str, ...], **values: Any) -> int:
    """Change a failing model until it runs, and draft an issue for each bug on the way.

    MODEL is whatever `triage run` takes, or a result folder. Left out, it is the latest failure in the output folder.
    Your files are never changed.
    """
    from triage import api
    from triage.cli import output
    from triage.cli.display import progress_shown
    from triage.cli.fix_story import FixStory
    from triage.opening.cases import names_one_case

    given, settings, selection = options.given_of(values), options.settings_of(values), options.selection_of(values)
    is_suite = len(models) > 1 or selection != api.Selection() or values["scheduler"] or values["reports"]
    story = FixStory(err=values["as_json"])
    with progress_shown(story):
        if not is_suite and all(map(names_one_case, models)):
            fixes = [api.fix(*models, given=given, settings=settings)]
            document = fixes[0].to_json()
        else:
            fixes = api.fix_all(
                *models, given=given, settings=settings, selection=selection, scheduler=values["scheduler"]
            )
            document = {"fixes": [each.to_json() for each in fixes]}
    story.show_issues(fixes)
    if values["as_json"]:
        output.emit_json(document)
    stops_early = settings.last != "inference"
    return 0 if all(each.runs or (stops_early and each.remaining is None) for each in fixes) else 1
