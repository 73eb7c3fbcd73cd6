"""`triage fix`: search for changes with which the model runs, hand it over, and then draft an issue for each bug."""

import glob
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from triage.diagnosis.findings import Workaround
from triage.diagnosis.workarounds import workaround_of
from triage.errors import BadInput, NoAnswer
from triage.failures import Failure
from triage.files import safe_name, shown
from triage.jobs.analysis import analyse
from triage.jobs.cases import Opened, is_at_hand
from triage.jobs.folders import folder_for
from triage.jobs.idle_options import warn_of_idle_options
from triage.jobs.one_model import run_in
from triage.jobs.settings import Settings
from triage.own_files import OwnFiles
from triage.pipeline import Budget, Case, Shortcuts
from triage.pipeline.rewriting import prepare_to_rewrite
from triage.pipeline.stages.onnx_import import shortcuts_for
from triage.processes import until
from triage.programs import tensors
from triage.progress import activity, announce, shown_on
from triage.reducers.reduce import explain_case
from triage.remedies.bench import Attempt, Bench, with_changes
from triage.remedies.change import Change
from triage.remedies.samples import Sample, remarks_on
from triage.remedies.search import Met, Route, Search
from triage.reports.build_files import copy_program, write_build_files
from triage.reports.fixes import FOLDER, Fix, Step
from triage.reports.results import Result
from triage.toolchains import Toolchain

_SECONDS_TO_CUT = 8.0
"""Beside two failing runs, for a failure whose every test is a whole compilation."""


@dataclass
class _Fixing:
    result: Result
    """Of the unchanged model."""
    toolchain: Toolchain
    settings: Settings
    scratch: Path

    def __post_init__(self) -> None:
        self.fix = Fix(self.result.name, self.result.dir, versions=self.result.run.versions)

    def explain(self, attempt: Attempt) -> tuple[Failure, Case | None]:
        failure, run, seconds = attempt.failure, attempt.run, self.settings.diagnosis_time / 2
        assert failure
        if not failure.hides_its_cause and failure.stage != "model-run":
            seconds = min(seconds, 2 * run.seconds + _SECONDS_TO_CUT)
        if seconds > 0 and failure.traits.has_culprit and failure.traits.lasts:
            with suppress(NoAnswer, BadInput):
                folder = Path(tempfile.mkdtemp(dir=self.scratch))
                found = explain_case(
                    attempt.case,
                    attempt.toolchain,
                    run,
                    failure,
                    jobs=self.settings.jobs,
                    seconds=seconds,
                    folder=folder,
                )
                return found.failure, found.cut
        return failure, None

    def may_use(self, change: Change) -> bool:
        spec = self.toolchain.spec
        if change.release is None:
            return True
        named = [spec.iree, spec.torch_mlir] if change.release.project == "iree" else [spec.torch, spec.requirements]
        return not (spec.as_of or any(named))

    def tell(self, failure: Failure, change: Change | None) -> None:
        self.fix.steps.append(Step(failure, change.text if change else None))
        announce(self.fix)

    def search(self) -> Route:
        case, fix = self.result.case, self.fix
        bench = Bench(case, self.toolchain, self.result.run, self.settings.last, self.scratch)
        start = bench.attempt(())
        search = Search(bench, self.explain, self.may_use, self.tell)
        with until(Budget(self.settings.max_time or math.inf).end):
            route = search.run(start)
        attempt = route.attempt

        fix.steps = [Step(met.failure, met.change.text, is_needed=met.change in attempt.changes) for met in route.met]
        fix.remaining, fix.runs, fix.versions = route.remaining, bool(attempt.compared), attempt.run.versions
        passed = [stage for stage, record in attempt.run.stages.items() if record.status == "passed"]
        fix.reached = next((stage for stage in reversed(passed) if fix.runs or stage != "inference"), None)
        if fix.reached is None and case.format == "pytorch" and not attempt.run.stages["model-run"].failures:
            fix.reached = "model-run"
        fix.compared = _how_compared(attempt.compared) if fix.runs else None
        fix.limits = [*filter(None, (change.limit for change in attempt.changes)), *remarks_on(attempt.compared)]
        fix.limits += attempt.notes
        if search.ran_out_of_time:
            fix.notes.append("The time ran out before all remedies were tried. See --max-time.")
        if route.remaining:
            fix.notes += [*search.offers, *(f"Not taken: {why}." for why in dict.fromkeys(search.rejected))]
        write_build_files(fix, case, with_changes(case, self.toolchain, attempt.changes)[0].options.export, attempt)
        fix.is_built = True
        self.save()
        return route

    def save(self) -> None:
        self.fix.save()
        announce(self.fix)

    def _kept(self, attempt: Attempt, name: str) -> Case:
        """The model as it was when it met a failure, in files that outlast the search."""
        case = attempt.case
        if case.format == "pytorch":
            return replace(case, model=replace(case.model, name=name))
        folder = self.result.dir / FOLDER / "models"
        with OwnFiles(self.result.dir).writing(f"{FOLDER}/models/{glob.escape(name)}.*"):
            path = copy_program(case.path, folder / f"{name}{case.path.suffix.lower()}")
            inputs = tensors.store(folder, f"{name}.input", map(tensors.load, case.inputs))
            expected = tensors.store(folder, f"{name}.expected", map(tensors.load, case.expected))
        kept = case.on_file(path, inputs, expected if case.format == "mlir" else ())
        return replace(kept, model=replace(kept.model, name=name))

    def _issue_for(self, attempt: Attempt, failure: Failure, number: int, known: Workaround | None) -> Result:
        settings = replace(self.settings, max_time=None, fresh=False)
        if attempt.run is self.result.run:
            analyse(self.result, self.toolchain, settings, known)
            return self.result
        case = self._kept(attempt, safe_name(f"{number}-{failure.op or failure.kind}").replace(".", "-"))
        with folder_for(case, self.result.dir / FOLDER / "bugs") as (folder, earlier):
            result = run_in(folder, earlier, case, attempt.toolchain, settings, Shortcuts(warm=True))
            analyse(result, attempt.toolchain, settings, known)
            return result

    def draft_issues(self, route: Route) -> None:
        fix, issues = self.fix, dict[object, Path | None]()

        def issue(attempt: Attempt, failure: Failure, known: Workaround | None) -> Path | None:
            """One for each cause, however many nodes had it."""
            cause = (failure.cause, failure.reason and (failure.reason.kind, failure.reason.subject))
            if cause not in issues:
                with activity(f"drafting the issue for {failure.op or failure.kind}"), shown_on(None):
                    result = self._issue_for(attempt, failure, len(issues) + 1, known)
                is_bug = result.advice and result.advice.is_to_file
                issues[cause] = result.report.issue if result.report and is_bug else None
                if result.advice and not is_bug:
                    fix.notes.append(f"No issue for {failure.op or failure.kind}. {result.advice.text}")
            return issues[cause]

        for step, met in zip(fix.steps, route.met, strict=True):
            step.issue = issue(met.attempt, met.failure, _as_workaround(met, route))
            self.save()
        if route.remaining:
            fix.remaining_issue = issue(route.attempt, route.remaining, None)
            self.save()


