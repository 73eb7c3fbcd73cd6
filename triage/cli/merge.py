from pathlib import Path

import click

from triage.cli import options


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.FOLDER, metavar="DIR...")
@click.option("--baseline", type=options.FOLDER, help="An earlier output folder to compare with.")
@click.option("--expected-failures", type=options.FILE, help="A list of models that are known to fail.")
@click.option(
    "--fail-on",
    type=click.Choice(["none", "missing", "new", "any"]),
    default="missing",
    show_default=True,
    help="What gives exit status 1: a missing shard, also a new failure, or also any failure.",
)
@options.out_option
@options.json_option
def merge(
    folders: tuple[Path, ...],
    baseline: Path | None,
    expected_failures: Path | None,
    fail_on: str,
    out: Path,
    as_json: bool,
) -> int:
    """Merge output folders, such as those of shards, into one report."""
    if fail_on == "new" and not baseline:
        raise click.UsageError("--fail-on new needs --baseline.")
    from triage import api
    from triage.cli import output, summaries

    suite = api.merge(*folders, out=out, baseline=baseline, expected_failures=expected_failures)
    if as_json:
        output.emit_json(suite.to_json())
    else:
        summaries.show_suite(suite)
    has_failures = fail_on in ("new", "any") and not suite.passed(only_new=fail_on == "new")
    return int(has_failures or (fail_on != "none" and bool(suite.missing_shards)))
