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
from triage.stages import TOOL_STAGES
from triage.toolchains import ToolchainSpec
from triage.toolchains.index import is_version

MANIFEST = "manifest.json"
_MOST_FILES, _MOST_BYTES = 1000, 1 << 30
# A flag can load code or write files, so only those that plainly name neither pass unasked.
_PLAIN_FLAG = re.compile(r"--?[\w-]+(=[\w,+=:(){}#<>\[\]\" -]*(\.\w[\w,+=:(){}#<>\[\]\" -]*)*)?")
_RISKY_FLAG = re.compile(
    r"plugin|link|path|file|lib|tool|ptxas|dump|-dir|load|import|export|substitute|preprocess-executables|reproducer"
    r"|output|module=|parameter|spec|capture|replay|trace|^-+o(=|$)"
)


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


def _needs_trust(manifest: Manifest, case: Case) -> str | None:
    if case.format == "pytorch" or case.model.torch or (case.test and case.test.script):
        return "a script"
    flags = [*case.options.compile_flags, *case.options.run_flags, *(case.options.reference_flags or ())]
    if case.test and case.test.command:
        tool, *words = case.test.command
        if tool not in TOOL_STAGES and tool != "mlir-opt":
            return f"the command {tool}"
        flags += [
            w
            for before, w in zip(["", *words], words, strict=False)
            if w not in ("{}", "-o") and not (before == "-o" and re.fullmatch(r"[\w-]+\.\w+|/dev/null", w))
        ]
    risky = (
        f for f in flags if not _PLAIN_FLAG.fullmatch(f) or _RISKY_FLAG.search(f.partition("=")[0] + "=" * ("=" in f))
    )
    if flag := next(risky, None):
        return f"the flag {flag}"
    spec = manifest.toolchain
    sources = (spec.iree, spec.torch_mlir, spec.torch, case.options.reference_iree)
    if spec.requirements or spec.find_links or not all(source is None or is_version(source) for source in sources):
        return "packages of its own choosing"
    return None


def read_manifest(folder: Path, origin: Path, trust: bool) -> tuple[Manifest, Case]:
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
    if not trust and (what := _needs_trust(manifest, case)):
        raise BadInput(f"{origin} would run {what}. Read the bundle, then pass --trust.")
    if case.test and case.test.script:
        case.test.script.chmod(0o755)
    torch = case.model.torch and replace(case.model.torch, source=str(case.path), cwd=str(folder))
    return manifest, replace(case, model=replace(case.model, name=safe_name(manifest.name), torch=torch))
