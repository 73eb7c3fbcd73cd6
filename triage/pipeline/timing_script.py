"""Python that times a module beside its reference with the public packages alone, for a repro."""

import re
from collections.abc import Sequence

from triage.pipeline import plain_commands
from triage.programs import tensors
from triage.trials.records import Run

_COMPARISON = """\
report = json.loads(subprocess.run({command!r}, check=True, stdout=subprocess.PIPE).stdout)["benchmarks"][0]
ours = report["{clock}"] * {{"ns": 1e-6, "us": 1e-3, "ms": 1, "s": 1e3}}[report["time_unit"]]
times = timeit.repeat(lambda: {call}, timer=time.{timer}, number=1, repeat=9)
theirs = 1e3 * sorted(times)[4]
is_slow = ours > {limit:g} * theirs
print(f"{{'[SLOW] ' * is_slow}}IREE takes {{ours:.3g}} ms, {{ours / theirs:.1f}} times {reference}'s {{theirs:.3g}} ms")
raise SystemExit(int(is_slow))"""
_IMPORTS = "import json\nimport subprocess\nimport time\nimport timeit\n"
_ONNX = """\
import numpy as np
import onnxruntime

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = {threads}
session = onnxruntime.InferenceSession("repro.onnx", options)
arrays = [{arrays}]
feeds = {{each.name: array for each, array in zip(session.get_inputs(), arrays)}}
"""


def benchmark_command(run: Run, module: str) -> list[str]:
    """Every input is all ones, since the values hardly bear on the time."""
    flags = [word for word in plain_commands.running(run, module)[1:] if not word.startswith("--output")]
    if run.speed and "--device=local-task" in flags and not re.search("--task_topology", " ".join(flags)):
        flags.append(f"--task_topology_group_count={run.speed.threads}")
    return ["iree-benchmark-module", *flags, *(f"--input={tensors.type_of(tensors.load(d))}=1" for d in run.inputs)]


def _comparison(run: Run, command: Sequence[str], call: str, limit: float) -> str:
    assert run.speed
    clock, timer = ("cpu_time", "process_time") if "--device=local-sync" in command else ("real_time", "perf_counter")
    command = [*command, "--benchmark_format=json"]
    return _COMPARISON.format(
        command=command, clock=clock, timer=timer, call=call, limit=limit, reference=run.speed.reference
    )


def beside_onnxruntime(run: Run, limit: float) -> str:
    """For repro.onnx and repro.vmfb."""
    assert run.speed
    arrays = ", ".join(f'np.ones({array.shape}, "{array.dtype}")' for array in map(tensors.load, run.inputs))
    comparison = _comparison(run, benchmark_command(run, "repro.vmfb"), "session.run(None, feeds)", limit)
    return f"{_IMPORTS}\n{_ONNX.format(threads=run.speed.threads, arrays=arrays)}{comparison}\n"


def beside_pytorch(run: Run, limit: float) -> str:
    """For a script that has `model` and `inputs`, and has built exported.vmfb."""
    assert run.speed
    comparison = _comparison(run, benchmark_command(run, "exported.vmfb"), "model(*inputs)", limit)
    return f"{_IMPORTS}torch.set_num_threads({run.speed.threads})\ntorch.set_grad_enabled(False)\n{comparison}"
