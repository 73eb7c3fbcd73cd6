"""Models by name: ours, and those in the files that TRIAGE_MODELS names."""

import os
from pathlib import Path
from typing import Any

from triage.errors import BadInput, did_you_mean
from triage.files import read_toml
from triage.models.model import Model, TorchSource

_KEYS = {
    "hub": str,
    "script": str,
    "loader": str,
    "config": dict,
    "gptq": dict,
    "random_layers": int,
    "always_random": bool,
}


def _entry(file: Path, name: str, entry: Any) -> Model:
    if not isinstance(entry, dict) or ("hub" in entry) == ("script" in entry):
        raise BadInput(f"{file}: [{name}] needs either hub or script. A name with a dot must be in quotes.")
    for key, value in entry.items():
        if key not in _KEYS:
            raise BadInput(f"{file}: [{name}] has an unknown key {key}.{did_you_mean(key, _KEYS)}")
        if not isinstance(value, _KEYS[key]):
            raise BadInput(f"{file}: in [{name}], {key} must be a {_KEYS[key].__name__}.")
    rest = {key: value for key, value in entry.items() if key not in ("hub", "script")}
    if "hub" in entry:
        folder = file.parent / entry["hub"]
        source = str(folder.resolve()) if (folder / "config.json").exists() else entry["hub"]
        return Model(name, "pytorch", torch=TorchSource("hub", source, **rest))
    script = (file.parent / entry["script"]).resolve()
    return Model(name, "pytorch", script, TorchSource("script", str(script), str(script.parent), **rest))


def catalogue() -> dict[str, Model]:
    """A user's entry replaces ours of the same name."""
    named = [Path(name) for name in os.environ.get("TRIAGE_MODELS", "").split(os.pathsep) if name]
    files = [Path(__file__).with_name("catalogue.toml"), *named]
    return {name: _entry(file, name, entry) for file in files for name, entry in read_toml(file).items()}
