import click

from triage.cli import options


@click.command()
@options.json_option
def models(as_json: bool) -> int:
    """List the catalogue. TRIAGE_MODELS names TOML files with more entries."""
    from triage.cli import output
    from triage.models import catalogue

    rows = []
    for name, model in sorted(catalogue().items(), key=lambda item: item[0].lower()):
        source = model.torch
        assert source
        origin = "built in, random weights" if source.always_random else source.source
        rows.append({"name": name, "source": origin, "loader": source.loader or None, "gptq": bool(source.gptq)})
    if as_json:
        output.emit_json({"models": rows})
    else:
        output.table(["name", "source"], ([str(row["name"]), str(row["source"])] for row in rows))
    return 0
