"""The node tests on aarch64 and on Vulkan, and what a run over ssh costs beside a local one."""

import statistics
from argparse import Namespace
from pathlib import Path

import onnx
import pytest

from benchmarks.measure import TRIAGE, empty, head, measure, row, spread
from benchmarks.searches import is_confirmed, passing_node_tests, results_of
from tests.support.faults import FAULTS
from tests.support.places import Board
from triage.toolchains import Toolchain, runtimes


def _plain_runners() -> dict[str, list[str | Path | None]]:
    """By the option that chooses a place: the command that runs a module there."""
    iree = Toolchain().iree
    for_arm = runtimes.for_linux_on("aarch64", iree).path_of("iree-run-module")
    return {
        "--target=cortex-a76": ["qemu-aarch64", "-cpu", "cortex-a76", "-L", "/usr/aarch64-linux-gnu", for_arm],
        "--backend=vulkan": [iree.public_dirs[0] / "iree-run-module", "--device=vulkan"],
    }


def nodes(args: Namespace) -> None:
    tests = [path.parent for path in passing_node_tests(args)[::8]]
    for option, runner in _plain_runners().items():
        results = results_of(tests, args.work / option.partition("=")[2], args.jobs, "--samples=off", option)
        failing = [result for result in results if result.failure]
        passing = sum(bool(result.run.agreement) and not result.failure for result in results)
        head(f"{option}: {passing} of {len(results)} pass", "op", "failure", "with the plain tools")
        for result in failing:
            op = onnx.load(result.case.path).graph.node[-1].op_type
            verdict = "confirmed" if is_confirmed(result, runner) else "**not confirmed**"
            row(result.name, op, result.failure.signature[:120], verdict)


def ssh(args: Namespace) -> None:
    seconds: dict[str, list[float]] = {"local": [], "ssh://board": []}
    with pytest.MonkeyPatch.context() as patch:
        board = Board.set_up(empty(args.work / "board"), patch)
        try:
            for _ in range(args.runs):
                for place, times in seconds.items():
                    command = [TRIAGE, "run", FAULTS / "head.onnxtxt", f"--on={place}", "--target=generic"]
                    done = measure(command, empty(args.work / "scratch"))
                    assert "with onnxruntime" in done.output, done.output
                    times.append(done.seconds)
        finally:
            board.stop()
    more = statistics.median(there - here for here, there in zip(*seconds.values(), strict=True))
    head("a passing run, locally", "over ssh on loopback", "difference (target: at most 2 s)")
    row(*map(spread, seconds.values()), f"{more:.1f} s")
