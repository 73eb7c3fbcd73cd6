"""Time a generating model as it is used: the first token after a prompt, and each later one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.mlir.step_functions import ENCODE, StepFunctions
from triage.pytorch.progress import Interface
from triage.speed.ratios import NotTimed
from triage.speed.stopwatch import TURN, Benchmark
from triage.speed.turns import tokens_to_time
from triage.system.files import new_folder
from triage.trials.modules import as_a_caller_steps, of_the_function
from triage.trials.trial import Trial


def _inputs(interface: Interface, tokens: int, past: int, length: int, scratch: Path) -> tuple[Data, ...]:
    """Make the inputs of a step for one row. No time depends on their values."""
    sizes = {"tokens": tokens, "past": past, "all_tokens": past + tokens, "length": length}
    arrays = (
        np.ones([size if isinstance(size, int) else sizes.get(size, 1) for size in each["dims"]], each["dtype"])
        for each in interface["inputs"]
    )
    return tensors.store(new_folder(scratch), "input", arrays)


@dataclass
class GenerationBenchmark:
    """Times a prompt of `count` tokens and as many new ones. A later token is timed in the middle of those."""

    count: int
    to_the_first: list[Benchmark]
    later: Benchmark
    first_seconds: float = 0.0
    later_seconds: float = 0.0
    """These two are of the last turn."""

    @classmethod
    def of(cls, trial: Trial, interface: Interface, scratch: Path) -> "GenerationBenchmark":
        """Prepare to time a trial's module. Raises NotTimed."""
        generation, wanted = interface["generation"], trial.case.options.functions or StepFunctions()
        assert generation
        count = tokens_to_time(generation["most_tokens"])
        prompt = count if generation["tokens"] == "input_ids" else 1
        first, later = (_inputs(interface, *sizes, count, scratch) for sizes in ((prompt, 0), (1, prompt + count // 2)))
        own = [first[number] for number in wanted.encoder_inputs]
        encode = [Benchmark.of(of_the_function(trial, ENCODE), TURN, own)] if own else []

        def of_a_step(inputs: Sequence[Data]) -> Benchmark:
            if (step := as_a_caller_steps(trial, inputs, scratch)) is None:
                raise NotTimed("its encoder fails")
            return Benchmark.of(step[0], TURN, step[1])

        return cls(count, [*encode, of_a_step(first)], of_a_step(later))

    def seconds(self) -> float:
        self.first_seconds, self.later_seconds = sum(each.seconds() for each in self.to_the_first), self.later.seconds()
        return self.first_seconds + (self.count - 1) * self.later_seconds
