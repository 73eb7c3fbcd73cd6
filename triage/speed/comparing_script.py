"""Python that times a module beside its reference with the public packages alone, for a repro."""

from dataclasses import replace

from triage.programs import tensors
from triage.programs.data import Data
from triage.speed.stopwatch import WORKERS, clock_for
from triage.trials.module_runner import ModuleCall, Runner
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


def timed_call(run: Run, module: str) -> ModuleCall:
    """Describe the run's call for a script that times it. Its inputs are all ones, which hardly bears on the time."""
    ones = [Data(f"{tensors.type_of(tensors.load(data))}=1") for data in run.inputs]
    call = replace(ModuleCall.recorded_in(run).for_a_script(module, ones), outputs=())
    if run.speed and "local-task" in call.devices and "--task_topology" not in " ".join(call.flags):
        return call.with_flags(f"{WORKERS}={run.speed.threads}")
    return call


def _comparison(run: Run, module: str, reference_call: str, limit: float) -> str:
    assert run.speed
    call = timed_call(run, module)
    return _COMPARISON.format(
        command=[*Runner.as_text(call, timed=True), "--benchmark_format=json"],
        clock=clock_for(call),
        timer="process_time" if clock_for(call) == "cpu_time" else "perf_counter",
        call=reference_call,
        limit=limit,
        reference=run.speed.reference,
    )


def beside_onnxruntime(run: Run, limit: float) -> str:
    """Write the script that times repro.vmfb beside repro.onnx."""
    assert run.speed
    arrays = ", ".join(f'np.ones({array.shape}, "{array.dtype}")' for array in map(tensors.load, run.inputs))
    comparison = _comparison(run, "repro.vmfb", "session.run(None, feeds)", limit)
    return f"{_IMPORTS}\n{_ONNX.format(threads=run.speed.threads, arrays=arrays)}{comparison}\n"


def beside_pytorch(run: Run, limit: float) -> str:
    """Write the lines that time exported.vmfb, for a script that has built it and has `model` and `inputs`."""
    assert run.speed
    comparison = _comparison(run, "exported.vmfb", "model(*inputs)", limit)
    return f"{_IMPORTS}torch.set_num_threads({run.speed.threads})\ntorch.set_grad_enabled(False)\n{comparison}"
