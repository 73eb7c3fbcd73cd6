"""Verdicts on one case across toolchains: journalled, and repeated if the failure is flaky."""

import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from triage.bisect.answer import Seen
from triage.errors import ToolMissing
from triage.failures import Failure
from triage.files import Journal, digest, fingerprint
from triage.pipeline import Case, Outcome, Shortcuts, Verdict, run_stages
from triage.pipeline.verdicts import judge, last_stage
from triage.progress import shown_on
from triage.stages import STAGES
from triage.toolchains import Toolchain

_SAMPLES = 3
_FLAKY_REPEATS = 8
_QUICK_SECONDS = 5.0


class Unbuildable(Exception):
    """A point of the history has no tools, and will have none the next time either."""


@dataclass(frozen=True)
class Point:
    project: str
    name: str
    provide: Callable[[Case], AbstractContextManager[tuple[Case, Toolchain]]]
    """Installs or builds it."""
    context: str = ""
    """Whatever else decides its tools."""


class Prober:
    def __init__(self, case: Case, failure: Failure | None, journal: Journal, last: str = STAGES[-1]) -> None:
        self.case, self.failure, self.journal, self.last = case, failure, journal, last
        self.repeats = 1
        self.seen: dict[tuple[str, str], Seen] = {}
        self.details: dict[str, dict[str, str]] = {}
        """The versions that each point turned out to have."""
        self.loose = False
        """A crash was matched without a signature to go by."""
        files = case.files + [
            Path(word) for word in (case.test.command[1:] if case.test else ()) if word.startswith("/")
        ]
        literals = [data.text for data in case.inputs + case.expected]
        self._case_key = digest(case.options, case.test, case.model.torch, literals, list(map(fingerprint, files)))

    def _judge(self, case: Case, toolchain: Toolchain, point: Point, adopt: bool) -> tuple[Verdict, float]:
        failure = self.failure
        last = last_stage(failure, toolchain) if failure else self.last
        with tempfile.TemporaryDirectory(prefix="triage-") as folder, shown_on(None):
            run = run_stages(case, toolchain, Path(folder), last=last, shortcuts=Shortcuts())
            seconds = sum(record.seconds for record in run.stages.values())
            self.details[point.name] = run.versions
            if (failure := failure or run.failure) is None:
                return Verdict(Outcome.PASSES), seconds
            found = judge(case, run, failure)
        seen = found.seen
        if found.outcome is Outcome.DIFFERENT and seen and seen.kind == failure.kind == "crash":
            # Without symbols a signature holds for one build only, and a source build asserts where a wheel does not.
            signals = {each.details.get("signal") for each in (seen, failure)} - {None}
            if adopt or ((seen.is_anonymous_crash or failure.is_anonymous_crash) and len(signals) < 2):
                return Verdict(Outcome.SAME, seen, "a crash, matched without its signature"), seconds
        return found, seconds

    def _measure(self, point: Point, adopt: bool) -> Verdict:
        with point.provide(self.case) as (case, toolchain):
            found, seconds = self._judge(case, toolchain, point, adopt)
            if adopt and seconds < _QUICK_SECONDS:
                samples = [found, *(self._judge(case, toolchain, point, adopt)[0] for _ in range(_SAMPLES))]
                failing = [sample for sample in samples if sample.outcome is Outcome.SAME]
                self.repeats = _FLAKY_REPEATS if 0 < len(failing) < len(samples) else self.repeats
                return failing[0] if failing else found
            for _ in range(self.repeats - 1):
                if found.outcome is not Outcome.SAME:
                    found = self._judge(case, toolchain, point, adopt)[0]
            return found

    def probe(self, point: Point, adopt: bool = False) -> Outcome:
        """With `adopt`, this is the bad end: how the failure looks there is what the other points are held to."""
        signature = self.failure and (self.failure.signature, self.failure.stage)
        key = digest(self._case_key, signature, point.project, point.name, point.context, adopt, adopt or self.repeats)
        if (entry := self.journal.get(key)) is None:
            lasting = True
            try:
                found = self._measure(point, adopt)
                lasting = found.seen is None or found.seen.kind not in ("environment", "out-of-memory")
            except (Unbuildable, ToolMissing) as error:
                found, lasting = Verdict(Outcome.DIFFERENT, why=str(error)), isinstance(error, Unbuildable)
            entry = {
                "at": point.name,
                "outcome": found.outcome.value,
                "why": found.why[:300],
                "failure": found.seen.to_json() if found.seen and adopt else None,
                "versions": self.details.get(point.name, {}),
                "repeats": self.repeats,
            }
            if lasting:
                self.journal.add(key, entry)
        outcome = Outcome(entry["outcome"])
        self.details[point.name], self.repeats = entry["versions"], max(self.repeats, entry["repeats"])
        self.loose |= outcome is Outcome.SAME and "without its signature" in entry["why"]
        if adopt and outcome is Outcome.SAME:
            self.failure = replace(
                Failure.from_json(entry["failure"]),
                op=self.failure.op if self.failure and self.failure.op else entry["failure"]["op"],
            )
        self.seen[point.project, point.name] = Seen(point.project, point.name, outcome.value, entry["why"])
        return outcome
