"""The one question: does this case, with this toolchain, show this failure?

`run` asks once, `reduce` varies the case, `bisect` the toolchain, and diagnosis the options. Only the examiner
judges a run, repeats it, journals the verdict and watches the clock.
"""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from triage import batches
from triage.case import Case
from triage.failures import Failure
from triage.failures.failure import NO_FRAMES
from triage.oracles.oracle import Oracle
from triage.pipeline import identity
from triage.pipeline.runner import run_again, run_stages
from triage.programs.tensors import shape_of
from triage.stages import STAGES
from triage.system.documents import Malformed, as_json, from_json
from triage.system.files import Journal, digest, scratch_folder
from triage.system.processes import thread_pool, until
from triage.toolchains import Toolchain
from triage.trials.records import Run
from triage.trials.trial import Shortcuts, Trial, traces_of
from triage.verdicts import Match, Outcome, Verdict

FLAKY_REPEATS = 8
"""If the failure is intermittent, a case counts as passing only after so many passing runs."""
STUDY_SECONDS = 10.0
"""No further run of a study starts once it has taken this long."""
_STEADY_RUNS = 3


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    spares_first_test: bool = False
    """So that a command that is run again and again makes progress, however little time it gets."""
    start: float = field(default_factory=time.monotonic)

    @property
    def end(self) -> float:
        return self.start + self.seconds

    @property
    def left(self) -> float:
        return self.end - time.monotonic()


