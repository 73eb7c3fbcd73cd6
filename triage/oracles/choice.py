"""Choose what a case's module is held to."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triage.oracles import compiled as compiled_oracle
from triage.oracles.of_mlir import of_mlir
from triage.oracles.of_onnx import by_onnx, of_onnx
from triage.oracles.oracle import LaterCalls, Oracle, Reference, tolerance_of
from triage.programs import tensors
from triage.pytorch.progress import ExportProgress
from triage.samples.mlir.signature import floor_of
from triage.samples.review import SecondOpinion
from triage.samples.sample import GIVEN, OTHER_COMPILATION, PYTORCH, Sample, read_all
from triage.system.files import new_folder
from triage.system.processes import CallFailed
from triage.trials.exports import call_on_the_model
from triage.trials.trial import Trial


@dataclass(frozen=True)
class PyTorchReference(Reference):
    """The PyTorch model itself. The export has left, beside each sample, how far rounding moves its outputs."""

    trial: Trial
    scratch: Path

    def second_opinion(self, sample: Sample) -> SecondOpinion:
        file = sample.expected[0].file if sample.source == PYTORCH else None
        place = file.parent if file else self.trial.run.folder / "data"
        return SecondOpinion(lambda: filter(None, [list(map(tensors.load, tensors.stored(place, "moves")))]))

    def expect(self, samples: Sequence[Sample]) -> list[Sample | None]:
        trial, folder = self.trial, new_folder(self.scratch)
        sets = [[str(data.file) for data in sample.inputs] for sample in samples]
        args = ("pytorch.samples.write_expected", ExportProgress.read(trial.run.folder).written, sets)
        with suppress(CallFailed):
            call_on_the_model(trial.case, trial.toolchain, *args, cwd=folder, limits=trial.limits)
        outputs = (tensors.stored(folder / str(number), "expected") for number in range(len(samples)))
        return [
            replace(each, expected=found, source=PYTORCH) if found else None
            for each, found in zip(samples, outputs, strict=True)
        ]


def _of_pytorch(trial: Trial, scratch: Path) -> Oracle:
    """Build the oracle from the samples that the export has left, each with PyTorch's outputs."""
    case, run, folder = trial.case, trial.run, trial.run.folder / "data"
    inputs, is_matched = tensors.stored(folder, "input"), (folder / "from-pytorch").exists()
    if run.onnx and not (case.expected or is_matched):
        return of_onnx(replace(case, inputs=inputs), run.onnx, scratch)
    expected, source = (case.expected, GIVEN) if case.expected else (tensors.stored(folder, "expected"), PYTORCH)
    example = Sample.given(inputs, expected, source, *([] if case.inputs else ["its example inputs"]))
    samples = [example, *read_all(folder / "samples", PYTORCH)]
    exported, model = ExportProgress.read(run.folder), PyTorchReference(trial, scratch)
    if run.onnx:
        oracle = by_onnx(case, run.onnx, samples)
    else:
        assert run.mlir
        tolerance = tolerance_of(case, floor_of(run.mlir, has_float_inputs=False))
        oracle = Oracle(samples, tolerance, judge=model, recomputes=model)
    random = {*oracle.random, *exported.random}
    calls = read_all(folder / "calls", PYTORCH)
    # The FX importer gives the buffers that were written first. Only the model's own outputs matter later on.
    unseen = {*random, *range(len(exported.written))}
    later = LaterCalls(calls, model, unseen, exported.state, case.route == "turbine")
    return replace(oracle, random=random, later=later if calls else None)


def oracle_for(trial: Trial, scratch: Path) -> Oracle:
    """Choose what a trial's module is held to. Its files are in `scratch`. Raises CannotRun."""
    oracle = _of_its_format(trial, scratch)
    if trial.case.has_private_data:
        return oracle  # the search keeps near that data, and copies its settings
    samples = (replace(s, inputs=tuple(replace(data, made_up=True) for data in s.inputs)) for s in oracle.samples)
    return replace(oracle, samples=list(samples))


def _of_its_format(trial: Trial, scratch: Path) -> Oracle:
    case = trial.case
    if case.is_mlir:
        return of_mlir(trial, scratch)
    # A model that was converted to another opset is held to the outputs of the user's own.
    oracle = _of_pytorch(trial, scratch) if case.is_pytorch else of_onnx(case, case.path, scratch)
    if not case.options.compares_compilations or case.expected:
        return oracle
    module = compiled_oracle.compiled_as_the_reference(trial, case)
    samples = compiled_oracle.recomputed(module, oracle.samples, OTHER_COMPILATION, scratch)
    return replace(
        oracle,
        samples=samples,
        recomputes=compiled_oracle.CompiledReference(module, OTHER_COMPILATION, scratch),
        independent=False,
    )
