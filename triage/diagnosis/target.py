"""Is it the target? Run a case that fails away from the host on the host, and find what decides the difference."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from triage.case import Case
from triage.diagnosis.inquiry import Inquiry, OnTheTarget
from triage.narrowing import Boundary, narrow
from triage.system.files import scratch_folder
from triage.toolchains import cpus, targets
from triage.toolchains.flags import flag_values
from triage.trials.module_runner import Runner
from triage.trials.places import on_the_host
from triage.verdicts import Outcome

Ask = Callable[[Case], Outcome]

_FLOATS = {"riscv": ("+f", "+f,+d", "+m,+f,+d", "+f,+zfh"), "arm": ("+vfp4", "+fp-armv8"), "aarch64": ("+fullfp16",)}
"""By architecture: the features without which floats are computed by calls to a library."""
_STATIC = ("--iree-llvmcpu-link-embedded=false", "--iree-llvmcpu-link-static")


def is_away_from_the_host(inquiry: Inquiry) -> bool:
    failure, flags = inquiry.failure, inquiry.run.compile_flags
    if failure.stage not in ("iree-compile", "inference") or failure.is_about_time or failure.is_too_big:
        return False
    if any(flag.startswith("--compile-") for flag in flags) or inquiry.found.phase == "input":
        return False
    is_elsewhere = inquiry.run.ran_on not in (None, "local") or inquiry.case.options.runtime
    return bool(is_elsewhere) or not targets.is_for_any_cpu_here(flags)


def _with_only(case: Case, triple: str, features: list[str]) -> Case:
    """Compile a case for a generic CPU of the same architecture, with these features."""
    others = (flag for flag in case.options.compile_flags if flag.partition("=")[0] not in (cpus.CPU, cpus.FEATURES))
    chosen = [f"{cpus.CPU}={cpus.GENERIC}", *[f"{cpus.FEATURES}={','.join(features)}"] * bool(features)]
    return case.with_options(target=triple, compile_flags=(*others, *chosen))


def _for_a_link_error(inquiry: Inquiry, case: Case, triple: str, features: list[str], ask: Ask) -> OnTheTarget:
    symbol, architecture = inquiry.failure.details.get("symbol", "a routine"), cpus.architecture_of(triple)
    text, decided_by = f"Only on this target: IREE's own library lacks {symbol} for {architecture}.", None
    for more in _FLOATS.get(re.sub(r"^riscv\d+", "riscv", architecture), ()):
        if ask(_with_only(case, triple, [*features, more])) is Outcome.PASSES:
            text = f"Only on this target, which lacks the instructions for these floats and so calls {symbol}."
            text, decided_by = f"{text} It compiles with the feature {more}, if your CPU has that.", more
            break
    with scratch_folder() as folder:
        static = (*_STATIC, f"--iree-llvmcpu-static-library-output-path={folder / 'module.o'}")
        if ask(case.with_options(compile_flags=(*case.options.compile_flags, *static))) is Outcome.PASSES:
            text += f" It compiles with static linking (`{' '.join(_STATIC)}`), which leaves {symbol} to your linker."
            decided_by = decided_by or _STATIC[1]
    return OnTheTarget(True, text, decided_by)


def _for_a_cpu(inquiry: Inquiry, case: Case, ask: Ask) -> OnTheTarget:
    flags, iree = inquiry.smallest.run.compile_flags, inquiry.toolchain.iree
    architecture = cpus.architecture_in(flags) or cpus.this_architecture()
    triple = next(reversed(flag_values(flags, cpus.TRIPLE)), cpus.triple_of(architecture))
    features = [f"+{name}" for name in targets.features_of(iree, flags)]
    if inquiry.failure.kind == "link-error":
        return _for_a_link_error(inquiry, case, triple, features, ask)

    def with_the_first(count: int) -> Outcome:
        return ask(_with_only(case, triple, features[:count]))

    if (plain := with_the_first(0)) is Outcome.SAME and architecture == cpus.this_architecture():
        return OnTheTarget(True, "Only on that machine or runtime: the same module is right on the host.")
    if plain is Outcome.SAME:
        return OnTheTarget(True, f"Only on this target: a generic {architecture} CPU fails too.", architecture)
    if plain is Outcome.PASSES and with_the_first(len(features)) is Outcome.SAME:
        found = narrow(Boundary(0, len(features)), with_the_first)
        feature = ",".join(features[found.passing : found.failing])
        return OnTheTarget(True, f"Only on this target: it fails from the CPU's feature {feature} on.", feature)
    if plain is Outcome.PASSES and (named := flag_values(flags, cpus.CPU)):
        flag = f"{cpus.CPU}={named[-1]}"
        return OnTheTarget(True, f"Only on this target: it needs `{flag}`, and passes with its features alone.", flag)
    return OnTheTarget(True, "Only on this target: the same case passes on the host.")


def device_of(trial: Inquiry) -> str:
    """Name the GPU that a trial's module runs on, and its driver, as far as the runtime tells."""
    device = (flag_values(trial.case.options.run_flags, "--device") or targets.devices_for(trial.run.compile_flags))[0]
    driver, _, path = device.partition("://")
    listed = re.findall(r"(?m)^# --device=(\S+)\n# +(.+)", Runner(trial).says(f"--dump_devices={driver}"))
    named = (name for number, (uri, name) in enumerate(listed) if uri == device or (path or "0") == str(number))
    return next(named, f"a {driver} device")


def compare_with_the_host(inquiry: Inquiry) -> Iterator[Inquiry]:
    small, examiner = inquiry.smallest, inquiry.examining()
    case, backend = small.case, targets.backend_in(small.run.compile_flags)
    if not inquiry.repro and (program := small.run.onnx or small.run.mlir):
        case = case.on_file(program, small.run.inputs, small.run.expected)

    def ask(case: Case) -> Outcome:
        return examiner.ask(case, inquiry.toolchain).outcome

    at_home = examiner.ask(on_the_host(case), inquiry.toolchain)
    if at_home.same:
        yield inquiry.finding(target=OnTheTarget(False, "Everywhere: the same case fails alike on the host's CPU."))
    elif at_home.passes and backend == "llvm-cpu":
        yield inquiry.finding(target=OnTheTarget(True, "Only on this target: the same case passes on the host."))
        yield inquiry.finding(target=_for_a_cpu(inquiry, case, ask))
    elif at_home.passes:
        found = OnTheTarget(
            True, f"Only on this target: it fails with {backend}, and passes on the host's CPU.", backend
        )
        if inquiry.failure.stage == "inference":
            driver = device_of(inquiry)
            found = replace(
                found, text=f"{found.text} It ran on {driver}, whose driver may be at fault.", driver=driver
            )
            inquiry = inquiry.blaming("iree", "it is right on the CPU, but the driver may be at fault", verified=False)
        yield inquiry.finding(target=found)
