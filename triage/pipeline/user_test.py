"""The user's own command or script, in place of the stages."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from triage.errors import BadInput
from triage.failures import Failure, classify_file
from triage.pipeline.case import Case, UserTest
from triage.pipeline.execute import execute, limits_of
from triage.pipeline.records import StageRecord
from triage.pipeline.stages import Job
from triage.processes import Command, run
from triage.programs.data import Data
from triage.stages import TOOL_STAGES
from triage.toolchains import Toolchain, flags

PLACEHOLDER = "{}"
SKIP_STATUS = 125
_WORD = re.compile(r"""[^\s=@<>|;&'"()]+""")
_OUTPUT = re.compile(r"""(?:(?:^|\s)-o[ =]+|>\s*|--output=@)['"]?([^\s'";|&]+)""")
_RUN_FLAG = re.compile(r"--(module|function|input|expected_output|output)=(.*)", re.DOTALL)


def _portable(command: Sequence[str], program: Path) -> tuple[str, ...]:
    """The command as it can run in any folder, on any program, writing nothing of the user's."""
    outputs = {
        name for name in _OUTPUT.findall(" ".join(command)) if not name.startswith(("/dev/", "&")) and name != "-"
    }

    def word(text: str) -> str:
        if text in outputs:
            return os.path.basename(text)
        if not os.path.isfile(text):
            return text
        return PLACEHOLDER if os.path.samefile(text, program) else os.path.abspath(text)

    def argument(text: str) -> str:
        return word(text) if os.path.isfile(text) else _WORD.sub(lambda found: word(found[0]), text)

    tool = os.path.abspath(command[0]) if os.sep in command[0] else command[0]
    args = list(map(argument, command[1:]))
    return (tool, *args) if any(PLACEHOLDER in arg for arg in args) else (tool, *args, PLACEHOLDER)


def with_command(case: Case, command: Sequence[str], match: str | None, script: Path | None) -> Case:
    """The case under the user's own test. IREE's two main tools become options of the ordinary stages."""
    if match is not None:
        try:
            re.compile(match)
        except re.error as error:
            raise BadInput(f"--match is not a regular expression: {error}.") from None
    if script is not None:
        if command or match:
            raise BadInput("--test decides alone. Leave out --match and the command.")
        if not os.access(script, os.X_OK) or not script.is_file():
            raise BadInput(f"{script} is not an executable file. Run: chmod +x {script}")
        return replace(case, test=UserTest(script=script.absolute()))
    test = UserTest(match=match) if match else None
    if not command:
        return replace(case, test=test or case.test)
    tool, *args = _portable(command, case.path)
    if tool == "iree-run-module":
        return replace(_running(case, command[1:]), test=test)
    if tool == "iree-compile" and args.count(PLACEHOLDER) == 1 and case.format == "mlir":
        pairs = zip(["", *args], args, strict=False)
        own = [a for before, a in pairs if a != PLACEHOLDER and "-o" not in (before, a.partition("=")[0])]
        if all(flag.startswith("-") for flag in own):
            backend, rest = flags.split_backend(own)
            return replace(case.with_options(backend=backend, compile_flags=rest), test=test)
    return replace(case, test=UserTest((tool, *args), match))


def _running(case: Case, args: Sequence[str]) -> Case:
    parts = [(found[1], found[2]) for arg in args if (found := _RUN_FLAG.fullmatch(arg))]
    function = next((value for name, value in parts if name == "function"), case.options.function)
    case = case.with_options(function=function, run_flags=tuple(a for a in args if not _RUN_FLAG.fullmatch(a)))
    inputs, expected = (tuple(Data.parse(v) for n, v in parts if n == name) for name in ("input", "expected_output"))
    return replace(case, inputs=inputs, expected=expected)


def stage_of(test: UserTest) -> str:
    return TOOL_STAGES.get(os.path.basename(test.command[0]) if test.command else "", "iree-compile")


def named_tool_dirs(toolchain: Toolchain) -> list[Path]:
    """The folders of the tools that the user chose with an option. They come before PATH."""
    named = [toolchain.tools(project) for project in ("torch-mlir", "iree") if toolchain.spec.source(project)]
    return [folder for tools in named for folder in tools.public_dirs]


def resolve(tool: str, toolchain: Toolchain) -> tuple[str, dict[str, str]]:
    """A tool's executable, and the environment in which it finds the toolchain's other tools."""
    named = [str(folder) for folder in named_tool_dirs(toolchain)]
    path = os.pathsep.join([*named, os.environ.get("PATH", ""), *map(str, Toolchain().iree.public_dirs)])
    chosen = (
        shutil.which(os.path.basename(tool), path=os.pathsep.join(named))
        if os.path.basename(tool) in TOOL_STAGES
        else None
    )
    return chosen or shutil.which(tool, path=path) or tool, {"PATH": path}


def run_user_test(job: Job) -> tuple[str, StageRecord]:
    """The stage that the test stands for, and what happened."""
    test, folder = job.case.test, job.run.folder
    assert test
    stage, limits = stage_of(test), limits_of(job.case.options)
    log = job.run.log(stage)
    # Scripts for other reducers expect the file in their folder. A copy, so that no tool can change the input.
    program = folder / job.case.path.name
    if program != job.case.path:
        for file in (job.case.path, *job.case.path.parent.glob(f"{job.case.path.name}.data")):
            shutil.copyfile(file, folder / file.name)
    tool, *args = test.command or (str(test.script), PLACEHOLDER)
    executable, env = resolve(tool, job.toolchain)
    spelt = str(program) if test.script else program.name
    command = Command((executable, *(arg.replace(PLACEHOLDER, spelt) for arg in args)), folder, env)
    if test.script:
        ended = run(command, log, limits)
        failures = _script_failures(stage, log, test.script) if ended.ok else ()
        notes = ("The test script cannot tell.",) if ended.code == SKIP_STATUS or ended.limit else ()
    else:
        ended, failures = execute(stage, os.path.basename(tool), command, log, limits, job.shortcuts)
        notes = ()
        if not failures and test.match and (found := re.search(test.match, log.read_text("utf-8", "replace"))):
            failures = (Failure(stage, "unknown", None, f"unknown: matches {test.match}", found[0][:1000]),)
    pasteable = (replace(command, env={}).pasteable(),)
    return stage, StageRecord(
        "failed" if failures else "passed", command.argv, pasteable, ended.seconds, failures, notes
    )


def _script_failures(stage: str, log: Path, script: Path) -> tuple[Failure, ...]:
    shown = classify_file(log, stage)[:1]
    return tuple(shown) or (Failure(stage, "unknown", None, "unknown: the test script", f"{script.name} exits with 0"),)
