"""Which flags are known to read, write and load nothing. A stranger's report may use only these.

A switch, a number or a choice from a list cannot name a file, and the help of this environment's tools says which
flags take those. A flag that takes any other text is safe only if it is listed here.
"""

import re
from collections.abc import Sequence
from functools import cache

from triage.toolchains.compiler import help_of
from triage.toolchains.toolchain import Toolchain

_TAKES_NAMES = re.compile(
    r"iree-hal-(target-(backends|device)|default-device|local-(host|target)-device-backends|cuda-llvm-target-\w+)"
    r"|iree-(llvm|llvmcpu|cuda|hip|rocm|vulkan|metal|gpu-test)-(target(-(triple|cpu|cpu-features|features|abi|chip|env"
    r"|platform|data-layout))?|enable-(llvm-)?ukernels|vscale-range|encoding-layout-resolver)"
    r"|iree-(input-type|consteval-jit-target-device|flow-(break|trace)-dispatch|([a-z-]+-)?opt-level)"
    r"|mlir-print-ir-(before|after)|debug-only|params-scope|disable-function-expansion-allowlist"
    # The options of passes
    r"|(backend-)?(il)?legal-ops|(en|dis)able-patterns|target(-backends|-?[dD]evices?|-registry)?|default-device"
    r"|(default|op)-pipelines?|filter|ops|entry-point|exclude|chipset|type|input-type"
)
_TAKES_PASSES = ("pass-pipeline", "iree-preprocessing-pass-pipeline")
_OF_THE_RUNTIME = re.compile(
    r"device|device_allocator|function|input|expected_output|expected_\w+_threshold|equality_mode|print_statistics"
    r"|trace_execution|output_max_element_count|batch_(size|concurrency)|time_unit|benchmark_(repetitions|min_\w+)"
    r"|task_topology_(mode|nodes|cpu_ids|(max_)?group_count|performance_level)|task_worker_\w+"
    r"|(cuda|hip)_(use_streams|allow_inline_execution|async_allocations)|vulkan_(validation_layers|robust_\w+)"
)
_OF_THE_IMPORTER = re.compile(
    r"opset-version|no-verify|(no-)?data-prop|large-model|clear-domain|num-elements-threshold|params-scope"
    r"|(no-)?externalize-params|disable-function-expansion-allowlist"
)
_OF_A_TARGET = re.compile(
    r"ordinal|cpu|(cpu_)?features|target_(triple|abi|arch)|abi|arch|data_layout|native_vector_size|ukernels"
    r"|max_stack_allocation_size|iree\.encoding\.resolver|legacy_sync|device_?[a-z0-9]?"
)
_OURS = re.compile(
    r"(iree|mlir|torch|compile|convert|tosa|stablehlo|linalg)-.*|output-format|split-input-file|verify(-[a-z]+)?"
    r"|allow-unregistered-dialect|emit-bytecode|debug(-only)?|run-reproducer"
)
"""LLVM's own flags are left out: some of its switches start other programs."""
_LEAVES_FILES = re.compile(r".*(keep-linker-artifacts|debugger-hook|dump-dispatch-graph|snapshot-op-locations)")
_NUMBERS = re.compile(r"(true|false|-?[\d.]*\d(e[+-]?\d+)?)(,-?\d+)*|", re.IGNORECASE)
_NAMES = re.compile(r"[\w,+=:;(){}#<>\[\]\". *-]*")
_LISTED = re.compile(r"^( +)--?([\w-]+)(?:\[?=<([^>]*)>)?.*\n( +=)?", re.MULTILINE)


@cache
def _listed() -> tuple[dict[str, bool], set[str]]:
    """Whether each flag or option of a pass takes free text, and the names of the passes."""
    iree, takes_text, passes = Toolchain().iree, dict[str, bool](), set[str]()
    for tool in (name for name in ("iree-compile", "iree-opt") if iree.find(name)):
        for indent, name, value, has_choices in _LISTED.findall(help_of(iree, tool)):
            is_text = value not in ("", "int", "uint", "long", "ulong", "number", "optimization level")
            takes_text[name] = takes_text.get(name, False) or (is_text and not has_choices and "size" not in value)
            passes |= {name} if len(indent) == 6 else set()
    return takes_text, passes


def _is_safe_setting(name: str, value: str) -> bool:
    takes_text = _listed()[0].get(name)
    if not _NAMES.fullmatch(value) or ".." in value or _LEAVES_FILES.match(name):
        return False
    # A flag of another release may take a number. One that is unknown and takes a word could take a file.
    return bool(_TAKES_NAMES.fullmatch(name)) or takes_text is False or (takes_text is None and _is_number(value))


def _is_number(value: str) -> bool:
    return bool(_NUMBERS.fullmatch(value))


def _has_safe_options(passes: str) -> bool:
    """Tell whether a pipeline, or one pass, has only safe options.

    A reproducer spells out every option, also the empty ones.
    """
    options = re.findall(r"""([\w-]+)\s*=(?=((?:"[^"]*"|'[^']*'|\{[^{}=]+\}|[^\s{}()=])*))""", passes)
    is_plain = _NAMES.fullmatch(passes) and not _LEAVES_FILES.match(passes)
    nested = re.findall(r"([\w-]+)\s*=[{(](?![})])", passes)
    filled = ((name, value or "x" * (name in nested)) for name, value in options)
    return bool(is_plain) and all(not value or _is_safe_setting(name, value) for name, value in filled)


def _has_safe_attributes(value: str) -> bool:
    """An attribute such as a #hal.executable.target has settings of its own, and some of those name files."""
    attributes = value[value.index("#") :] if "#" in value else ""
    return all(map(_OF_A_TARGET.fullmatch, re.findall(r'([\w.-]+)"?\s*=', attributes)))


def is_safe(flag: str, stage: str) -> bool:
    name, _, value = flag.lstrip("-").partition("=")
    if not flag.startswith("-") or not _has_safe_attributes(value):
        return False
    if stage == "inference":
        return bool(_OF_THE_RUNTIME.fullmatch(name)) and not re.search(r"@|\.npy|(^|=)[*+][^\d]", value)
    if stage == "onnx-import":
        return bool(_OF_THE_IMPORTER.fullmatch(name) and _NAMES.fullmatch(value))
    if name in _TAKES_PASSES or name in _listed()[1] or (name.startswith(("torch-", "convert-")) and "=" in value):
        return not _LEAVES_FILES.match(name) and _has_safe_options(value)
    return bool(_OURS.fullmatch(name)) and _is_safe_setting(name, value)


def first_unsafe(flags: Sequence[str], stage: str) -> str | None:
    return next((flag for flag in flags if not is_safe(flag, stage)), None)
