"""The search of one `triage fix`: get the model running, make it fast, and write down what came of that."""

import math
import re
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from triage.case import Case
from triage.commands.run import target_of
from triage.commands.settings import Settings
from triage.diagnosis.diagnose import THE_DIALECTS, THE_HOST, THE_INDICES, THE_VALIDITY, diagnose
from triage.diagnosis.inquiry import Diagnosis, Inquiry
from triage.examiner import Budget, Examiner
from triage.failures import Failure, failure_of
from triage.handover.contract import Handed
from triage.handover.fix_files import files_of, write_build_files, write_for_shipping
from triage.handover.recipe import Recipe, recipe_of
from triage.handover.replaying import replayed
from triage.pipeline import identity
from triage.pytorch.progress import ExportProgress
from triage.reducers.reduce import explain_case
from triage.remedies import generation
from triage.remedies.bench import Attempt, Bench, with_changes
from triage.remedies.by_hand import what_to_try
from triage.remedies.outcome import SearchOutcome
from triage.remedies.remedy import Rejected, Remedy
from triage.remedies.search import CHEAP_SECONDS, MOST_CHANGES, RemedySearch
from triage.remedies.tuning import Tuning, speed_of
from triage.remedies.valid_sizes import valid_sizes
from triage.remedies.working_first import WorkingFirst
from triage.results.fix import Fix, FixStep
from triage.results.folders import keep_the_working_fix
from triage.results.result import Result
from triage.samples.sample import GIVEN
from triage.speed.ratios import NotTimed
from triage.speed.timing import LEAST_SECONDS
from triage.system.errors import BadInput, NoAnswer
from triage.system.files import Journal, digest, new_folder, shown
from triage.system.processes import OverBudget, until
from triage.system.processes.ssh import ConnectionLost
from triage.system.progress import activity, announce
from triage.toolchains import Toolchain, cpus, targets
from triage.toolchains.flags import flag_values
from triage.trials.footprint import why_it_is_bloated
from triage.trials.speeds import MAX_SLOWDOWN, Tried

_SECONDS_TO_CUT = 8.0
"""Beside two failing runs, for a failure whose every test is a whole compilation."""
_SECONDS_FOR_VALUES = 30.0
"""Beside two failing runs, for wrong numbers, where the values and sizes that matter are searched too."""


def _identity(result: Result) -> str:
    return digest(result.done.get("stages"), result.run.read, version("onnxscript"))


def task_of_a_fix(result: Result, fix: Fix) -> str:
    return digest(_identity(result), [(path.name, identity.of_file(path)) for path in files_of(fix)])


def _on_the_speed(fix: Fix, case: Case) -> Iterator[str]:
    speed, limit = fix.speed, case.options.max_slowdown
    if speed is None or not speed.ratio or speed.ratio <= (limit or MAX_SLOWDOWN) or speed.seconds < LEAST_SECONDS:
        return
    if limit is None:
        yield "That is slow. `triage fix --speed` looks for a faster module."
        return
    most = ", ".join(f"{op} {share:.0%}" for op, share in list(speed.shares.items())[:3])
    yield f"It is still slow, and nothing more was found. Of its time: {most or 'not known'}."
    is_dynamic = any(re.search(r"[_x]D[x_]", each.name) for each in speed.dispatches)
    if is_dynamic and not speed.tokens and not (case.options.input_shapes or case.inputs):
        yield "Some sizes are dynamic. If yours are fixed, give them with --input-shape: static ones are faster."


@dataclass(frozen=True)
class Like:
    recipe: Recipe
    case: Case
    """The model with the user's own options. Its result has the recipe's too, and goes no further than the export."""


