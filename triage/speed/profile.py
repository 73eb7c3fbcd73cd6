"""Where a module's time goes: each dispatch's share, and the user's ops that it was made of."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from triage.case import Case, limits_of
from triage.programs.data import Data
from triage.programs.mlir.files import ops_at
from triage.programs.mlir.ir_dumps import DUMPED, WITHOUT_WEIGHTS, dumped_in
from triage.speed.ratios import NotTimed
from triage.speed.stopwatch import SECONDS_IN, TURN, Benchmark
from triage.system import processes
from triage.system.files import scratch_folder
from triage.system.processes import CallFailed
from triage.trials.speeds import DispatchTime, Speed
from triage.trials.trial import REFERENCE_PYTHON, Trial

if TYPE_CHECKING:
    from onnx import NodeProto

Times = dict[str, tuple[float, int]]
"""By a dispatch's function: its seconds in one call of the module, and how often it runs in that."""

_STATISTICS = "--print_device_statistics"
_ROW = re.compile(r"^ +(?:host_execute|dispatch) (.+?) +count=(\d+) total=([\d.]+) (\w+)", re.MULTILINE)
_CALLED = re.compile(r'cmd\.dispatch .*::@("[^"]*"|[\w$.]+)')
_HEAVY = (
    r"conv(?!ert)|matmul|gemm|linear$|\.(add|b|badd)?b?mm$|attention|einsum|s?[td]?[fd]ft$|stft|lstm|gru$|rnn$",
    r"pool|resize|upsample|sampl|softmax|norm|topk|sort|scatter|cumsum|reduce|\.(mean|sum|a?max)",
    r"gather|embedding|index|erf|gelu|tanh|exp$|pow|log|sigmoid",
    r"^(?!.*(reshape|view|squeeze|flatten|expand|identity|cast))",
)
"""Among the ops of one dispatch, the first to match is taken for the one that does its work."""
_LEAST_SHARE = 0.001


