"""Inputs for a model, with what the unchanged model gives for them. Every change is held to these."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from triage import processes
from triage.files import read_json, write_json
from triage.pipeline import Case, Run, reference
from triage.pipeline.execute import limits_of
from triage.pipeline.run_data import GIVEN, PYTORCH
from triage.pipeline.stages.model_run import TORCH_MODULES, export_job, export_tools
from triage.programs import tensors
from triage.programs.data import Data
from triage.toolchains import Toolchain


@dataclass(frozen=True)
class Sample:
    inputs: tuple[Data, ...]
    expected: tuple[Data, ...]
    source: str
    """What computed the expected outputs."""
    is_made_up: bool = False

    @cached_property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tensors.load(data).shape for data in self.inputs)

    @property
    def spelt_shapes(self) -> str:
        return ", ".join("x".join(map(str, shape)) or "a scalar" for shape in self.shapes)


def _numbered(folder: Path, source: str) -> list[Sample]:
    places = sorted(path for path in folder.iterdir() if path.name.isdigit())
    return [Sample(tensors.stored(each, "input"), tensors.stored(each, "expected"), source, True) for each in places]


def of_onnx(case: Case, folder: Path) -> list[Sample]:
    """The user's data, or else several made-up sets. Raises NoReference."""
    folder.mkdir(parents=True)
    inputs, expected, source = case.inputs, case.expected, GIVEN
    if case.model.test_data and not inputs:
        given, outputs = reference.test_data(case.path, case.model.test_data)
        inputs = tensors.store(folder, "input", given)
        expected = expected or tensors.store(folder, "expected", outputs)
    elif not inputs and not expected:
        return _numbered(folder, reference.make_up_inputs(case.path, folder, case.options))
    if not expected:
        expected, source = reference.outputs_of(case.path, inputs, folder, case.options)
    return [Sample(inputs, expected, source)]


def other_examples(case: Case, toolchain: Toolchain, folder: Path) -> list[Sample]:
    """What a PyTorch model gives for other inputs than its examples, which an export may have built in."""
    write_json(folder / "job.json", export_job(case, toolchain))
    tools = export_tools(case, toolchain)
    command = processes.worker(
        tools.python, "other_examples", "job.json", preload=TORCH_MODULES, cwd=folder, env=tools.env
    )
    processes.run(command, lambda output: None, limits_of(case.options))
    return [sample for sample in _numbered(folder, PYTORCH) if sample.inputs and sample.expected]


def of_export(case: Case, run: Run, others: Sequence[Sample]) -> list[Sample]:
    """The example that was exported, and the others with just the inputs that this export has kept."""
    data = run.folder / "data"
    if not (case.expected or (data / "from-pytorch").exists()):
        raise reference.NoReference("the export's outputs cannot be matched with the model's")
    expected, source = (case.expected, GIVEN) if case.expected else (tensors.stored(data, "expected"), PYTORCH)
    kept = read_json(run.folder / "exported.json").get("kept_inputs")
    more = [Sample(tuple(each.inputs[i] for i in kept), each.expected, PYTORCH, True) for each in others if kept]
    return [Sample(tensors.stored(data, "input"), expected, source), *more]


def remarks_on(samples: Sequence[Sample]) -> Iterator[str]:
    """A sentence for each output whose agreement proves little."""
    for index, each in enumerate(zip(*(sample.expected for sample in samples), strict=False)):
        arrays = [tensors.load(data) for data in each if data.text != "(ignored)"]
        values = np.concatenate([array.ravel() for array in arrays] or [np.ones(1)]).astype(complex)
        if not values.size:
            what = "is empty"
        elif not np.isfinite(values).any():
            what = "has no finite value"
        elif not values.any():
            what = "is all zero"
        elif len(arrays) > 1 and all(np.array_equal(array, arrays[0]) for array in arrays):
            what = "is the same for all inputs that were tried"
        elif values.size > 1 and (values == values[0]).all():
            what = "has one value throughout"
        else:
            continue
        yield f"Output {index} of the original {what}, so its agreement says little."
