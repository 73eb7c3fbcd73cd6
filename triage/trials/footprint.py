"""How large a module is, what one call of it allocates, and which ops hold those bytes."""

import math
import mmap
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from triage.failures import Failure, classify_file
from triage.programs.mlir.files import ops_at
from triage.programs.mlir.ir_dumps import WITHOUT_WEIGHTS
from triage.system.files import human_size, scratch_folder
from triage.trials.records import Run, StageRecord
from triage.trials.trial import Trial

STATISTICS = "statistics.txt"
FOR_STATISTICS = (
    "--iree-scheduling-dump-statistics-format=pretty",
    f"--iree-scheduling-dump-statistics-file={STATISTICS}",
)
"""Of the formats, only this one says whether a size is dynamic."""
OF_THE_MODULE, OF_A_CALL = "[TOO BIG] the module has", "[TOO BIG] one call allocates"
NO_HOISTING = "--iree-opt-const-expr-hoisting=false"

_ALLOCATED = re.compile(r"using cumulative (minimum )?(\d+) B")
_CONSTANT = re.compile(r"^ *(?:util\.global |%\S+ = (?:arith|flow\.tensor)\.constant ).*? : (tensor<.*?) loc\((.*)")
_RESULT = re.compile(r"^ *%\S+ = flow\.(?:dispatch|tensor\.splat) .*(?:->|:) \(?(tensor<.*?) loc\((.*)")
_TENSOR = re.compile(r"tensor<((?:\d+x)*)[a-zA-Z]+(\d+)")
_MOST_NAMED = 3
_BLOATED_FROM = 1_000_000


class Holder(NamedTuple):
    op: str
    bytes: int
    line: int


def weight_bytes(program: Path) -> int:
    """Count the bytes of a program's large constants, which its text has in hexadecimal."""
    if not (size := program.stat().st_size):
        return 0
    with program.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        if text[:4] == b"ML\xefR":
            return size
        total = end = 0
        while (start := text.find(b'"0x', end)) >= 0 and (end := text.find(b'"', start + 1) + 1):
            total += (end - start) // 2 - 2
        return total


def planned_bytes(folder: Path) -> tuple[int, bool] | None:
    """Read what the compiler plans to allocate, and whether dynamic sizes add to that. None if it has not said."""
    file = folder / STATISTICS
    found = _ALLOCATED.search(file.read_text("utf-8", "replace")) if file.exists() else None
    return (int(found[2]), bool(found[1])) if found else None


def _bytes_of(types: str) -> int:
    tensors = _TENSOR.findall(types)
    return sum(math.prod(map(int, dims.split("x")[:-1])) * int(bits) // 8 for dims, bits in tensors)


def _holders(trial: Trial, pattern: re.Pattern[str]) -> list[Holder]:
    """List the ops whose tensors a pattern finds once the dispatches are formed, those with the most bytes first."""
    source, by_line = trial.run.compile_input, Counter[int]()
    assert source
    with scratch_folder() as folder:
        printing = ("--mlir-print-debuginfo", "--mlir-print-local-scope", *WITHOUT_WEIGHTS)
        if not trial.compiler().up_to(source, "flow", folder / "flow.mlir", *printing):
            return []
        for found in filter(
            None, map(pattern.match, (folder / "flow.mlir").read_text("utf-8", "replace").splitlines())
        ):
            if line := re.search(r'":(\d+):\d+', found[2]):
                by_line[int(line[1])] += _bytes_of(found[1])
    ops, found_ops = dict(ops_at(source, by_line)), dict[str, Holder]()
    for number, size in by_line.most_common():
        op = ops.get(number, "the weights")
        before = found_ops.get(op, Holder(op, 0, number))
        found_ops[op] = before._replace(bytes=before.bytes + size)
    return sorted(filter(lambda each: each.bytes, found_ops.values()), key=lambda each: -each.bytes)


def _listed(holders: Sequence[Holder]) -> str:
    large = [each for each in holders[:_MOST_NAMED] if 10 * each.bytes >= holders[0].bytes]
    return ", ".join(f"{each.op} {human_size(each.bytes)}" for each in large)


def _in_the_module(run: Run, holders: Sequence[Holder]) -> str:
    if 2 * sum(each.bytes for each in holders) < (run.module_bytes or 0):
        return "Most of it is code."
    return f"It stores the values of: {_listed(holders)}."


def is_bloated(run: Run) -> bool:
    return (run.module_bytes or 0) > max(2 * (run.weight_bytes or 0), _BLOATED_FROM)


def why_it_is_bloated(trial: Trial) -> str | None:
    """Say what fills a module of over twice its weights. That costs a part of a compilation."""
    run = trial.run
    if not is_bloated(run) or run.weight_bytes is None:
        return None
    holders = _holders(trial, _CONSTANT)
    sizes = f"The module has {human_size(run.module_bytes or 0)}, for {human_size(run.weight_bytes)} of weights."
    if sum(each.bytes for each in holders) > max(1.5 * run.weight_bytes, (run.module_bytes or 0) / 2):
        hint = f"The compiler has worked those out ahead, which {NO_HOISTING} may prevent."
        return f"{sizes} {_in_the_module(run, holders)} {hint} --max-module-size looks for a remedy."
    return f"{sizes} {_in_the_module(run, holders)}"


def too_big(trial: Trial, stage: str, start: str, size: int, budget: int) -> Failure:
    """Add a size that is past its budget to a stage's log, and return the failure with the op that holds the most."""
    holders = _holders(trial, _CONSTANT if start == OF_THE_MODULE else _RESULT)
    message = f"{start} {human_size(size)}, and the budget is {human_size(budget)}."
    if start == OF_THE_MODULE:
        message += f" {_in_the_module(trial.run, holders)}"
    elif holders:
        message += f" The largest results are those of: {_listed(holders)}."
    with (log := trial.run.log(stage)).open("a", encoding="utf-8") as stream:
        stream.write(f"{message}\n")
    failure = next(each for each in classify_file(log, stage) if each.is_too_big).with_details(bytes=size)
    if start == OF_THE_MODULE and (trial.run.weight_bytes or 0) > budget and not is_bloated(trial.run):
        advice = "Quantize the weights, keep them in an archive of parameters, or raise --max-module-size."
        return replace(failure, advice=advice).blamed_on("user", "the weights alone are past the budget", verified=True)
    failure = failure.blamed_on("user", "the budget is yours, and the compiler has no error", verified=False)
    largest = next((each for each in holders[:1] if "." in each.op and 4 * each.bytes > size), None)
    return replace(failure, op=largest.op, line=largest.line) if largest else failure


def held_to_the_budgets(trial: Trial, record: StageRecord) -> StageRecord:
    """Note the sizes of a module that has just been compiled in its run, and fail its record if it is too big."""
    run, options = trial.run, trial.case.options
    assert run.compile_input
    planned, is_dynamic = planned_bytes(run.folder) or (0, True)
    run.weight_bytes, run.peak_bytes = weight_bytes(run.compile_input), None if is_dynamic else planned
    sizes = ((OF_THE_MODULE, run.module_bytes, options.max_module_size), (OF_A_CALL, planned, options.max_peak_memory))
    for start, size, budget in sizes:
        if size and budget is not None and size > budget:
            return replace(record, status="failed", failures=(too_big(trial, "iree-compile", start, size, budget),))
    return record
