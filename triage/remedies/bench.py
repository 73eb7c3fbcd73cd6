"""Make changes to a model, run it, and hold it to the original."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from triage.errors import TriageError
from triage.failures import Failure
from triage.files import digest
from triage.pipeline import Case, Run, Shortcuts, reference, run_stages
from triage.pipeline.compare import compare
from triage.pipeline.rewriting import CannotRewrite, rewritten
from triage.pipeline.runner import run_again
from triage.programs import tensors
from triage.remedies import noise, samples
from triage.remedies.change import Change, Situation
from triage.remedies.samples import Sample
from triage.stages import STAGES
from triage.toolchains import Toolchain

Changes = tuple[Change, ...]
_WARM = Shortcuts(warm=True)


class Rejected(Exception):
    """A change cannot be made, or the model would no longer compute the same. The message says which."""


class NothingToChange(Rejected):
    pass


@dataclass(frozen=True)
class Attempt:
    changes: Changes
    case: Case
    """As it was run: the changed program, with the inputs that it failed on or else the first."""
    toolchain: Toolchain
    run: Run
    compared: tuple[Sample, ...] = ()
    """The samples on which its module agreed with the original."""
    notes: tuple[str, ...] = ()

    @property
    def failure(self) -> Failure | None:
        return self.run.failure


def with_changes(case: Case, toolchain: Toolchain, changes: Sequence[Change]) -> tuple[Case, Toolchain]:
    """The options and tools after these changes. The program is as it was."""
    for change in changes:
        case = change.edit(case)
        if release := change.release:
            with suppress(TriageError):
                if Toolchain().tools(release.project).version.partition("+")[0] == release.version:
                    release = replace(release, version="current")
            toolchain = toolchain.variant(release.project, release.version)
            if release.project == "torch":
                # The user's pins were chosen for their torch.
                toolchain = Toolchain(replace(toolchain.spec, requirements=(), as_of=None))
            else:
                toolchain = toolchain.variant("torch-mlir", None)
    return case, toolchain


class Bench:
    """One model's attempts. Each export, rewritten file and attempt is made once."""

    def __init__(self, case: Case, toolchain: Toolchain, first: Run, last: str, scratch: Path) -> None:
        """`first` is a run of the unchanged model."""
        self.case, self.toolchain, self.first, self.last, self.scratch = case, toolchain, first, last, scratch
        self._exports = {self._export_key(case, toolchain): first}
        self._files: dict[str, Path | Rejected] = {}
        self._attempts: list[Attempt] = []
        self.why_not_compared = ""

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    @staticmethod
    def _export_key(case: Case, toolchain: Toolchain) -> str:
        return digest(
            case.options.export, toolchain.spec.torch, case.options.export.mode == "direct" and toolchain.spec
        )

    def _exported(self, case: Case, toolchain: Toolchain) -> Run:
        """A run that has the model's program before any rewrite."""
        key = self._export_key(case, toolchain)
        if key not in self._exports and case.format == "pytorch":
            self._exports[key] = run_stages(case, toolchain, self._folder(), last="model-run", shortcuts=_WARM)
        return self._exports.get(key, self.first)

    @cached_property
    def _of_the_file(self) -> list[Sample]:
        case, first, record = self.case, self.first, self.first.stages["inference"]
        own = [Sample(first.inputs, first.expected, record.compared_with or "")]
        if case.format == "mlir" or (case.options.compares_compilations and first.expected):
            return own
        try:
            found = samples.of_onnx(case, self.scratch / "samples")
        except reference.NoReference as why:
            self.why_not_compared = str(why)
            return []
        # `run` makes up inputs of its own. If those showed the failure, they must pass too.
        shows_it = record.failures and first.expected and found[0].is_made_up
        return [*found, replace(own[0], source=found[0].source, is_made_up=True)] if shows_it else found

    @cached_property
    def _other_examples(self) -> list[Sample]:
        case = self.case
        return [] if case.inputs or case.expected else samples.other_examples(case, self.toolchain, self._folder())

    def samples(self, changes: Changes) -> list[Sample]:
        """Those that the model is still meant for after these changes."""
        if self.case.format != "pytorch":
            found = self._of_the_file
        else:
            try:
                exported = self._exported(*with_changes(self.case, self.toolchain, changes))
                found = samples.of_export(self.case, exported, self._other_examples)
            except reference.NoReference as why:
                self.why_not_compared, found = str(why), []
        return [sample for sample in found if all(change.covers(sample) for change in changes)]

    def _gives(self, program: Path, sample: Sample) -> bool | None:
        """Whether either reference computes the sample's outputs from this program. None if neither runs it."""
        options, verdict, random = self.case.options, None, reference.random_outputs(program)
        for evaluator in ("onnxruntime", "onnx.reference")[: 1 if sample.is_made_up else 2]:
            with suppress(reference.NoReference), tempfile.TemporaryDirectory(prefix="triage-") as folder:
                outputs, _ = reference.outputs_of(
                    program, sample.inputs, Path(folder), replace(options, evaluator=evaluator)
                )
                verdict = len(outputs) == len(sample.expected) and not any(
                    compare(tensors.load(ours), tensors.load(theirs), options.tolerance)
                    for index, (ours, theirs) in enumerate(zip(outputs, sample.expected, strict=True))
                    if index not in random and theirs.text != "(ignored)"
                )
            if verdict:
                break
        return verdict

    def _rewritten(self, source: Path, changes: Changes) -> Path:
        """The source with the last of the changes, once the reference has seen that it computes the same."""
        target = self._folder() / "model.onnx"
        try:
            if not rewritten(source, target, changes[-1].rewrites, self.case.options):
                raise NothingToChange
        except CannotRewrite as why:
            raise Rejected(str(why)) from None
        for sample in self.samples(changes):
            if (gives := self._gives(target, sample)) is False:
                raise Rejected("in the reference, the changed model gives other outputs than the original")
            if gives is None and self._gives(source, sample) is not None:
                raise Rejected("the reference cannot run the changed model")
        return target

    def _program(self, exported: Run, changes: Changes) -> Path:
        program = exported.onnx or exported.mlir
        assert program
        for count, change in enumerate(changes, 1):
            if not change.rewrites:
                continue
            if (key := digest(program, change.rewrites)) not in self._files:
                try:
                    self._files[key] = self._rewritten(program, changes[:count]) if exported.onnx else NothingToChange()
                except Rejected as why:
                    self._files[key] = why
            if isinstance(found := self._files[key], Rejected):
                raise found
            program = found
        return program

    def _compared(self, compiled: Attempt, original: Path | None) -> Attempt:
        """Run a module on each sample, up to the first that fails."""
        done: list[Attempt] = []
        excuses: list[noise.Excuse] = []
        for sample in (chosen := self.samples(compiled.changes)):
            case = replace(compiled.case, inputs=sample.inputs, expected=sample.expected)
            run = run_again(case, compiled.toolchain, compiled.run, self._folder() / "run")
            if original:
                run, more = noise.excused(run, original, case.options)
                excuses += more
            done.append(replace(compiled, case=case, run=run, notes=run.stages["inference"].notes))
            if not run.stages["inference"].compared_with or run.failure:
                return done[-1]
        if not done:
            return replace(compiled, notes=(f"The module was compiled but not run: {self.why_not_compared}.",))
        notes = dict.fromkeys(note for attempt in done for note in attempt.notes)
        return replace(done[0], compared=tuple(chosen), notes=(*notes, *noise.sentences(excuses)))

    def _attempt(self, changes: Changes) -> Attempt:
        case, toolchain = with_changes(self.case, self.toolchain, changes)
        exported = self._exported(case, toolchain)
        if exported.stages["model-run"].failures or self.last == "model-run":
            return Attempt(changes, case, toolchain, exported)
        case = case.on_file(self._program(exported, changes), case.inputs, case.expected)
        if changes:
            last = min(self.last, "iree-compile", key=STAGES.index)
            run = run_stages(case, toolchain, self._folder(), last=last, shortcuts=_WARM)
            run.versions = exported.stages["model-run"].versions | run.versions
        else:
            run = self.first
        compiled = Attempt(changes, case, toolchain, run)
        is_built = run.stages["iree-compile"].status == "passed"
        return self._compared(compiled, exported.onnx) if is_built and self.last == "inference" else compiled

    def attempt(self, changes: Changes) -> Attempt:
        """The whole model with these changes. Raises Rejected."""
        if not (found := next((each for each in self._attempts if each.changes == changes), None)):
            try:
                self._attempts.append(found := self._attempt(changes))
            except TriageError as why:
                if not changes:
                    raise
                raise Rejected(str(why).rstrip(".")) from None
        return found

    def discard(self, attempt: Attempt) -> None:
        """Free the disk of an attempt that led nowhere. Its imported program is twice the size of the model."""
        if (mlir := attempt.run.mlir) and attempt.run.onnx and mlir.is_relative_to(self.scratch) and attempt.failure:
            shutil.rmtree(mlir.parent, ignore_errors=True)

    def situation(self, attempt: Attempt, failure: Failure, repro: Case | None) -> Situation:
        case, _ = with_changes(self.case, self.toolchain, attempt.changes)
        return Situation(case, attempt.toolchain, attempt.run, failure, repro, lambda: self.samples(attempt.changes))
