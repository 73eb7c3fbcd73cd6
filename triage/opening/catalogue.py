"""Models by name: ours, and those in the files that TRIAGE_MODELS names."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from triage.programs.model import Model, TorchSource
from triage.programs.torch_scripts import export_in
from triage.system.documents import from_toml
from triage.system.errors import BadInput
from triage.system.files import read_toml


@dataclass(frozen=True)
class _CatalogueEntry:
    hub: str = ""
    script: str = ""
    loader: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    gptq: dict[str, Any] = field(default_factory=dict)
    random_layers: int = 0
    always_random: bool = False
    untried: bool = False


def _entry(file: Path, name: str, table: Any) -> Model:
    if not isinstance(table, dict) or ("hub" in table) == ("script" in table):
        raise BadInput(f"{file}: [{name}] needs either hub or script. A name with a dot must be in quotes.")
    entry = from_toml(table, _CatalogueEntry, f"{file}: [{name}]")
    rest = {key: value for key, value in table.items() if key not in ("hub", "script", "untried")}
    if entry.hub:
        folder = file.parent / entry.hub
        source = str(folder.resolve()) if (folder / "config.json").exists() else entry.hub
        return Model(name, "pytorch", torch=TorchSource("hub", source, **rest))
    script = (file.parent / entry.script).resolve()
    return Model(
        name,
        "pytorch",
        script,
        TorchSource("script", str(script), str(script.parent), route=export_in(script).route, **rest),
    )


def _tables() -> dict[str, tuple[Path, Any]]:
    """A user's entry replaces ours of the same name."""
    named = [Path(name) for name in os.environ.get("TRIAGE_MODELS", "").split(os.pathsep) if name]
    files = [Path(__file__).with_name("catalogue.toml"), *named]
    return {name: (file, table) for file in files for name, table in read_toml(file).items()}


def catalogue() -> dict[str, Model]:
    return {name: _entry(file, name, table) for name, (file, table) in _tables().items()}


def untried() -> set[str]:
    """The entries that nobody has seen load and export."""
    return {name for name, (_, table) in _tables().items() if table.get("untried")}
