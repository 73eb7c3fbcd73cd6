"""Where in the compiler a failure is: the phase, the pass, the IR before it, and the dispatch."""

import re
import shutil
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from triage import processes
from triage.diagnosis.findings import Diagnosis
from triage.diagnosis.lab import Lab, same_apart_from_op
from triage.failures import Failure
from triage.files import write_text
from triage.pipeline import Case, Run, UserTest
from triage.pipeline.execute import limits_of
from triage.pipeline.mlir_tool import MlirTool, iree_opt
from triage.processes import Command
from triage.toolchains import flags

_HEADER = re.compile(
    r"// -----// IR Dump Before (?P<name>.+?)(?: \((?P<old>[\w-]+)\)|: (?P<new>[\w-]+)(?P<options>\{.*\})?)?"
    r"(?: \('(?P<anchor>[\w.]+)' operation.*)? //----- //"
)
_END = re.compile(r"(?:^|: )error: |^Please report issues|^Stack dump|^PLEASE submit|^LLVM ERROR")
_KEEP_IR_UP_TO = 64 << 20
_HANG_SECONDS = 5.0
_QUIET = ("--mlir-disable-threading", "--mlir-elide-elementsattrs-if-larger=64")
_IN_VARIANT = "hal.executable(hal.executable.variant({}))"
_NESTINGS = ("{}", "builtin.module({})", "hal.executable({})", _IN_VARIANT, _IN_VARIANT.format("builtin.module({})"))


class _Dumps:
    """Follows IR dumps as they stream by, and keeps the last one before the first error."""

    def __init__(self) -> None:
        self.header: re.Match[str] | None = None
        self.first_seen: dict[str, re.Match[str]] = {}
        self.counts: Counter[str] = Counter()
        self.lines: list[str] = []
        self._size, self._rest, self._ended = 0, b"", False

    def __call__(self, block: bytes) -> None:
        *lines, rest = (self._rest + block).split(b"\n")
        self._rest = rest[: 1 << 20]
        for line in (line.decode(errors="replace") for line in lines if not self._ended):
            if line.startswith("// -----//") and (header := _HEADER.match(line)):
                self.header, self.lines, self._size = header, [], 0
                self.counts[header["name"]] += 1
                self.first_seen.setdefault(header["name"], header)
            elif _END.search(line[:400]) and not line.startswith(" "):
                self._ended = True
            elif re.search(r": (warning|remark): ", line[:400]) and not line.startswith(" "):
                self._size = _KEEP_IR_UP_TO
            elif self._size < _KEEP_IR_UP_TO:
                self.lines.append(line)
                self._size += len(line)


def _watch(case: Case, run: Run, failure: Failure, lab: Lab, *more: str) -> _Dumps:
    """Run the failing command again with more flags."""
    argv = run.stages[failure.stage or ""].argv
    dumps = _Dumps()
    argv = (*argv[:-2], "-o", "/dev/null", *more)
    with lab.spending(case.options.timeout) as seconds:
        limits = replace(limits_of(case.options), seconds=seconds)
        processes.run(Command(argv, run.folder, {"LLVM_DISABLE_SYMBOLIZATION": "1"}), dumps, limits)
    return dumps


def _shortened(case: Case, run: Run, failure: Failure) -> Case:
    small = run.compile_input is not None and run.compile_input.stat().st_size < 1 << 16
    return (
        case.with_options(timeout=min(case.options.timeout, _HANG_SECONDS))
        if failure.kind == "timeout" and small
        else case
    )


