"""What came from elsewhere may run only known tools with safe flags, unless the user passes --trust."""

import re
from collections.abc import Mapping, Sequence

from triage.case import Case, Options
from triage.programs.mlir.files import outside_file
from triage.stages import TOOL_STAGES
from triage.toolchains import ToolchainSpec
from triage.toolchains.safe_flags import first_unsafe
from triage.toolchains.toolchain import CURRENT, names_release
from triage.trials import mlir_as_given

_OWN_PACKAGES = "packages of its own choosing"


def _is_release(source: str | None) -> bool:
    return source is None or source == CURRENT or names_release(source)


def _risk_of_flags(options: Options, more: Mapping[str, Sequence[str]]) -> str | None:
    flags = {
        "onnx-import": options.import_flags,
        "iree-compile": (*options.compile_flags, *(options.reference_flags or ())),
        "inference": options.run_flags,
    }
    unsafe = (first_unsafe([*each, *more.get(stage, ())], stage) for stage, each in flags.items())
    return next((f"the flag {flag}" for flag in unsafe if flag), None)


def risk_of_options(options: Options) -> str | None:
    """What a recipe's options would run that needs the user's trust."""
    return _risk_of_flags(options, {})


def risk_of_case(case: Case) -> str | None:
    """What a case would run that needs the user's trust."""
    options = case.options
    if case.is_pytorch or case.model.torch or (case.test and case.test.script):
        return "a script"
    if options.module:
        return "a built module"
    data = [f"--input={data.text}" for data in case.inputs + case.expected]
    flags = {"onnx-import": [], "iree-compile": [], "inference": data}
    if case.test and case.test.command:
        tool, *words = case.test.command
        if tool not in TOOL_STAGES and tool != "mlir-opt":
            return f"the command {tool}"
        for before, word in zip(["", *words], words, strict=False):
            is_output = before == "-o" and re.fullmatch(r"[\w-]+\.\w+|/dev/null", word)
            if not is_output and (word not in ("{}", "-o") or before == "-o"):
                flags.get(TOOL_STAGES.get(tool, ""), flags["iree-compile"]).append(word)
    if risk := _risk_of_flags(options, flags):
        return risk
    is_mlir = case.is_mlir and case.path.is_file()
    if is_mlir and (file := outside_file(case.path, locations_too=case.path.stat().st_size > mlir_as_given.UP_TO)):
        return f"a program that names the file {file[:200]!r}"
    return None if _is_release(options.reference_iree) else _OWN_PACKAGES


def risk_of_toolchain(spec: ToolchainSpec) -> str | None:
    released = all(map(_is_release, (spec.iree, spec.torch_mlir, spec.torch)))
    return None if released and not spec.requirements and not spec.find_links else _OWN_PACKAGES
