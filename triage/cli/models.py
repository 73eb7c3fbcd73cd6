import click

from triage.cli import options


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