def _as_workaround(met: Met, route: Route) -> Workaround | None:
    """The change that got past a failure, with what was seen of it."""
    changes = route.attempt.changes
    if route.remaining is None and changes:
        found = workaround_of(met.change, route.attempt)
        others = [change.text for change in changes if change != met.change and change not in met.attempt.changes]
        texts = [met.change.text, *others] if met.change in changes else others
        return replace(
            found,
            text=", and then ".join(dict.fromkeys(texts)),
            release=found.release if met.change in changes else None,
        )
    return (
        Workaround(met.change.text, on_whole_model=False, through=met.failure.stage or "")
        if met.cures_the_repro
        else None
    )


def _how_compared(samples: Sequence[Sample]) -> str:
    def shapes() -> Iterator[str]:
        yield from dict.fromkeys(sample.spelt_shapes for sample in samples if sample.inputs)

    made_up = sum(sample.is_made_up for sample in samples)
    parts = ["its own inputs"] if made_up < len(samples) else []
    parts += [f"{made_up} made-up {'set' if made_up == 1 else 'sets'} of inputs"] if made_up else []
    sizes = f" ({'; '.join(shapes())})" if any(shapes()) else ""
    source = samples[0].source
    return f"{source}{' on the original model' if source.startswith('onnx') else ''}, for {' and '.join(parts)}{sizes}"


def fix(opened: Opened, settings: Settings) -> Fix:
    case, toolchain = opened.case, Toolchain(opened.toolchain)
    if not is_at_hand(case):
        raise BadInput(f"{shown(case.path)} is gone.")
    if case.test:
        raise BadInput("This failure is defined by your own command or test. Give `triage fix` the model itself.")
    warn_of_idle_options(opened.given, [case], settings.last)
    out, own = (opened.result.dir.parent, opened.result.dir) if opened.result else (settings.out, None)
    with folder_for(case, out, own) as (folder, earlier), tempfile.TemporaryDirectory(prefix="triage-") as scratch:
        result = run_in(folder, earlier, case, toolchain, settings, shortcuts_for(case, toolchain))
        if result.failure and result.run.onnx:
            prepare_to_rewrite()
        fixing = _Fixing(result, toolchain, settings, Path(scratch))
        route = fixing.search()
        if settings.reduce:
            fixing.draft_issues(route)
        return fixing.fix
