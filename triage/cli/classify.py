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
