"""What must stay while a model is changed: its target, the inputs that its user named, and its dynamic sizes.

A remedy that breaks a stated need is never taken. One that breaks a need which triage has only inferred, such as the
cache or a size that the file leaves open, says so in `gives_up`, and comes last.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from triage.case import Case
from triage.remedies.remedy import Remedy
from triage.samples.sample import Sample, spelt
from triage.toolchains import targets


def _target_of(case: Case) -> set[str | None]:
    options = case.options
    return {options.backend, options.target, *filter(targets.describes_the_target, options.compile_flags)} - {None}


@dataclass(frozen=True)
class Needs:
    """What the user has stated, in the options and the data of the unchanged model."""

    case: Case
    samples: Callable[[], Sequence[Sample]]
    """The inputs that the model is meant for so far. They are made when first asked for."""

    @property
    def names_its_inputs(self) -> bool:
        """Whether the user has given data or shapes."""
        return bool(self.case.inputs or self.case.model.test_data or self.case.options.input_shapes)

    def is_wanted_anyway(self, change: Remedy) -> bool:
        """Tell whether a change fixes the sizes at those that the user gave, which `--speed` does in any case."""
        return change.fixes_sizes and self.names_its_inputs and self.case.options.max_slowdown is not None

    @property
    def _has_dynamic_sizes(self) -> bool:
        export, stated = self.case.options.export, self.case.options.search.sizes
        return bool(export.dynamic or export.dynamic_names) or any(each.low != each.high for each in stated)

    def _is_stated(self, sample: Sample) -> bool:
        has_the_users_shapes = sample.label.kind == "typical" and bool(self.case.options.input_shapes)
        return sample.label.is_needed or has_the_users_shapes or not sample.is_made_up

    def broken_by(self, change: Remedy) -> str | None:
        """Say which stated need a change would break, if any."""
        if not _target_of(self.case) <= _target_of(change.edit(self.case)):
            return "the module would not be for your target"
        if change.fixes_sizes and self._has_dynamic_sizes:
            return "you have asked for dynamic sizes"
        for sample in self.samples() if change.gives_up else ():
            if self._is_stated(sample) and not change.covers(sample):
                return f"it leaves out inputs that you need, of {spelt(sample.shapes)}"
        return None
