"""Choose what a case's module is held to."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from triage.case import limits_of
from triage.oracles import compiled as compiled_oracle
from triage.oracles.of_mlir import of_mlir
from triage.oracles.of_onnx import by_onnx, of_onnx
from triage.oracles.oracle import LaterCalls, Oracle, ruling_with, tolerance_of
from triage.programs import tensors
from triage.samples.mlir.signature import floor_of
from triage.samples.review import Witness
from triage.samples.sample import GIVEN, OTHER_COMPILATION, PYTORCH, Sample, read_all
from triage.system import processes
from triage.system.files import new_folder, read_json, write_json
from triage.trials.trial import Trial


def _from_pytorch(trial: Trial, scratch: Path, samples: Sequence[Sample]) -> list[Sample | None]:
    """The model is loaded again for this."""
    from triage.trials.exports import export_job, torch_worker

    folder = new_folder(scratch)
    written = read_json(trial.run.folder / "exported.json").get("written", [])
    sets = [[str(data.file) for data in sample.inputs] for sample in samples]
    write_json(folder / "job.json", export_job(trial.case, trial.toolchain) | {"sets": sets, "written": written})
    command = torch_worker(trial.case, trial.toolchain, folder, "samples", "job.json")
    processes.run(command, lambda output: None, limits_of(trial.case.options))
    outputs = (tensors.stored(folder / str(number), "expected") for number in range(len(samples)))
    return [
        replace(each, expected=found, source=PYTORCH) if found else None
        for each, found in zip(samples, outputs, strict=True)
    ]


def _of_pytorch(trial: Trial, scratch: Path) -> Oracle:
    """The export has left the example and the made-up samples, each with PyTorch's outputs."""
    case, run, folder = trial.case, trial.run, trial.run.folder / "data"
    inputs, is_matched = tensors.stored(folder, "input"), (folder / "from-pytorch").exists()
    if run.onnx and not (case.expected or is_matched):
        return of_onnx(replace(case, inputs=inputs), run.onnx, scratch)
    expected, source = (case.expected, GIVEN) if case.expected else (tensors.stored(folder, "expected"), PYTORCH)
    example = Sample.given(inputs, expected, source, *([] if case.inputs else ["its example inputs"]))
    samples = [example, *read_all(folder / "samples", PYTORCH)]
    exported = read_json(run.folder / "exported.json")

    def witness(sample: Sample) -> Witness:
        place = file.parent if sample.source == PYTORCH and (file := sample.expected[0].file) else folder
        return Witness(lambda: filter(None, [list(map(tensors.load, tensors.stored(place, "moves")))]))

    if run.onnx:
        oracle = by_onnx(case, run.onnx, samples)
    else:
        assert run.mlir
        tolerance = tolerance_of(case, floor_of(run.mlir, has_float_inputs=False))
        rulings = ruling_with(witness, exported.get("random", ()))
        oracle = Oracle(samples, tolerance, rulings, partial(_from_pytorch, trial, scratch))
    random = {*oracle.random, *exported.get("random", ())}
    calls = read_all(folder / "calls", PYTORCH)
    # The FX importer gives the buffers that were written first. Only the model's own outputs matter later on.
    unseen = {*random, *range(len(exported.get("written", ())))}
    later = LaterCalls(calls, ruling_with(witness, unseen), exported.get("state", []), case.route == "turbine")
    return replace(oracle, random=random, later=later if calls else None)


def oracle_for(trial: Trial, scratch: Path) -> Oracle:
    """Its files are in `scratch`. Raises CannotRun."""
    oracle = _of_its_format(trial, scratch)
    if trial.case.has_private_data:
        return oracle  # the search keeps near that data, and copies its settings
    samples = (replace(s, inputs=tuple(replace(data, made_up=True) for data in s.inputs)) for s in oracle.samples)
    return replace(oracle, samples=list(samples))


def _of_its_format(trial: Trial, scratch: Path) -> Oracle:
    case = trial.case
    if case.format == "mlir":
        return of_mlir(trial, scratch)
    # A model that was converted to another opset is held to the outputs of the user's own.
    oracle = _of_pytorch(trial, scratch) if case.format == "pytorch" else of_onnx(case, case.path, scratch)
    if not case.options.compares_compilations or case.expected:
        return oracle
    module = compiled_oracle.compiled_as_the_reference(trial, case)
    samples = compiled_oracle.recomputed(module, oracle.samples, OTHER_COMPILATION, scratch)
    return replace(
        oracle,
        samples=samples,
        expect=partial(compiled_oracle.expect, module, OTHER_COMPILATION, scratch),
        independent=False,
    )