@dataclass
class Fixing:
    result: Result
    """The result of the unchanged model."""
    toolchain: Toolchain
    settings: Settings
    scratch: Path
    earlier: Fix | None
    """What the folder's `fix.json` said before this search."""
    like: Like | None = None

    def __post_init__(self) -> None:
        self._of_the_recipe: list[FixStep] = []
        self.fix = Fix(self.result.name, self.result.dir, versions=self.result.run.versions)

    def _as_given(self, failure: Failure) -> Failure:
        """The unchanged model's failure, after a look at whether it lies in what the user gave."""
        result, budget = self.result, Budget(self.settings.diagnosis_time / 2)
        experiments = [THE_INDICES, THE_DIALECTS, *[THE_VALIDITY] * (failure.details.get("reference") == GIVEN)]
        case, last = result.case, self.settings.last
        inquiry = Inquiry(case, self.toolchain, result.run, last, failure, Diagnosis(), Examiner())
        for experiment in experiments if budget.seconds else ():
            inquiry = diagnose(inquiry, experiment, budget)
        if inquiry.failure.is_no_bug and inquiry.failure.stage == "inference":
            self.fix.notes.append(f"Check your data: {'; '.join(inquiry.failure.evidence)}.")
        return inquiry.failure

    def explain(self, attempt: Attempt, seconds: float) -> tuple[Failure, Case | None]:
        failure, run, seconds = attempt.failure, attempt.run, min(seconds, self.settings.diagnosis_time / 2)
        assert failure
        if not attempt.changes and (failure := self._as_given(failure)).is_no_bug:
            return failure, None
        if not failure.hides_its_cause and failure.stage != "model-run":
            spare = _SECONDS_FOR_VALUES if failure.is_wrong_numbers else _SECONDS_TO_CUT
            seconds = min(seconds, 2 * run.seconds + spare)
        # The FX importer's traceback has named the op, and a cut would cost another export.
        is_known = failure.stage == "model-run" and failure.kind == "import-error"
        if seconds > 0 and failure.traits.has_culprit and failure.traits.is_cacheable and not is_known:
            with suppress(NoAnswer, BadInput):
                folder = new_folder(self.scratch)
                found = explain_case(
                    attempt,
                    failure,
                    jobs=self.settings.jobs,
                    seconds=seconds,
                    folder=folder,
                    journal=Journal(self.result.dir / "reduce.journal"),
                )
                return found.failure, found.cut
        return failure, None

    def may_use(self, change: Remedy) -> bool:
        spec = self.toolchain.spec
        if change.release is None:
            return True
        named = [spec.iree, spec.torch_mlir] if change.release.project == "iree" else [spec.torch, spec.requirements]
        return not (spec.as_of or any(named))

    def tell(self, failure: Failure, change: Remedy | None) -> None:
        self.fix.steps.append(FixStep(failure, change.text if change else None))
        announce(self.fix)

    def _tell_of_speed(self, tried: Tried) -> None:
        self.fix.tried.append(tried)
        announce(self.fix)

    def _with_its_encoder_apart(self, bench: Bench, outcome: SearchOutcome, budget: Budget) -> Attempt:
        attempt, why = outcome.attempt, "the time ran out"
        try:
            with suppress(OverBudget), until(budget.end):
                if (found := generation.with_its_encoder_apart(bench, attempt)) is not attempt:
                    self.fix.tried.append(Tried(generation.THE_ENCODER, is_kept=True))
                return found
        except Rejected as rejected:
            why = str(rejected)
        self.fix.notes.append(f"The encoder runs again for each token, and is no function of its own, since {why}.")
        return attempt

    def _made_fast(self, bench: Bench, attempt: Attempt, budget: Budget) -> Attempt:
        """Time a module that runs, and with `--speed`, return the fastest attempt that agrees."""
        fix, limit = self.fix, bench.case.options.max_slowdown
        try:
            with activity("timing"):
                known = self.result.run.speed if not attempt.changes else None
                fix.speed = speed_of(attempt, bench, limit, known)
            if limit is None:
                return attempt
            fix.speed_before = fix.speed
            announce(fix)
            tuning = Tuning(bench, attempt, fix.speed, self.settings.jobs, self._tell_of_speed)
            with until(budget.end):
                tuning.run()
            if tuning.ran_out_of_time:
                fix.ran_out_of_time = True
                fix.notes.append("The time ran out before all that might be faster was tried. See --max-time.")
            if tuning.best is not attempt:
                attempt, fix.speed = tuning.best, None
                fix.speed = speed_of(attempt, bench, limit)
        except NotTimed as why:
            fix.notes.append(f"The module could not be timed: {why}.")
        return attempt

    def _note_whether_it_is_the_target(self, outcome: SearchOutcome) -> None:
        """Say of each failure away from the host whether the host has it too. Of a large model, its issue does."""
        met = [(each.attempt, each.failure) for each in outcome.met if not each.is_one_of_many]
        for attempt, failure in [*met, (outcome.attempt, outcome.remaining)]:
            if failure and not failure.hides_its_cause and attempt.run.seconds < CHEAP_SECONDS:
                last, budget = self.settings.last, Budget(self.settings.diagnosis_time)
                inquiry = Inquiry(attempt.case, attempt.toolchain, attempt.run, last, failure, Diagnosis(), Examiner())
                if found := diagnose(inquiry, THE_HOST, budget).found.target:
                    self.fix.notes.append(f"{failure.op or failure.kind}: {found.text}")

    def _write_for_shipping(self, bench: Bench, attempt: Attempt) -> None:
        run, handed = attempt.run, None
        has_a_target = attempt.case.options.target or not targets.is_for_any_cpu_here(run.compile_flags)
        is_unseen = run.stages["inference"].emulation or bench.no_machine or self.settings.last != "inference"
        is_for_a_device = bool(has_a_target and is_unseen)
        # Someone who only compiles for this machine may have a model that is too large to run.
        if (attempt.compared or is_for_a_device) and (oracle := bench.oracle_of(attempt)) and oracle.samples:
            changed = with_changes(bench.case, self.toolchain, attempt.changes)[0]
            handed = Handed(attempt, changed, oracle, ExportProgress.read(bench.export_of(attempt)).interface)
        write_for_shipping(self.fix, handed, is_for_a_device)

    def _start(self, bench: Bench) -> Attempt:
        """Return the attempt that the search starts from: the unchanged model, or the one with a recipe's changes."""
        if self.like is None:
            return bench.attempt(())
        try:
            with activity("applying the recipe"):
                attempt, skipped = replayed(bench, self.like.recipe)
        except ConnectionLost as lost:
            raise NoAnswer(f"The recipe was not applied, since {lost}.") from None
        self.fix.notes += [f"A step of the recipe does not apply. {why[:1].upper()}{why[1:]}." for why in skipped]
        for step in self.like.recipe.steps:
            if any(change.text == step.change for change in attempt.changes):
                failure = failure_of(step.stage, step.kind, "", "The recipe's model had this failure.")
                self._of_the_recipe.append(FixStep(replace(failure, op=step.op), step.change))
        return attempt

    def _write(self, fix: Fix, bench: Bench, outcome: SearchOutcome, attempt: Attempt) -> None:
        """Fill a fix in from the outcome of a search, and write the files of its attempt, which may have been tuned."""
        case = self.result.case
        fix.steps = self._of_the_recipe + [
            FixStep(
                met.failure, met.change.text, is_needed=met.change in attempt.changes, is_one_of_many=met.is_one_of_many
            )
            for met in outcome.met
        ]
        fix.remaining, fix.runs, fix.versions = outcome.remaining, bool(attempt.compared), attempt.run.versions
        run = attempt.run
        fix.stages, fix.target, fix.ran_on = run.statuses, target_of(case, attempt.toolchain, run), run.ran_on
        fix.module_bytes, fix.weight_bytes, fix.peak_bytes = run.module_bytes, run.weight_bytes, run.peak_bytes
        fix.cannot_tell = None if fix.runs else attempt.run.cannot_tell
        passed = [stage for stage, record in attempt.run.stages.items() if record.status == "passed"]
        fix.reached = next((stage for stage in reversed(passed) if fix.runs or stage != "inference"), None)
        if fix.reached is None and case.is_pytorch and not attempt.run.stages["model-run"].failures:
            fix.reached = "model-run"
        fix.agreement, fix.compared = attempt.compared, str(attempt.compared) if fix.runs else None
        fix.valid_sizes = valid_sizes(attempt, ExportProgress.read(bench.export_of(attempt)), case.options.search.is_on)
        fix.gives_up = list(dict.fromkeys(filter(None, (change.gives_up for change in attempt.changes))))
        fix.limits = [*filter(None, (change.limit for change in attempt.changes)), *attempt.notes]
        if (functions := attempt.case.options.functions) and functions.encoder_inputs:
            fix.limits = [limit for limit in fix.limits if not limit.startswith("The encoder runs again")]
        if case.options.target == cpus.HOST and not case.options.is_over_ssh:
            for cpu in flag_values(run.compile_flags, cpus.CPU):
                fix.limits.append(
                    f"It is compiled for this machine's CPU, {cpu}, and may not run on another. See --target."
                )
        if not fix.runs and (kept := keep_the_working_fix(fix.dir, self.earlier)):
            fix.notes.append(f"The fix that ran before is now in {shown(kept)}.")
        changed = with_changes(case, self.toolchain, attempt.changes)[0]
        recipe = recipe_of(attempt, case, changed, {step.change or "": step.failure for step in fix.steps})
        original = self.like.case if self.like else case
        write_build_files(fix, original, changed, attempt, bench.export_of(attempt), recipe)

    def _hand_over_for_now(self, bench: Bench, outcome: SearchOutcome) -> None:
        """Put a module that works on disk. Its fix is not marked as done, so the same command would search on."""
        self._write(fix := Fix(self.result.name, self.result.dir), bench, outcome, outcome.attempt)
        fix.save()
        announce(fix)

    def search(self) -> SearchOutcome:
        case, fix = self.result.case, self.fix
        bench = Bench(self.result.trial(self.toolchain), self.settings.last, self.scratch)
        if case.is_onnx and case.options.search.sizes:
            bench.samples(())  # A range that the model itself does not take is refused before any search.
        journal, unchanged = Journal(fix.dir / "fix.journal"), _identity(self.result)
        search = RemedySearch(bench, MOST_CHANGES, self.explain, self.may_use, self.tell, journal, unchanged)
        course = WorkingFirst(search, self._start(bench), partial(self._hand_over_for_now, bench))
        budget = Budget(self.settings.max_time or math.inf)
        with until(budget.end), activity("looking for a fix") if course.start.failure else nullcontext():
            outcome = course.run()
        fix.ran_out_of_time = course.ran_out_of_time
        if (attempt := outcome.attempt).compared:
            attempt = self._made_fast(bench, self._with_its_encoder_apart(bench, outcome, budget), budget)

        fix.notes += _on_the_speed(fix, case)
        if course.ran_out_of_time:
            undone = (
                "all remedies were tried" if outcome.remaining else "the fewest changes and their reasons were found"
            )
            fix.notes.append(f"The time ran out before {undone}. See --max-time.")
        if outcome.remaining:
            fix.notes += [*search.offers, *(f"Not taken: {why}." for why in dict.fromkeys(search.rejected))]
        if attempt.failure is None and case.options.max_module_size is None:
            fix.notes += filter(None, [why_it_is_bloated(attempt)])
        if not course.lost:
            self._note_whether_it_is_the_target(outcome)
        with activity("writing the fix"):
            self._write(fix, bench, outcome, attempt)
            if fix.module:
                self._write_for_shipping(bench, attempt)
        if course.lost:
            fix.notes.append(f"The search stopped, since {course.lost}. The same command goes on.")
            lost = failure_of("inference", "environment", "connection", str(course.lost), owner="user")
            fix.remaining = None if fix.runs else lost
        elif bench.no_machine and fix.cannot_tell:
            fix.remaining = bench.no_machine
        elif outcome.remaining and not course.ran_out_of_time:
            fix.notes += what_to_try(outcome.remaining, outcome.attempt, bench.needs())
        is_untimed = case.options.is_over_ssh and case.options.max_slowdown and fix.speed is None
        fix.mark_done("search", "cut short" if course.lost or is_untimed else task_of_a_fix(self.result, fix))
        fix.save()
        announce(fix)
        return outcome