@dataclass
class Examiner:
    """Questions may be asked from several threads. Only `learn` changes how they are judged."""

    failure: Failure | None = None
    """With None, any failure counts as the same, unless it is the environment's."""
    match: Match = Match.SIGNATURE
    repeats: int = 1
    journal: Journal | None = None
    budget: Budget = field(default_factory=Budget)
    shortcuts: Shortcuts = field(default_factory=lambda: Shortcuts(warm=True, traces={}))
    tests: int = 0
    """How many runs it has made."""

    def knows(self, run: Run) -> None:
        """Take note of a run with the tools that will be asked about. Its crash need not be symbolized again."""
        if self.shortcuts.traces is not None:
            self.shortcuts.traces.update(traces_of(run.failures))

    def last_stage(self, toolchain: Toolchain) -> str:
        """How far a case must get to have passed."""
        stage = self.failure.stage if self.failure else None
        if stage == "torch-mlir" and toolchain.spec.torch_mlir is None:
            return "iree-compile"
        return stage if stage in STAGES else STAGES[-1]

    @contextmanager
    def within(self, budget: Budget) -> Iterator[None]:
        """Hold the block's trials to a budget. One that the budget ends raises OverBudget."""
        before, self.budget = self.budget, budget
        try:
            yield
        finally:
            self.budget = before

    def trial_in(
        self, folder: Path, case: Case, toolchain: Toolchain, last: str | None = None, phase: str | None = None
    ) -> Trial:
        """Run a case once in a folder, up to `last` or else the failure's stage. The compiler stops after `phase`."""
        end = math.inf if self.budget.spares_first_test and not self.tests else self.budget.end
        # The user's pattern may look for a symbol, so their crashes are always symbolized.
        traces = None if case.test and case.test.match else self.shortcuts.traces
        with until(end):
            trial = run_stages(
                case.for_failures_of(self.failure.kind) if self.failure else case,
                toolchain,
                folder,
                last=last or self.last_stage(toolchain),
                shortcuts=replace(self.shortcuts, phase=phase, traces=traces),
            )
        self.tests += 1
        return trial

    @contextmanager
    def trial(
        self, case: Case, toolchain: Toolchain, last: str | None = None, phase: str | None = None
    ) -> Iterator[Trial]:
        """Run a case as `trial_in` does, in a folder that is removed after the block."""
        with scratch_folder() as folder:
            yield self.trial_in(folder, case, toolchain, last, phase)

    @staticmethod
    def trial_of_the_module(compiled: Trial, folder: Path, oracle: Oracle | None = None) -> Trial:
        """Run a trial's module in a new folder, without compiling it again, on its case's data or the oracle's."""
        return run_again(compiled, folder, oracle)

    def judge(self, case: Case, run: Run) -> Verdict:
        """What a finished run says."""
        found = self._outcome(case, run)
        return replace(found, versions=run.versions, read=run.read, is_timed=bool(run.speed), module=run.module)

    def _outcome(self, case: Case, run: Run) -> Verdict:
        sought, first, test = self.failure, run.failure, case.test
        if first is None:
            return self._without_failure(case, run)
        if test and (test.script or test.match):
            log = run.log(first.stage).read_text("utf-8", "replace")
            same = test.match is None or bool(re.search(test.match, log))
        elif sought is None:
            same = first.kind != "environment"
        elif seen := next((seen for seen in run.failures if self.match.holds(sought, seen)), None):
            sites = sought.signatures if len(sought.signatures) > 1 else ()
            return Verdict(Outcome.SAME, seen.also_seen_as(sites), seen.message)
        elif self.match.may_hold(sought, first):
            return Verdict(Outcome.SAME, first, "a crash, matched without its signature", guessed=True)
        else:
            same = False
        return Verdict(Outcome.SAME if same else Outcome.DIFFERENT, first, first.message)

    def _without_failure(self, case: Case, run: Run) -> Verdict:
        """Judge a run that has no failure.

        A run has passed only if it got as far as the failure, and for wrong numbers, compared them.
        """
        sought, inference = self.failure, run.stages["inference"]
        if undecided := [record for record in run.stages.values() if record.undecided]:
            return Verdict(Outcome.DIFFERENT, why=" ".join(undecided[0].notes))
        if sought is None and run.cannot_tell and case.options.finds_reference:
            return Verdict(Outcome.DIFFERENT, why=run.cannot_tell)
        if sought and sought.stage == "inference" and not case.has_own_command:
            ran = inference.compared_with if sought.is_wrong_numbers else inference.status == "passed"
            if not ran or (sought.is_slow and not (run.speed and run.speed.reference)):
                return Verdict(Outcome.DIFFERENT, why=" ".join(inference.notes))
            if sought.signature.startswith("numerics: values") and all(0 in shape_of(data) for data in run.expected):
                return Verdict(Outcome.DIFFERENT, why="Its results are empty.")
        return Verdict(Outcome.PASSES)

    def _once(self, case: Case, toolchain: Toolchain, last: str | None, phase: str | None) -> Verdict:
        with self.trial(case, toolchain, last, phase) as trial:
            return self.judge(case, trial.run)

    def insist(self, attempt: Callable[[], Verdict], patience: int = 1) -> Verdict:
        """Repeat an attempt until it shows the failure, as often as the failure's flakiness calls for."""
        for _ in range(self.repeats * patience if self.repeats > 1 else 1):
            if (found := attempt()).same:
                break
        return found

    def ask(self, case: Case, toolchain: Toolchain, last: str | None = None, phase: str | None = None) -> Verdict:
        """Get the verdict on a case, up to `last` or else the failure's stage. The compiler stops after `phase`."""
        return self.insist(lambda: self._once(case, toolchain, last, phase))

    def can_ask_about_many(self, case: Case, toolchain: Toolchain) -> bool:
        """Tell whether the failure is an error of the compiler that shows every time, and so points at its function."""
        failure = self.failure
        is_an_error = failure and failure.stage == "iree-compile" and not (failure.is_crash or failure.is_about_time)
        is_an_error = is_an_error and not (failure and failure.is_too_big)
        is_plain = case.is_onnx and case.test is None and toolchain.spec.torch_mlir is None
        return bool(is_an_error) and is_plain and self.repeats == 1

    def _imported(self, case: Case, toolchain: Toolchain) -> str | None:
        with self.trial(case, toolchain, "onnx-import") as trial:
            mlir = trial.run.mlir
            if trial.run.failure or mlir is None or mlir.stat().st_size > batches.MOST_BYTES:
                return None
            return text if batches.can_be_joined(text := mlir.read_text("utf-8")) else None

    def ask_about_many(
        self, cases: Sequence[Case], toolchain: Toolchain, phase: str | None = None, jobs: int = 1
    ) -> list[Outcome | None]:
        """Get the outcomes of small ONNX cases that have the same options, from a few compilations of them all.

        None is for a case that cannot share a module. An outcome that counts must be confirmed with `ask`, since the
        functions of one module may affect each other.
        """
        with thread_pool(jobs) as pool:
            texts = dict(enumerate(pool.map(lambda case: self._imported(case, toolchain), cases)))
        numbers = [number for number, text in texts.items() if text]

        def compiled(chosen: Sequence[int]) -> batches.Located[int]:
            with scratch_folder() as folder:
                text = batches.joined([texts[number] or "" for number in chosen])
                (path := folder / "many.mlir").write_text(text, "utf-8")
                run = self.trial_in(folder, cases[0].on_file(path), toolchain, "iree-compile", phase).run
                return batches.located(run, text, "  func.func ", chosen)

        found: dict[int, Outcome | None] = dict.fromkeys(numbers, Outcome.PASSES)
        for number, failure in batches.failing_ones(numbers, compiled):
            if self.failure and self.match.holds(self.failure, failure):
                found[number] = Outcome.SAME
            elif found[number] is Outcome.PASSES:
                # What the machine or the joining may have caused says nothing about the case.
                found[number] = Outcome.DIFFERENT if failure.traits.has_culprit and failure.line else None
        return [found.get(number) for number in range(len(cases))]

    def study(self, case: Case, toolchain: Toolchain, last: str | None = None, *, fails: bool = False) -> Verdict:
        """Run a case several times, to see whether its failure is flaky, or is a crash with several sites.

        If one run shows the failure, or the case is known to have it (`fails`), every crash of the case is that
        failure: code that reads stray memory crashes at another site from run to run.
        """
        judge, samples, start = replace(self, repeats=1), list[Verdict](), time.monotonic()
        while len(samples) < FLAKY_REPEATS and (not samples or time.monotonic() - start < STUDY_SECONDS):
            samples.append(found := judge.ask(case, toolchain, last))
            if found.same and judge.failure is None:
                judge.failure = found.seen
            crashes = found.seen is not None and found.seen.is_crash
            steady = len(samples) >= _STEADY_RUNS and all(sample.same for sample in samples)
            if (steady and not crashes) or (found.seen and not found.is_cacheable):
                break
        self.tests += len(samples)
        shown, sites = [sample for sample in samples if sample.same], list[str]()
        if judge.failure and judge.failure.is_crash and (shown or fails):
            others = [s for s in samples if s.seen and s.seen.is_crash and not s.same]
            others = [s for s in others if s.seen and NO_FRAMES not in s.seen.signature]
            shown, sites = shown + others, [s.seen.signature for s in others if s.seen]
        if not shown or shown[0].seen is None:
            return samples[0]
        seen = shown[0].seen.also_seen_as(sites)
        return replace(shown[0], outcome=Outcome.SAME, seen=seen, flaky=len(shown) < len(samples))

    def learn(self, studied: Verdict) -> bool:
        """Judge from now on by what a study found. Returns whether that is news."""
        before = (self.failure, self.repeats)
        if studied.same and studied.seen:
            if self.failure is None or studied.guessed:
                self.failure = replace(studied.seen, op=(self.failure and self.failure.op) or studied.seen.op)
            elif studied.seen.is_crash:
                self.failure = self.failure.also_seen_as(studied.seen.signatures)
            self.repeats = FLAKY_REPEATS if studied.flaky else self.repeats
        return (self.failure, self.repeats) != before

    def _key_of(self, question: object) -> str:
        sought = self.failure and (self.failure.stage, self.failure.signatures)
        return digest(question, sought, self.match.name, self.repeats)

    def has_answered(self, question: object) -> bool:
        return bool(self.journal and self.journal.get(self._key_of(question)))

    def recall(self, question: object, answer: Callable[[], Verdict], at: str | None = None) -> Verdict:
        """The journal's verdict on a question, or else a new one. `question` must hold the case's identity."""
        assert self.journal
        if entry := self.journal.get(key := self._key_of(question)):
            with suppress(Malformed):
                if identity.unchanged((found := read_entry(entry)).read):
                    return found
        found = answer()
        entry = as_json(found)
        self.journal.add(key, {"at": at, "failure": entry.pop("seen"), **entry}, is_cacheable=found.is_cacheable)
        return found


def read_entry(entry: dict[str, object]) -> Verdict:
    """A journal's line."""
    return from_json(entry | {"seen": entry.get("failure")}, Verdict)
