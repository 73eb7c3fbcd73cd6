"""Which values or sizes a module is wrong for. It is compiled once, and run on inputs that each lack one thing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triage.examiner import Examiner
from triage.failures.failure import Reason
from triage.oracles.choice import oracle_for
from triage.oracles.oracle import CannotRun, Oracle
from triage.programs import tensors
from triage.samples import conditions
from triage.samples.conditions import Arrays, Condition
from triage.samples.sample import Sample
from triage.samples.signature import Input
from triage.system.errors import BadInput
from triage.system.files import new_folder, scratch_folder
from triage.trials.parameters import settle_parameters
from triage.trials.records import Run
from triage.trials.trial import Trial

_OPERANDS = {
    "Pow": ("base", "exponent"),
    **dict.fromkeys(("Div", "Mod"), ("dividend", "divisor")),
    **dict.fromkeys(("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"), ("value", "index")),
    "OneHot": ("index",),
}
_SHUFFLES = 2
_MOST_CONDITIONS = 24
_UP_TO_BYTES = 16 << 20


def _place(number: int | None, is_alone: bool) -> str:
    """Name a value of the user's input of this number, or of one that a cut has made, to follow "a negative"."""
    if is_alone:
        return "value"
    return "operand" if number is None else f"value in input {number}"


def _inputs(run: Run, arrays: Arrays, numbers: Sequence[int | None]) -> list[Input]:
    """Each under the name that a sentence gives its values. In MLIR, no size is known to be free."""
    if run.onnx is None:
        inputs, names = [Input("", array.dtype, array.shape) for array in arrays], {}
    else:
        from triage.programs.onnx import files as onnx_files
        from triage.samples.onnx.signature import signature_of

        inputs = list(signature_of(model := onnx_files.load(run.onnx)).inputs)
        names = {
            a: b for node in model.graph.node for a, b in zip(node.input, _OPERANDS.get(node.op_type, ()), strict=False)
        }
    numbers = numbers if len(numbers) == len(inputs) else range(len(inputs))
    places = (_place(number, len(inputs) == 1 and not number) for number in numbers)
    return [replace(each, name=names.get(each.name, place)) for each, place in zip(inputs, places, strict=True)]


@dataclass
class _Experiments:
    trial: Trial
    oracle: Oracle
    inputs: Sequence[Input]
    scratch: Path

    def _samples(self, variants: Sequence[Arrays]) -> list[Sample | None]:
        assert self.oracle.recomputes
        stored = (tensors.store(new_folder(self.scratch), "input", arrays) for arrays in variants)
        return self.oracle.recomputes.expect([Sample.given(inputs, (), None) for inputs in stored])

    def _run(self, samples: Sequence[Sample | None]) -> Run | None:
        """Run the module on some samples. None unless the reference takes the first."""
        if samples[0] is None:
            return None
        oracle = replace(self.oracle, samples=list(filter(None, samples)))
        return Examiner.trial_of_the_module(self.trial, new_folder(self.scratch) / "run", oracle).run

    def holding(self, candidates: Sequence[Condition]) -> Iterator[bool]:
        """Tell, for each condition, whether the module is right without it.

        The reference is asked about all at once.
        """

        def variants(each: Condition) -> list[Arrays]:
            others = (conditions.shuffled(self.inputs, each.without, seed) for seed in range(_SHUFFLES))
            return [each.without, *others, *filter(None, [each.also_with])]

        groups = list(map(variants, candidates))
        samples = iter(self._samples([arrays for group in groups for arrays in group]) if groups else ())
        for group in groups:
            found = [next(samples) for _ in group]
            right, wrong = self._run(found[: _SHUFFLES + 1]), found[_SHUFFLES + 1 :]
            passes = bool(right and right.agreement and not right.failure)
            yield passes and (not wrong or bool((other := self._run(wrong)) and other.failure))

    def fails_on(self, arrays: Arrays) -> bool:
        """The control. A module that is right even on the inputs that it failed on tells nothing of others."""
        run = self._run(self._samples([arrays]))
        return run is None or run.failure is not None

    def first(self, candidates: Sequence[Condition]) -> Condition | None:
        found = next((each for each, holds in zip(candidates, self.holding(candidates), strict=True) if holds), None)
        for nearer, holds in zip(found.nearer, self.holding(found.nearer), strict=True) if found else ():
            if not holds:
                break
            found = nearer
        return found


def reason_in_the_data(compiled: Trial, op: str | None, numbers: Sequence[int | None] = ()) -> Reason | None:
    """Find the values or sizes that a compiled module is wrong for. None if its failure is not about the data. For a
    cut, `numbers` says which of the original's inputs each of its own is.
    """
    with scratch_folder() as scratch, suppress(CannotRun, BadInput):
        run = replace(compiled.run, stages=dict(compiled.run.stages))
        trial = Trial(compiled.case.without_search(), compiled.toolchain, run)
        settle_parameters(trial)
        oracle = oracle_for(trial, scratch)
        arrays = list(map(tensors.load, run.inputs or oracle.samples[0].inputs))
        if oracle.recomputes is None or sum(array.nbytes for array in arrays) > _UP_TO_BYTES:
            return None
        if len(inputs := _inputs(run, arrays, numbers)) != len(arrays):
            return None
        candidates = [*conditions.of_sizes(inputs, arrays), *conditions.of_values(inputs, arrays)]
        experiments = _Experiments(trial, oracle, inputs, scratch)
        if (found := experiments.first(candidates[:_MOST_CONDITIONS])) and experiments.fails_on(arrays):
            text = f"{op or 'The program'} fails only {found.before}, and passes {found.after}."
            return Reason(found.kind, found.subject, text, condition=f"only {found.before}", change=found.after)
    return None
