"""The flags of a case, as something to reduce and to vary."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from triage.case import Case
from triage.reducers.engine import Pass
from triage.reducers.reasons.contrast import Variation
from triage.toolchains.targets import capable_targets, describes_the_target
from triage.trials import parameters

# Without these the command would not be the same job with fewer options, but another job.
_ESSENTIAL = (
    *("-o", "-c", "-m", "--iree-hal-target-", "--iree-hal-local-target-device-backends", "--device"),
    *("--compile-mode", "--compile-from", "--pass-pipeline", "-pass-pipeline"),
    *("--expected_", "--equality_mode"),
)


def _is_optional(flag: str, following: str) -> bool:
    takes_next = following and not following.startswith("-") and following != "{}" and "=" not in flag
    essential = flag in _ESSENTIAL or any(flag.startswith(name) for name in _ESSENTIAL if len(name) > 2)
    return flag.startswith("-") and "{}" not in flag and not essential and not takes_next


def optional_flags(case: Case) -> list[str]:
    if case.test and case.test.command:
        words = case.test.command[1:]
    else:
        # Without its archives, a program runs on splats.
        archives = (parameters.FLAG,) if case.options.parameters else ()
        words = case.options.compile_flags + case.options.run_flags + archives
    return [flag for flag, following in zip(words, [*words[1:], ""], strict=False) if _is_optional(flag, following)]


def without(case: Case, flags: Sequence[str]) -> Case:
    def rest(words: Sequence[str]) -> tuple[str, ...]:
        return tuple(word for word in words if word not in flags)

    if case.test and case.test.command:
        return replace(case, test=replace(case.test, command=rest(case.test.command)))
    case = case.with_options(parameters=()) if parameters.FLAG in flags else case
    return case.with_options(compile_flags=rest(case.options.compile_flags), run_flags=rest(case.options.run_flags))


def _with_flag(case: Case, flag: str) -> Case:
    return case.with_options(compile_flags=(*case.options.compile_flags, flag))


def changes_of(case: Case) -> Iterator[Variation[Any]]:
    """Yield the case without each of the user's flags, and with a GPU named in place of the default target."""
    # The flags of an `opt` are its passes. Without one of them it does another job, as it does without these.
    for flag in () if case.has_own_command else optional_flags(case):
        if flag.startswith(("--compile-to", parameters.FLAG)) or describes_the_target(flag):
            continue
        edit = partial(without, flags=[flag])
        yield Variation("flag", flag, f"with `{flag}`", f"without `{flag}`", edit_flags=edit, simplifies=False)
    options = case.options
    for flag in () if case.has_own_command else capable_targets(options.backend, options.compile_flags, options.target):
        edit, target = partial(_with_flag, flag=flag), flag.partition("=")[2]
        yield Variation("target", target, "on the default target", f"with `{flag}`", edit_flags=edit, simplifies=False)


DROP_FLAGS: Pass[Case] = Pass("drop flags", optional_flags, without)
