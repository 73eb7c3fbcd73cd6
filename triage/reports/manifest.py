"""A bundle's manifest, and opening a bundle that a stranger made."""

import os
import re
import stat
import zipfile
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage.documents import Malformed, from_json, require_known_format
from triage.errors import BadInput
from triage.failures import Failure
from triage.files import read_json, safe_name
from triage.pipeline import Case
from triage.toolchains import ToolchainSpec

MANIFEST = "manifest.json"
_MOST_FILES, _MOST_BYTES = 1000, 1 << 30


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


def unpack(bundle: Path, folder: Path) -> None:
    """Unpack plain files only, and only inside the folder."""
    try:
        with zipfile.ZipFile(bundle) as archive:
            members = [member for member in archive.infolist() if not member.is_dir()]
            if len(members) > _MOST_FILES or sum(member.file_size for member in members) > _MOST_BYTES:
                raise BadInput(f"{bundle} is too large to be a bundle.")
            for member in members:
                parts = re.split(r"[/\\]", member.filename)
                if ".." in parts or not parts[0] or ":" in parts[0] or stat.S_ISLNK(member.external_attr >> 16):
                    raise BadInput(f"{bundle} holds {member.filename!r}, which could lead outside its folder.")
            for member in members:
                archive.extract(member, folder)
    except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError, EOFError) as error:
        raise BadInput(f"{bundle} is not a readable zip: {error}.") from None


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
        if not file.resolve().is_relative_to(folder.resolve()) or not file.is_file():
            raise BadInput(f"{origin} refers to {os.path.basename(file)!r}, which is not inside it.")
    if any("@" in data.text for data in case.inputs + case.expected):
        raise BadInput(f"{origin} refers to data that is not inside it.")
    torch = case.model.torch and replace(case.model.torch, source=str(case.path), cwd=str(folder))
    return manifest, replace(case, model=replace(case.model, name=safe_name(manifest.name), torch=torch))
