"""An MLIR program's outputs with its sums taken in a wide type. A narrow reference stalls where IREE may not."""

import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from triage.oracles import compiled as compiled_oracle
from triage.oracles.oracle import CannotRun
from triage.oracles.other_compilations import of_this_release
from triage.programs import tensors
from triage.programs.mlir.files import head_of
from triage.programs.tensor_files import Array
from triage.samples.sample import Sample
from triage.system.errors import BadInput
from triage.system.files import new_folder
from triage.trials.trial import Trial

_PROMOTING = ("--iree-input-promote-f16-to-f32", "--iree-input-promote-bf16-to-f32")
_SUMS = re.compile(
    rb"reduc|matmul|matvec|vecmat|conv(?!ert)|dot|pool|sum|mean|softmax|norm|scan|mm\b|linear|einsum|attention",
    re.IGNORECASE,
)


class Promoted:
    """The program as IREE compiles it with float32 in place of its 16-bit floats. That serves any dialect."""

    def __init__(self, trial: Trial, scratch: Path) -> None:
        self.trial, self.scratch = trial, scratch

    @cached_property
    def _module(self) -> Trial | None:
        trial = self.trial
        text = head_of(trial.run.mlir) if trial.run.mlir else b""
        if b"f16" not in text or not _SUMS.search(text):
            return None
        for reference in of_this_release(trial.toolchain, trial.run.compile_flags):
            case = trial.case.with_options(reference_flags=(*(reference.flags or ()), *_PROMOTING), reference_iree=None)
            try:
                return compiled_oracle.compiled_as_the_reference(trial, case, new_folder(self.scratch))
            except CannotRun as why:
                if why.by_machine:
                    raise
        return None

    def outputs(self, sample: Sample) -> list[Array] | None:
        """None if the program sums no narrow floats, or does not run that way. Raises CannotRun."""
        if self._module is None:
            return None
        with suppress(BadInput):
            arrays = (
                each.astype(np.float32) if "float16" in each.dtype.name else each
                for each in map(tensors.load, sample.inputs)
            )
            inputs = tensors.store(new_folder(self.scratch), "input", arrays)
            try:
                return list(map(tensors.load, compiled_oracle.outputs_of(self._module, inputs, self.scratch)))
            except CannotRun as why:
                if why.by_machine:
                    raise
        return None
