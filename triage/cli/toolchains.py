from typing import Any

import click

from triage.cli import options

_PROJECTS = ("iree", "torch-mlir", "torch")


def _named(words: tuple[str, ...], values: dict[str, Any]) -> list[tuple[str, str | None]]:
    """Read projects with versions from `iree 3.1.0`, `iree==3.1.0`, a bare IREE version, or `--iree 3.1.0`."""
    named: list[tuple[str, str | None]] = [
        (p, values[p.replace("-", "_")]) for p in _PROJECTS if values[p.replace("-", "_")]
    ]
    project = None
    for word in (part for text in words for part in text.split("==")):
        if word in _PROJECTS:
            named.append((project := word, None))
        else:
            named = [entry for entry in named if entry != (project, None)] + [(project or "iree", word)]
    return named


@click.group()
def toolchains() -> None:
    """Manage the cache of released tools. It is TRIAGE_CACHE_DIR, else the platform's cache folder."""


@toolchains.command("list")
@options.json_option
def list_(as_json: bool) -> int:
    """List what is installed, with sizes."""
    from triage.cli import output
    from triage.system.files import cache_dir, human_size
    from triage.toolchains import cache

    entries = sorted(cache.installed(), key=lambda entry: (entry.project, entry.version))
    if as_json:
        output.emit_json(
            {
                "toolchains": [vars(entry) | {"folder": str(entry.folder)} for entry in entries],
                "limit": cache.size_limit(),
            }
        )
        return 0
    if entries:
        output.table(
            ["project", "version", "size", "requirements"],
            ([e.project, e.version, human_size(e.bytes), " ".join(e.requirements)] for e in entries),
        )
    used = human_size(sum(entry.bytes for entry in entries))
    output.say(f"{used} of at most {human_size(cache.size_limit())} in {cache_dir()}")
    return 0


@toolchains.command()
@click.argument("words", nargs=-1, metavar="[PROJECT VERSION]...")
@options.toolchain_options
@options.json_option
def install(words: tuple[str, ...], **values: Any) -> int:
    """Install releases ahead of their use: `triage toolchains install iree 3.1.0`."""
    from triage.cli import output
    from triage.cli.display import progress_shown
    from triage.system.files import folder_size, human_size
    from triage.toolchains import Toolchain

    if not (named := _named(words, values) or ([("iree", None)] if values["as_of"] else [])):
        raise click.UsageError("Name a project and a version, such as: iree 3.1.0")
    with progress_shown():
        found = [
            Toolchain(options.toolchain_of(values).using(project, version or "latest")).tools(project)
            for project, version in named
        ]
    rows = [
        {
            "project": t.project,
            "version": t.version,
            "commit": t.commit,
            "folder": str(t.root),
            "bytes": folder_size(t.root),
        }
        for t in found
    ]
    if values["as_json"]:
        output.emit_json({"toolchains": rows})
    for tools in [] if values["as_json"] else found:
        output.say(f"{tools.project} {tools.version}: {human_size(folder_size(tools.root))} in {tools.root}")
    return 0


@toolchains.command()
@click.argument("words", nargs=-1, metavar="[PROJECT [VERSION]]...")
@click.option("--iree", metavar="VERSION")
@click.option("--torch-mlir", metavar="VERSION")
@click.option("--torch", metavar="VERSION")
@click.option("--all", "everything", is_flag=True, help="Remove every toolchain.")
@options.json_option
def remove(words: tuple[str, ...], everything: bool, **values: Any) -> int:
    """Remove one version, or all of a project."""
    from triage.cli import output
    from triage.system.errors import NoAnswer
    from triage.system.files import human_size
    from triage.toolchains import cache

    if not (named := _named(words, values)) and not everything:
        raise click.UsageError("Name a project and a version, or give --all.")
    chosen = [
        e for e in cache.installed() if everything or (e.project, e.version) in named or (e.project, None) in named
    ]
    if not chosen and not everything:
        raise NoAnswer("That toolchain is not installed. `triage toolchains list` shows what is.")
    removed = [entry for entry in chosen if cache.remove(entry)]
    if values["as_json"]:
        output.emit_json({"removed": [{"project": e.project, "version": e.version, "bytes": e.bytes} for e in removed]})
    for entry in [] if values["as_json"] else chosen:
        output.say(
            f"{entry.project} {entry.version}: "
            + (f"removed {human_size(entry.bytes)}" if entry in removed else "in use by a run, so it stays")
        )
    return 0 if removed == chosen else 1
