"""What came from elsewhere may run only known tools with plain flags, unless the user passes --trust."""

import re
import shlex

from triage.own_files import MARK, seal_of
from triage.pipeline import Case
from triage.reports.manifest import MANIFEST
from triage.reports.results import RESULT_FILE, Result
from triage.stages import TOOL_STAGES
from triage.toolchains import ToolchainSpec
from triage.toolchains.toolchain import CURRENT, names_release

# A flag can load code or write files, so only those that plainly name neither pass unasked.
_PLAIN_FLAG = re.compile(r"--?[\w-]+(=[\w,+=:(){}#<>\[\]\" -]*(\.\w[\w,+=:(){}#<>\[\]\" -]*)*)?")
_RISKY_FLAG = re.compile(
    r"plugin|link|path|file|lib|tool|ptxas|dump|-dir|load|import|export|substitute|preprocess-executables|reproducer"
    r"|output|module=|parameter|spec|capture|replay|trace|^-+o(=|$)"
)
_OWN_PACKAGES = "packages of its own choosing"


def was_made_here(result: Result) -> bool:
    """True for a folder that triage wrote on this file system, also once it is renamed. False for any copy."""
    if (result.dir / MANIFEST).exists():
        return False
    if result.seal is not None:
        return (result.dir / MARK).exists() and result.seal == seal_of(result.dir)
    # triage 0.1.0 sealed nothing. Its commands name the folder, and unpacking a file gives it two different times.
    status, here = (result.dir / RESULT_FILE).stat(), f"(cd {shlex.quote(str(result.dir))} && "
    commands = [command for record in result.run.stages.values() for command in record.commands]
    return abs(status.st_ctime - status.st_mtime) < 2 and any(command.startswith(here) for command in commands)


def _is_plain(flag: str) -> bool:
    name, equals, _ = flag.partition("=")
    return bool(_PLAIN_FLAG.fullmatch(flag)) and not _RISKY_FLAG.search(name + equals)


def _is_release(source: str | None) -> bool:
    return source is None or source == CURRENT or names_release(source)


def risk_of_case(case: Case) -> str | None:
    """What a case would run that needs the user's trust."""
    options = case.options
    if case.format == "pytorch" or case.model.torch or (case.test and case.test.script):
        return "a script"
    flags = [*options.import_flags, *options.compile_flags, *options.run_flags, *(options.reference_flags or ())]
    if case.test and case.test.command:
        tool, *words = case.test.command
        if tool not in TOOL_STAGES and tool != "mlir-opt":
            return f"the command {tool}"
        for before, word in zip(["", *words], words, strict=False):
            is_output = before == "-o" and re.fullmatch(r"[\w-]+\.\w+|/dev/null", word)
            if not is_output and (word not in ("{}", "-o") or before == "-o"):
                flags.append(word)
    flags += [f"--input={data.text}" for data in case.inputs + case.expected if "@" in data.text]
    if flag := next((flag for flag in flags if not _is_plain(flag)), None):
        return f"the flag {flag}"
    return None if _is_release(options.reference_iree) else _OWN_PACKAGES


def risk_of_toolchain(spec: ToolchainSpec) -> str | None:
    released = all(map(_is_release, (spec.iree, spec.torch_mlir, spec.torch)))
    return None if released and not spec.requirements and not spec.find_links else _OWN_PACKAGES