def find_phase(case: Case, run: Run, failure: Failure, lab: Lab, found: Diagnosis) -> None:
    assert run.compile_input
    probe = (
        _shortened(case, run, failure)
        .on_file(run.compile_input)
        .with_options(backend=None, compile_flags=run.compile_flags)
    )
    toolchain = lab.toolchain.variant("torch-mlir", None) if lab.toolchain.spec.torch_mlir else None
    phases = flags.phases(lab.toolchain.iree)
    low, high = -1, len(phases) - 1
    while high - low > 1:
        # Most failures are in the first phase, which is also the cheapest to try.
        middle = (low + high) // 2 if low >= 0 else 0
        seen = lab.run(probe, "iree-compile", toolchain, phases[middle]).failures
        if seen and not same_apart_from_op(failure, seen):
            return
        low, high = (low, middle) if seen else (middle, high)
    found.phase = phases[high] if phases else None


def find_pass(case: Case, run: Run, failure: Failure, lab: Lab, found: Diagnosis, folder: Path) -> None:
    case = _shortened(case, run, failure)
    dumps = _watch(case, run, failure, lab, *_QUIET, "--mlir-print-ir-before-all")
    if (header := dumps.header) is None or lab.left <= 0:
        return
    if failure.kind == "timeout" and dumps.counts[header["name"]] > 200:
        # One pass runs a pipeline again and again. It is the last to have started only a few times.
        header = [h for name, h in dumps.first_seen.items() if dumps.counts[name] < 20][-1]
    found.failing_pass, found.pass_flag = header["name"], header["old"] or header["new"]
    if not found.pass_flag or not run.compile_input or run.compile_input.stat().st_size > _KEEP_IR_UP_TO:
        return
    before = (f"--mlir-print-ir-before={found.pass_flag}", "--mlir-print-ir-module-scope", "--mlir-disable-threading")
    dumps = _watch(case, run, failure, lab, *before)
    if dumps.header is None:
        return
    found.ir_before = folder / "before-pass.mlir"
    write_text(found.ir_before, "\n".join(dumps.lines).strip() + "\n")
    _find_one_pass_command(case, failure, lab, found, dumps.header)


def _find_one_pass_command(case: Case, failure: Failure, lab: Lab, found: Diagnosis, header: re.Match[str]) -> None:
    assert found.ir_before
    in_torch_mlir = failure.stage == "torch-mlir"
    tool = MlirTool.of(case, lab.toolchain).argv if in_torch_mlir else iree_opt(lab.toolchain.iree)
    step, anchor = f"{found.pass_flag}{header['options'] or ''}", header["anchor"] or "builtin.module"
    step = step if anchor == "builtin.module" else f"{anchor}({step})"
    nestings = _NESTINGS if "hal.executable" in found.ir_before.read_text("utf-8") else _NESTINGS[:1]
    for nesting in nestings:
        pipeline = f"--pass-pipeline=builtin.module({nesting.format(step)})"
        probe = replace(case.on_file(found.ir_before), test=UserTest((*tool, pipeline, "{}", "-o", "/dev/null")))
        if same_apart_from_op(failure, lab.run(probe, "iree-compile").failures):
            found.one_pass = ("torch-mlir-opt" if in_torch_mlir else "iree-opt", pipeline, "{}")
            return


def find_dispatch(case: Case, run: Run, failure: Failure, lab: Lab, found: Diagnosis, folder: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="triage-") as name:
        _watch(
            case,
            run,
            failure,
            lab,
            f"--iree-hal-dump-executable-sources-to={name}",
            "--compile-to=executable-configurations",
        )
        sources = sorted(Path(name).glob("*.mlir"))
        mentioned = re.findall(r"dispatch_\d+(?!\d)", failure.excerpt)
        sources.sort(key=lambda path: not any(path.stem.endswith(dispatch) for dispatch in mentioned))
        toolchain = lab.toolchain.variant("torch-mlir", None) if lab.toolchain.spec.torch_mlir else None
        for source in sources:
            probe = case.on_file(source).with_options(
                backend=None, compile_flags=(*run.compile_flags, "--compile-mode=hal-executable")
            )
            if same_apart_from_op(failure, lab.run(probe, "iree-compile", toolchain).failures):
                found.dispatch = Path(shutil.copyfile(source, folder / "dispatch.mlir"))
                return
