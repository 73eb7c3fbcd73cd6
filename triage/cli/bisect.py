from typing import Any

import click

from triage.cli import options
from triage.cli.completion import case_names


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
