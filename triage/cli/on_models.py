"""The commands that take models through the stages: `run` and `fix`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names
from triage.cli.options import FILE, FOLDER, STAGE


@click.command()
@click.argument("models", nargs=-1, metavar="MODEL...", shell_complete=case_names)
@options.export_options
@options.case_options
@options.speed_options
@click.option("--module", type=FILE, help="Judge this built module against the model, and compile nothing.")
@options.checkout_option
@click.option("--runfrom", "first", type=STAGE, default="model-run", help="Take the earlier stages from the last run.")
@options.runupto_option
@click.option("--reduce/--no-reduce", default=True, help="Reduce a failure to a repro.")
@options.max_time_option
@options.diagnosis_time_option
@click.option("--bisect", is_flag=True, help="Go on to bisect each cause; with --baseline, each new one.")
@options.ladder_options
@options.selection_options
@options.trust_option
@click.option("--expected-failures", type=FILE, help="A list of models whose failure does not fail the run.")
@click.option("--baseline", type=FOLDER, help="An earlier output folder to compare with.")
@click.option("--fail-on", type=click.Choice(["any", "new"]), default="any", help="Which failures give exit status 1.")
@options.suite_options
@click.option("--keep-artifacts", is_flag=True, help="In a suite, keep the large files of passing models.")
def run(models: tuple[str, ...], **values: Any) -> int:
    """Run the stages; classify, diagnose, reduce and bundle a failure.

    MODEL is a catalogue name, a Hugging Face id or folder, a .py, .pt2, .onnx, .mlir or .mlirbc file, an ONNX
    test folder, or a folder or glob of these. It may also be a bug report's Markdown, or an attachment: ONNX text,
    or a .txt, .gz, .zip or .tar.gz file.
    """
    if values["fail_on"] == "new" and not values["baseline"]:
        raise click.UsageError("--fail-on new needs --baseline.")
    if list(STAGE.choices).index(values["first"]) > list(STAGE.choices).index(values["last"]):
        raise click.UsageError("--runfrom names a later stage than --runupto.")
    from triage import api
    from triage.cli import output, summaries
    from triage.cli.display import progress_shown
    from triage.cli.story import Story

    extra = api.SuiteSettings(**{field.name: values[field.name] for field in fields(api.SuiteSettings)})
    story = Story(err=values["as_json"])
    with progress_shown(story):
        suite = api.run(
            *models,
            given=options.given_of(values),
            settings=options.settings_of(values),
            selection=options.selection_of(values),
            suite=extra,
        )
    if values["as_json"]:
        output.emit_json(suite.to_json())
    elif len(suite.rows) == 1:
        story.end(suite.result(suite.rows[0].name))
        summaries.show_changes(suite)
    else:
        summaries.show_suite(suite)
    return 0 if suite.passed(only_new=values["fail_on"] == "new") else 1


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
@click.option(
    "--like",
    type=click.Path(path_type=Path, exists=True),
    metavar="FIX",
    help="Apply the recipe of this fix, with no search.",
)
@click.option("--baseline", type=FOLDER, help="Earlier fixes. One that has got worse gives exit status 1.")
@click.option("--fail-on", type=click.Choice(["any", "new"]), default="any", help="new: not what failed there too.")
@click.option("--keep-artifacts", is_flag=True, help="Keep the large files of the unchanged model.")
def fix(models: tuple[str, ...], **values: Any) -> int:
    """Change a failing model until it runs, and draft an issue for each bug on the way.

    MODEL is whatever `triage run` takes, or a result folder. Left out, it is the latest failure in the output folder.
    Your files are never changed.
    """
    if values["fail_on"] == "new" and not values["baseline"]:
        raise click.UsageError("--fail-on new needs --baseline.")
    from triage import api
    from triage.cli import output
    from triage.cli.display import progress_shown
    from triage.cli.fix_story import FixStory
    from triage.opening.cases import names_one_case

    given, settings, selection = options.given_of(values), options.settings_of(values), options.selection_of(values)
    is_suite = len(models) > 1 or selection != api.Selection() or values["scheduler"] or values["reports"]
    is_suite = is_suite or not all(map(names_one_case, models))
    if is_suite and values["like"]:
        raise click.UsageError("--like takes one model, and writes no suite's reports.")
    story, baseline = FixStory(err=values["as_json"]), values["baseline"]
    with progress_shown(story):
        if not is_suite:
            fixes = [api.fix(*models, given=given, settings=settings, like=values["like"], baseline=baseline)]
            document = fixes[0].to_json()
        else:
            fixes = api.fix_all(
                *models,
                given=given,
                settings=settings,
                selection=selection,
                scheduler=values["scheduler"],
                baseline=baseline,
            )
            document = {"fixes": [each.to_json() for each in fixes]}
    story.show_issues(fixes)
    story.show_the_gate(fixes)
    if values["as_json"]:
        output.emit_json(document)
    stops_early = settings.last != "inference"
    failing = [each for each in fixes if not (each.runs or (stops_early and each.remaining is None))]
    if values["fail_on"] == "new":
        failing = [each for each in failing if not (each.baseline and each.baseline.failed_before)]
    return 1 if failing or any(each.baseline and each.baseline.worse for each in fixes) else 0