def _by_the_runtime(benchmark: Benchmark, speed: Speed) -> Times:
    calls = min(max(round(TURN / speed.seconds), 1), 200)
    printed = benchmark.output(f"{_STATISTICS}=true", f"--benchmark_min_time={calls}x")
    return {
        name: (float(total) * SECONDS_IN[unit] / calls, max(int(count) // calls, 1))
        for name, count, total, unit in _ROW.findall(printed)
    }


def _one_by_one(trial: Trial, benchmark: Benchmark) -> Times:
    """Time each dispatch of static shapes by a benchmark that the compiler writes.

    Older runtimes have no statistics.
    """
    source, found = trial.run.compile_input, Times()
    assert source
    with scratch_folder() as folder:
        compiler, host = replace(trial.compiler(), folder=folder), folder / "host.mlir"
        dump = "--iree-hal-dump-executable-benchmarks-to=each"
        if not compiler.up_to(source, "executable-configurations", host, dump, *WITHOUT_WEIGHTS):
            return found
        counts = Counter(name.strip('"') for name in _CALLED.findall(host.read_text("utf-8", "replace")))
        files = sorted((folder / "each").glob("*.mlir"))
        with processes.thread_pool(2) as pool:
            built = list(pool.map(lambda file: compiler.compile(file, target=Path(f"{file}.vmfb")).ok, files))
        for file in (file for file, is_built in zip(files, built, strict=True) if is_built):
            with suppress(NotTimed):
                for title, seconds in benchmark.of_dispatches(Path(f"{file}.vmfb")).items():
                    if name := max((name for name in counts if name in title), key=len, default=None):
                        found[name] = (seconds * counts[name], counts[name])
    return found


def _weight(op: str) -> int:
    return next((rank for rank, pattern in enumerate(_HEAVY) if re.search(pattern, op.lower())), len(_HEAVY))


def _by_their_work(ops: Mapping[int, str], root: int | None) -> list[int]:
    """Sort the lines of a dispatch's ops, the heaviest first. Of a second product it holds only the bias."""
    ranked = sorted(ops, key=lambda line: (_weight(ops[line]), line != root, line))
    return ranked[:1] + [line for line in ranked[1:] if _weight(ops[line]) > 0]


def _nodes(trial: Trial, lines: Collection[int]) -> Mapping[int, "NodeProto"]:
    if not (trial.run.onnx and trial.run.mlir and trial.run.mlir == trial.run.compile_input):
        return {}
    from triage.programs.onnx import files as onnx_files
    from triage.programs.onnx import graphs as onnx_graphs

    return onnx_graphs.nodes_by_line(onnx_files.load(trial.run.onnx).graph, trial.run.mlir, lines)


def _source(trial: Trial, line: int, node: "NodeProto | None") -> str | None:
    if node is None:
        return f"{trial.case.path.name}:{line}" if trial.run.compile_input == trial.case.model.path else None
    from triage.programs.onnx.graphs import place_of

    return " at ".join(filter(None, place_of(node))) or node.name or node.output[0]


def profile_of(
    trial: Trial, speed: Speed, with_the_reference: bool = True, benchmark: Benchmark | None = None
) -> tuple[DispatchTime, ...]:
    """Find where a module's time goes, once its compilation has dumped its dispatches.

    Empty if the release has no way to tell.
    """
    run, benchmark = trial.run, benchmark or Benchmark.of(trial)
    assert run.compile_input
    has_statistics = benchmark.runner.understands(_STATISTICS)
    times = _by_the_runtime(benchmark, speed) if has_statistics else _one_by_one(trial, benchmark)
    total = sum(seconds for seconds, _ in times.values())
    times = {name: each for name, each in times.items() if total and each[0] >= _LEAST_SHARE * total}
    scale = min(speed.seconds / total, 1) if total else 1  # a profile counts the time that other work took too
    dumped = dumped_in((run.folder / "model.vmfb").resolve().with_name(DUMPED))
    lines = {
        name: each.lines_of(run.compile_input, only_work=True)
        for each in dumped
        for name in each.functions
        if name in times
    }
    roots = {name: each.root_in(run.compile_input) for each in dumped for name in each.functions if name in times}
    ops = dict(ops_at(run.compile_input, wanted := set[int]().union(*lines.values())))
    nodes, found = _nodes(trial, wanted), []
    theirs = (
        node_seconds(run.onnx, trial.case, run.inputs, speed.threads)
        if run.onnx and nodes and with_the_reference and not trial.case.options.is_over_ssh
        else {}
    )
    for name, (seconds, calls) in sorted(times.items(), key=lambda item: -item[1][0]):
        own = _by_their_work({line: ops[line] for line in lines.get(name, ()) if line in ops}, roots.get(name))
        # An op that several dispatches have a part in is counted with the longest.
        known = [theirs.pop(nodes[line].output[0]) for line in own if line in nodes and nodes[line].output[0] in theirs]
        each = DispatchTime(
            name, seconds / total, tuple(dict.fromkeys(ops[line] for line in own)), seconds * scale, calls
        )
        each = replace(each, reference_seconds=sum(known) * calls if known else None)
        if own:
            node = nodes.get(own[0])
            is_grouped = node is not None and any(each.name == "group" and each.i > 1 for each in node.attribute)
            each = replace(each, line=own[0], source=_source(trial, own[0], node), variety="depthwise" * is_grouped)
        found.append(each)
    return tuple(found)


def node_seconds(model: Path, case: Case, inputs: Sequence[Data], threads: int) -> dict[str, float]:
    """Time each node in onnxruntime, by the name of its first result. Empty if that cannot run the model."""
    function, limits = "speed.in_onnxruntime.time_each_node", limits_of(case.options)
    with suppress(CallFailed):
        return dict(processes.call(REFERENCE_PYTHON, function, (model, inputs, threads), limits))
    return {}
