from pathlib import Path

import click

from triage.cli import options


@click.command()
@click.argument("folders", nargs=-1, required=True, type=options.FOLDER, metavar="DIR...")
@click.option("--baseline", type=options.FOLDER, help="An earlier output folder to compare with.")
@click.option("--expected-failures", type=options.FILE, help="A list of models that are known to fail.")
@options.out_option
@options.json_option
def merge(
    folders: tuple[Path, ...], baseline: Path | None, expected_failures: Path | None, out: Path, as_json: bool
) -> int:
    """Merge output folders, such as those of shards, into one report."""
    from triage import api
    from triage.cli import output, summaries

    suite = api.merge(*folders, out=out, baseline=baseline, expected_failures=expected_failures)
    if as_json:
        output.emit_json(suite.to_json())
    else:
        summaries.show_suite(suite)
    return 0
