"""A bundle's manifest, and opening a bundle that a stranger made."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.case import Case
from triage.failures import Failure
from triage.system.documents import Malformed, from_json, require_known_format
from triage.system.errors import BadInput
from triage.system.files import is_inside, read_json, safe_name
from triage.toolchains import ToolchainSpec

MANIFEST = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    name: str
    failure: Failure
    case: Case | None
    """None if the bundle has no repro."""
    toolchain: ToolchainSpec
    versions: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    """SHA-256 by name."""


def is_manifest(path: Path) -> bool:
    """A bundle's, also a damaged one, and not another program's file of that name."""
    return path.name == MANIFEST and ("format" in read_json(path) or path.with_name("failure.log").exists())


def read_manifest(folder: Path, origin: Path) -> tuple[Manifest, Case]:
    """An unpacked bundle, with its case."""
    document = read_json(folder / MANIFEST)
    require_known_format(document, origin)
    try:
        manifest = from_json(document, Manifest, folder)
    except Malformed:
        raise BadInput(f"{origin} is not a triage bundle: it has no readable {MANIFEST}.") from None
    if (case := manifest.case) is None or case.model.path is None:
        raise BadInput(f"{origin} holds logs, but no repro.")
    for file in case.files:
        if not is_inside(file, folder) or not file.is_file():
            raise BadInput(f"{origin} refers to {os.path.basename(file)!r}, which is not inside it.")
    if any("@" in data.text for data in case.inputs + case.expected):
        raise BadInput(f"{origin} refers to data that is not inside it.")
    torch = case.model.torch and replace(case.model.torch, source=str(case.path), cwd=str(folder))
    return manifest, replace(
        case.on_its_own_data().without_its_place(),
        model=replace(case.model, name=safe_name(manifest.name), torch=torch),
    )
