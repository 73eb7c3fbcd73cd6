"""Make changes to a model, run it, and hold it to the original."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

from triage.case import DEFAULT_TIMEOUT, Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.oracles.choice import oracle_for
from triage.oracles.oracle import CannotRun, Oracle
from triage.programs import tensors
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.pytorch.progress import ExportProgress
from triage.remedies import faithful
from triage.remedies.needs import Needs
from triage.remedies.remedy import Lossy, NothingToChange, Rejected, Remedy, Situation
from triage.rewrites.apply import CannotRewrite, rewritten
from triage.samples.ranges import SizeRange
from triage.samples.sample import Agreement, Sample
from triage.stages import STAGES
from triage.system.errors import TriageError
from triage.system.files import digest, new_folder
from triage.system.processes.ssh import ConnectionLost
from triage.toolchains import Toolchain, ToolchainSpec
from triage.trials.records import Run, StageRecord
from triage.trials.trial import DISK_FULL, Trial
from triage.verdicts import Outcome

Changes = tuple[Remedy, ...]

_LEAST_PATIENCE = 120
"""Seconds, and one more for each op and each MB. The slowest real model takes about a quarter of that."""


@dataclass(frozen=True)
class Attempt(Trial):
    """The trial of a model with some changes. Its case has the inputs that it failed on, or else the first."""

    changes: Changes
    notes: tuple[str, ...] = ()

    @property
    def compared(self) -> Agreement | None:
        """What its module agreed with the original on, if it did."""
        return None if self.failure else self.run.agreement

    @property
    def failure(self) -> Failure | None:
        return self.run.failure


def with_changes(case: Case, toolchain: Toolchain, changes: Sequence[Remedy]) -> tuple[Case, Toolchain]:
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


@contextmanager
def _rejecting(changes: Changes) -> Iterator[None]:
    """What is wrong with the unchanged model is for the user to hear."""
    try:
        yield
    except TriageError as why:
        if not changes:
            raise
        raise Rejected(str(why).rstrip(".")) from None


def _reached(run: Run) -> Run:
    """End the search if the other machine is gone. Each change would seem to fail."""
    if run.failure and run.failure.is_a_lost_connection:
        raise ConnectionLost(run.failure.message)
    return run


def _sample_of(run: Run, samples: Sequence[Sample]) -> Sample | None:
    """Find the sample that has the inputs of a run."""
    inputs = [tensors.load(data).tobytes() for data in run.inputs]
    shapes = tuple(map(tensors.shape_of, run.inputs))
    alike = (sample for sample in samples if tuple(map(tensors.shape_of, sample.inputs)) == shapes)
    return next((each for each in alike if [tensors.load(data).tobytes() for data in each.inputs] == inputs), None)


class Bench:
    """One model's attempts. Each export, rewritten file and attempt is made once."""

    def __init__(self, unchanged: Trial, last: str, scratch: Path) -> None:
        """Start from the unchanged model's trial. No attempt is timed here, so none fails for being slow."""
        case, toolchain, first = unchanged.case, unchanged.toolchain, unchanged.run
        if first.failure and first.failure.is_slow:
            passed = replace(first.stages["inference"], status="passed", failures=())
            first = replace(first, stages=first.stages | {"inference": passed})
        self.no_machine: Failure | None = None
        """Why a module could not be run at all. Its attempt then has no failure, and is not compared."""
        first = self._as_far_as_it_can_run(first)
        self.case, self.toolchain, self.first, self.last, self.scratch = case, toolchain, first, last, scratch
        self._exports = {self._export_key(case, toolchain): first}
        self._files: dict[str, Path | Rejected] = {}
        self._doubts: dict[tuple[Path, Path, bool], Rejected | None] = {}
        self._builds: dict[str, Run] = {}
        self._attempts: list[Attempt] = []
        self._examiners: dict[ToolchainSpec, Examiner] = defaultdict(Examiner)
        self._examiners[toolchain.spec].knows(first)
        self._oracles: dict[str, Oracle | CannotRun] = {}

    def _run(self, case: Case, toolchain: Toolchain, last: str) -> Run:
        return _reached(self._examiners[toolchain.spec].trial_in(new_folder(self.scratch), case, toolchain, last).run)

    def _as_far_as_it_can_run(self, run: Run) -> Run:
        failure = run.failure
        if not (failure and failure.stage == "inference" and failure.kind == "environment"):
            return run
        if failure.is_a_lost_connection or failure.signature == DISK_FULL:
            return run
        self.no_machine = failure
        return replace(run, stages=run.stages | {"inference": CannotRun(failure.message.rstrip(".")).record})

    @staticmethod
    def _export_key(case: Case, toolchain: Toolchain) -> str:
        return digest(case.options.export, toolchain.spec.torch, case.route != "onnx" and toolchain.spec)

    def _exported(self, case: Case, toolchain: Toolchain) -> Run:
        """A run that has the model's program before any rewrite."""
        key = self._export_key(case, toolchain)
        if key not in self._exports and case.is_pytorch:
            self._exports[key] = self._run(case, toolchain, "model-run")
        return self._exports.get(key, self.first)

    def _oracle(self, changes: Changes) -> Oracle:
        """The original's, with the samples that the model is still meant for. Raises CannotRun."""
        case, toolchain = with_changes(self.case, self.toolchain, changes)
        key = digest(case.is_pytorch and self._export_key(case, toolchain), case.options.search)
        if key not in self._oracles:
            run = self._exported(case, toolchain)
            if run.stages["model-run"].failures:
                raise CannotRun("its export has failed")
            case = self.case.with_options(export=case.options.export, search=case.options.search)
            if run.stages["iree-compile"].status != "passed":
                case = case.with_options(reference_flags=None, reference_iree=None)
            trial = Trial(case, toolchain, run if case.is_pytorch else replace(run, folder=new_folder(self.scratch)))
            try:
                self._oracles[key] = oracle_for(trial, new_folder(self.scratch))
            except CannotRun as why:
                self._oracles[key] = why
        if isinstance(oracle := self._oracles[key], CannotRun):
            raise oracle
        return replace(oracle, samples=[each for each in oracle.samples if all(c.covers(each) for c in changes)])

    def oracle_of(self, attempt: Attempt) -> Oracle | None:
        """Return what an attempt's module is to be held to, if there is a reference."""
        with suppress(CannotRun, TriageError):
            if not self.case.is_mlir:
                return self._oracle(attempt.changes)
            # The attempt's own case is pinned to one sample.
            case, run = self._compile(attempt.changes).case, replace(attempt.run, folder=new_folder(self.scratch))
            (run.folder / "model.vmfb").symlink_to((attempt.run.folder / "model.vmfb").resolve())
            return oracle_for(Trial(case, attempt.toolchain, run), self.scratch)
        return None

    def samples(self, changes: Changes) -> Sequence[Sample]:
        try:
            return self._oracle(changes).samples
        except CannotRun:
            return ()

    def input_names(self, changes: Changes) -> list[str]:
        """Name the inputs of the model's ONNX, if it has one."""
        model = self._exported(*with_changes(self.case, self.toolchain, changes)).onnx
        return [value.name for value in onnx_graphs.real_inputs(onnx_files.load(model).graph)] if model else []

    def needs(self, changes: Changes = ()) -> Needs:
        """Return what must stay when a model that has these changes gets one more."""
        return Needs(self.case, lambda: self.samples(changes))

    def _rewritten(self, source: Path, change: Remedy) -> Path:
        """Make one change to an ONNX file. Raises Rejected."""
        if (key := digest(source, change.rewrites)) not in self._files:
            target = new_folder(self.scratch) / "model.onnx"
            try:
                is_changed = rewritten(source, target, change.rewrites, self.case.options)
                self._files[key] = target if is_changed else NothingToChange()
            except CannotRewrite as why:
                self._files[key] = Rejected(str(why))
        if isinstance(found := self._files[key], Rejected):
            found.change = change
            raise found
        return found

    def _doubt(self, source: Path, target: Path, changes: Changes) -> Rejected | None:
        """Have the reference compare a rewritten file with the original, and on extreme values with its source."""
        change = changes[-1]
        if (key := (source, target, change.is_lossy)) not in self._doubts:
            doubt = None
            with suppress(CannotRun):
                oracle = self._oracle(changes)
                if any(each.compared and each.run.onnx == target for each in self._attempts):
                    # Its module has agreed with the original on all samples, which says more than the reference can.
                    oracle = replace(oracle, samples=oracle.samples[:1])
                if difference := faithful.how_it_differs(target, source, oracle, self.case.options):
                    doubt = Rejected(difference)
                elif not change.is_lossy and (edge := faithful.extreme_that_differs(target, source, oracle, self.case)):
                    doubt = Lossy(f"With {change.text}, it gives other outputs than the original for {edge}.")
            self._doubts[key] = doubt
        return self._doubts[key]

    def _require_faithful_rewrites(self, exported: Run, changes: Changes) -> None:
        """Reject the first rewrite after which the model computes something else. Most often one look clears all."""
        counts = [count for count, change in enumerate(changes, 1) if change.rewrites]
        programs = [self._program(exported, changes[:count]) for count in (0, *counts)]
        steps = list(zip(pairwise(programs), counts, strict=True))
        unseen = [(files, count) for files, count in steps if (*files, changes[count - 1].is_lossy) not in self._doubts]
        is_plain = len(unseen) > 1 and not any(change.is_lossy for change in changes)
        if is_plain and self._doubt(programs[0], programs[-1], changes) is None:
            return
        for (source, target), count in steps:
            if doubt := self._doubt(source, target, changes[:count]):
                doubt.change = changes[count - 1]
                raise doubt

    def _require_a_faithful_export(self, exported: Run, changes: Changes) -> None:
        """Reject another exporter's program if its trace has kept only one side of a branch."""
        traced = "; ".join(ExportProgress.read(exported.folder).traced_away)
        if exported.onnx is None or not traced or exported is self.first:
            return
        with suppress(CannotRun):
            if why := faithful.how_it_differs(exported.onnx, None, self._oracle(changes), self.case.options):
                raise Rejected(f"{traced}, and {why}")
        if not any(change.is_lossy for change in changes):
            raise Lossy

    def _program(self, exported: Run, changes: Changes) -> Path:
        program = exported.onnx or exported.mlir
        assert program
        for change in (change for change in changes if change.rewrites):
            if not exported.onnx:
                raise NothingToChange
            program = self._rewritten(program, change)
        return program

    def applicable(self, changes: Changes) -> Changes:
        """Leave out each rewrite that cannot be made after the changes before it, or that would change nothing."""
        if not any(change.rewrites for change in changes):
            return changes
        exported = self._exported(*with_changes(self.case, self.toolchain, changes))
        kept: Changes = ()
        for change in changes:
            with suppress(Rejected):
                if change.rewrites and exported.onnx:
                    self._program(exported, (*kept, change))
                kept = (*kept, change)
        return kept

    def _inferred(self, case: Case, toolchain: Toolchain, compiled: Run, changes: Changes) -> Run:
        """Run a compiled module against the original's oracle. MLIR is never rewritten, so it is its own original."""
        try:
            oracle = None if self.case.is_mlir else self._oracle(changes)
        except CannotRun as why:
            return replace(compiled, stages=compiled.stages | {"inference": why.record})
        untimed = Trial(case.with_options(max_slowdown=None), toolchain, compiled)
        run = Examiner.trial_of_the_module(untimed, new_folder(self.scratch) / "run", oracle).run
        return self._as_far_as_it_can_run(_reached(run))

    def _built(self, case: Case, toolchain: Toolchain) -> Run:
        """Import and compile a program. The samples make no difference to that."""

        def key_of(case: Case, toolchain: Toolchain) -> str:
            return digest(case.model.path, case.without_search().options, toolchain.spec)

        key = key_of(case, toolchain)
        was_tried = self.first.failure or self.first.stages["iree-compile"].argv
        if was_tried and key == key_of(self.case, self.toolchain):
            return replace(self.first, stages=self.first.stages | {"inference": StageRecord()})
        if key not in self._builds:
            case = case.with_options(timeout=self._patience(case))
            self._builds[key] = self._run(case, toolchain, min(self.last, "iree-compile", key=STAGES.index))
        return self._builds[key]

    def _patience(self, case: Case) -> float:
        """Choose the time limit for building a changed ONNX model. One that hangs should not cost a whole timeout."""
        if not case.is_onnx or case.options.timeout != DEFAULT_TIMEOUT:
            return case.options.timeout
        ended = [run for run in (self.first, *self._builds.values()) if not (run.failure and run.failure.is_timeout)]
        longest = max((run.stages["iree-compile"].seconds for run in ended), default=0)
        model = onnx_files.load(case.path)
        ops, megabytes = onnx_graphs.count_ops(model), onnx_files.weight_bytes(model) >> 20
        return min(DEFAULT_TIMEOUT, round(max(_LEAST_PATIENCE + ops + megabytes, 4 * longest)))

    def _compile(self, changes: Changes) -> Attempt:
        case, toolchain = with_changes(self.case, self.toolchain, changes)
        exported, search = self._exported(case, toolchain), case.options.search
        if exported.stages["model-run"].failures:
            return Attempt(case, toolchain, exported, changes)
        notes = exported.stages["model-run"].notes
        if self.last == "model-run":
            return Attempt(case, toolchain, exported, changes, notes)
        program, run = self._program(exported, changes), self.first
        case = replace(case.on_file(program), inputs=case.inputs, expected=case.expected).with_options(search=search)
        if changes:
            run = self._built(case, toolchain)
            run.versions = exported.stages["model-run"].versions | run.versions
        return Attempt(case, toolchain, run, changes, notes)

    def _require_the_same_model(self, changes: Changes) -> None:
        exported = self._exported(*with_changes(self.case, self.toolchain, changes))
        if not exported.stages["model-run"].failures:
            self._require_a_faithful_export(exported, changes)
            if self.last != "model-run":
                self._require_faithful_rewrites(exported, changes)

    def compiled(self, changes: Changes) -> Attempt:
        """The whole model with these changes, but not run. Raises Rejected."""
        with _rejecting(changes):
            self._require_the_same_model(changes)
            return self._compile(changes)

    def _attempt(self, changes: Changes) -> Attempt:
        compiled = self._compile(changes)
        case, toolchain, run, notes = compiled.case, compiled.toolchain, compiled.run, compiled.notes
        exported = self._exported(*with_changes(self.case, self.toolchain, changes))
        if exported.stages["model-run"].failures or self.last == "model-run":
            return compiled
        if changes and run.stages["iree-compile"].status == "passed" and self.last == "inference":
            run = self._inferred(case, toolchain, run, changes)
        if run.failure and run.failure.is_wrong_numbers and self.case.route != "onnx" and self.case.is_pytorch:
            # Only PyTorch can tell what a part of its graph should give.
            whole = replace(run, stages=run.stages | {"model-run": exported.stages["model-run"]})
            case, run = with_changes(self.case, self.toolchain, changes)[0], whole if changes else run
        elif run.inputs or run.expected:
            case = case.on_file(case.path, run.inputs, run.expected)
        return Attempt(case, toolchain, run, changes, (*notes, *run.stages["inference"].notes))

    def known(self, changes: Changes) -> Attempt | None:
        """Return the attempt with these changes, if it has been made."""
        return next((each for each in self._attempts if each.changes == changes), None)

    def candidate(self, changes: Changes) -> Attempt:
        """Build the model with these changes, and run it up to the first sample on which it is wrong.

        The reference has not seen the changed model, so a failure may be the fault of a change. Raises Rejected.
        """
        if not (found := self.known(changes)):
            with _rejecting(changes):
                self._attempts.append(found := self._attempt(changes))
        return found

    def attempt(self, changes: Changes) -> Attempt:
        """Build and run the model with these changes, once the reference has seen that it computes the same.

        Raises Rejected.
        """
        with _rejecting(changes):
            self._require_the_same_model(changes)
        return self.candidate(changes)

    def at_a_glance(self, changes: Changes) -> Attempt:
        """Build a candidate, and run it only on its first sample and on those that have shown another one wrong.

        A failure counts as that of the `candidate`. A pass does not. Raises Rejected.
        """
        failed = [each.run for each in self._attempts if each.failure and each.failure.stage == "inference"]
        telling = [*self.samples(changes)[:1], *(_sample_of(run, self.samples(changes)) for run in failed)]
        inputs = [sample.inputs for sample in telling if sample]
        with _rejecting(changes):
            return self._attempt((*changes, Remedy("at a glance", covers=lambda sample: sample.inputs in inputs)))

    def _outcome_at(self, changes: Changes, size: SizeRange) -> Outcome:
        """Run a module on one made-up sample of a size. DIFFERENT if the model itself does not take that size."""
        at_the_size = Remedy(
            str(size),
            edit=lambda case: case.without_search().with_sizes([*case.options.search.sizes, size]),
            covers=lambda sample: sample.label.kind == "typical",
        )
        with suppress(TriageError, Rejected):
            if self.samples(changes := (*changes, at_the_size)):
                if (attempt := self._attempt(changes)).failure:
                    return Outcome.SAME
                if attempt.compared:
                    return Outcome.PASSES
        return Outcome.DIFFERENT

    def passes_again(self, attempt: Attempt) -> bool:
        """Whether the module that passed does so a second time. One that reads stray memory may not."""
        compiled = self._compile(attempt.changes)
        return self._inferred(compiled.case, compiled.toolchain, compiled.run, attempt.changes).failure is None

    def _delete(self, folder: Path) -> None:
        """Delete a folder if the bench made it. An attempt may also have the folder of the user's own result."""
        if folder.is_relative_to(self.scratch) and folder != self.scratch:
            shutil.rmtree(folder, ignore_errors=True)

    def _forget(self, folder: Path) -> None:
        """Delete the folder of a build, which is made again if it is asked for."""
        self._builds = {key: run for key, run in self._builds.items() if run.folder != folder}
        self._attempts = [each for each in self._attempts if not (each.run.mlir and each.run.mlir.parent == folder)]
        self._delete(folder)

    def discard(self, attempt: Attempt) -> None:
        """Free the disk of an attempt that failed. Its imported program is twice the size of the model."""
        if attempt.failure and attempt.run.onnx and attempt.run.mlir and attempt.changes[-1].is_a_cure:
            self._forget(attempt.run.mlir.parent)

    def free(self, compiled: Attempt) -> None:
        """Delete the folder of a tuning candidate that is no faster."""
        self._forget(compiled.run.folder)

    def situation(self, attempt: Attempt, failure: Failure, repro: Case | None) -> Situation:
        case, _ = with_changes(self.case, self.toolchain, attempt.changes)
        earlier = (with_changes(self.case, self.toolchain, attempt.changes[:n])[0] for n in range(len(attempt.changes)))
        return Situation(
            case,
            attempt.toolchain,
            attempt.run,
            failure,
            repro,
            lambda: self.samples(attempt.changes),
            ExportProgress.read(self.export_of(attempt)),
            frozenset(each.route for each in earlier),
            failing_sample=lambda: self.failing_sample(attempt),
            outcome_at=cache(partial(self._outcome_at, attempt.changes)),
        )

    def export_of(self, attempt: Attempt) -> Path:
        """The folder of its model-run stage."""
        return self._exported(*with_changes(self.case, self.toolchain, attempt.changes)).folder

    def failing_sample(self, attempt: Attempt) -> Sample | None:
        """The sample on which an attempt failed, among those that it was held to."""
        return _sample_of(attempt.run, self.samples(attempt.changes))
