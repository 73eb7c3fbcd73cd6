"""What a remedy looks at, and what it proposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from onnx import ModelProto

from triage.case import Case
from triage.failures import Failure
from triage.programs.onnx import files as onnx_files
from triage.pytorch.progress import ExportProgress
from triage.rewrites.apply import Rewrite
from triage.samples.ranges import SizeRange
from triage.samples.sample import Sample
from triage.system.files import digest
from triage.trials.trial import Trial
from triage.verdicts import Outcome


class Rejected(Exception):
    """A change cannot be made, or the model would no longer compute the same. The message says which."""

    change: "Remedy | None" = None
    """The one to blame, if that is known."""


class NothingToChange(Rejected):
    pass


class Lossy(Rejected):
    """A change turns out to lose something, so all others come first. The message, if any, is its limit."""


@dataclass(frozen=True)
class Release:
    project: str
    version: str
    is_newer: bool

    def __str__(self) -> str:
        return f"{'IREE' if self.project == 'iree' else self.project} {self.version}"


@dataclass(frozen=True)
class Remedy:
    """One change to a model, its options or its tools."""

    text: str
    rewrites: Sequence[Rewrite] = ()
    edit: Callable[[Case], Case] = field(default=lambda case: case, compare=False)
    release: Release | None = None
    limit: str | None = None
    """What it costs, as a sentence."""
    gives_up: str | None = None
    """What the model then lacks of that which its user may need. Completes "It runs, but ..."."""
    fixes_sizes: bool = False
    """The changed model has no dynamic size left."""
    lacks_only_the_smallest: bool = False
    """All that it gives up is a few sizes at the lower end, where a model's inner tensors are often empty."""
    covers: Callable[[Sample], bool] = field(default=lambda sample: True, compare=False)
    """Whether the changed model is still meant for these inputs."""
    made_for: "Callable[[Sample], Remedy] | None" = field(default=None, compare=False)
    """For a change that covers only some inputs, the same change for others."""
    fits_the_repro: bool = True
    """False if it needs the whole model's inputs or context, so that the repro can say nothing about it."""
    is_a_cure: bool = field(default=True, compare=False)
    """False if it only says which inputs the module is wrong for, so that it is no workaround."""
    is_lossy: bool = False
    """It is taken although it was seen to lose something."""

    def followed_by(self, then: "Remedy") -> "Remedy":
        """One change, with the other's edit and rewrites after its own."""
        made_for = self.made_for
        return replace(
            self,
            text=f"{self.text}, and {then.text}",
            rewrites=[*self.rewrites, *then.rewrites],
            edit=lambda case: then.edit(self.edit(case)),
            made_for=(lambda sample: made_for(sample).followed_by(then)) if made_for else None,
        )

    def as_lossy(self, loss: Lossy) -> "Remedy":
        """Mark the change as one that is taken although it loses something."""
        return replace(self, is_lossy=True, limit=self.limit or str(loss) or None)

    @property
    def only_folds(self) -> bool:
        return [rewrite.name for rewrite in self.rewrites] == ["folding"]

    @property
    def is_an_upgrade(self) -> bool:
        return self.release is not None and self.release.is_newer

    @property
    def name(self) -> str:
        """A key that tells it from the other changes that one failure is offered, in any run."""
        return digest(
            self.text, self.limit, self.is_lossy, [rewrite.arguments.get("nodes") for rewrite in self.rewrites]
        )


@dataclass(frozen=True)
class Situation(Trial):
    """The trial in which a model failed. Its case has the options of the changes so far, and its run their program."""

    failure: Failure
    repro: Case | None
    samples: Callable[[], Sequence[Sample]]
    """The inputs that the changed model is still meant for. They are made when first asked for."""
    exported: ExportProgress = field(default_factory=ExportProgress)
    """What the export of a PyTorch model has written down."""
    routes: frozenset[str] = frozenset()
    """The routes of export that the changes so far have left."""
    repro_failure: Failure | None = None
    """The failure as the repro shows it, if that is known to be another way than the model does."""
    failing_sample: Callable[[], Sample | None] = lambda: None
    """The one among `samples` on which the module went wrong."""
    outcome_at: Callable[[SizeRange], Outcome] = lambda size: Outcome.DIFFERENT
    """Tells whether the module is right on one sample that has this size."""

    @property
    def reason(self) -> str | None:
        return self.failure.reason.kind if self.failure.reason else None

    @cached_property
    def model(self) -> ModelProto:
        assert self.run.onnx
        return onnx_files.load(self.run.onnx)
