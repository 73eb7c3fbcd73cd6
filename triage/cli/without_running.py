"""The commands that run no model: `classify`, `merge` and `models`."""

from pathlib import Path

import click

from triage.cli import options


@click.command()
@click.argument(
    "sources", nargs=-1, required=True, metavar="LOG|DIR|-", type=click.Path(allow_dash=True, readable=False)
)
@click.option(
    "--rules", multiple=True, type=options.FILE, help="A TOML file of rules that come before the built-in ones."
)
@options.json_option
def classify(sources: tuple[str, ...], rules: tuple[Path, ...], as_json: bool) -> int:
    """Say what failed, from text alone. Runs nothing.

    Takes logs, standard input, the zip of a GitHub Actions run's logs, or a results folder of triage, e2eshark or
    alt_e2eshark.
    """
    from triage.cli.output import emit_json, fact, say, show_error, show_owner
    from triage.failures.sources import classify_sources

    found = list(classify_sources(sources, rules))
    if as_json:
        emit_json({"failures": [failure.to_json() | {"source": source} for source, failure in found]})
    elif not found:
        say("No failure found.")
    for source, failure in [] if as_json else found:
        show_error(failure, f"{source}: " if sources != (source,) else "")
        show_owner(failure)
        fact("reason", failure.reason.text.replace("`", "") if failure.reason else None)
        fact("also fail", ", ".join(op for op in failure.blockers if op != failure.op))
        fact("signature", failure.signature)
        fact("stack", *(failure.frames[:4] if failure.is_crash else ()))
        fact("versions", ", ".join(f"{name} {version}" for name, version in failure.versions.items()))
        fact("command", failure.command)
        fact("try", failure.advice or "`triage run` on the input finds the pass, the owner and a repro.")
    return 0 if found else 1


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


@click.command()
@options.json_option
def models(as_json: bool) -> int:
    """List the catalogue. TRIAGE_MODELS names TOML files with more entries."""
    from triage.cli import output
    from triage.opening.catalogue import catalogue, untried

    entries, not_tried, rows = catalogue(), untried(), []
    for name, model in sorted(entries.items(), key=lambda item: item[0].lower()):
        source = model.torch
        assert source
        origin = "built in, random weights" if source.always_random else source.source
        row = {"name": name, "source": origin, "loader": source.loader or None, "gptq": bool(source.gptq)}
        rows.append(row | {"tried": name not in not_tried})
    if as_json:
        output.emit_json({"models": rows})
    else:
        cells = ([str(row["name"]), f"{row['source']}{'' if row['tried'] else ' (untried)'}"] for row in rows)
        output.table(["name", "source"], cells)
    return 0
