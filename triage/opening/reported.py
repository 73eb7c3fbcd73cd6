"""What a bug report or a bundle says happened, beside what happens now."""

from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.version import Version

from triage.case import Case
from triage.examiner import Examiner
from triage.failures import Failure
from triage.results.result import Result
from triage.stages import stage_named
from triage.system.errors import TriageError
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version, release_order, releases
from triage.verdicts import Match


def _releases() -> list[str]:
    """List IREE's releases, oldest first. None if the package index cannot be reached."""
    with suppress(TriageError):
        return releases("iree")
    return []


@dataclass(frozen=True)
class Reported:
    by: str
    """How a sentence about it starts."""
    failure: Failure | None
    version: str | None
    """The IREE that it was seen with."""
    has_commands: bool = True
    missing: tuple[str, ...] = ()
    """The data files that it lacks."""
    numbers: tuple[str, ...] = ()
    """Whatever in its text looks like a version."""
    unread: str = ""
    """Why the result that it quotes as the right one cannot be used."""

    @property
    def release(self) -> str | None:
        """The release to try in the reporter's place.

        Reporters often use a nightly, and a release calls itself by its last nightly's name.
        """
        if self.version is None or not is_version(self.version):
            return None
        limit = release_order("iree", Version(self.version).base_version)
        return next((each for each in reversed(_releases()) if release_order("iree", each) <= limit), None)

    def is_older_than(self, version: str | None) -> bool:
        theirs = self.release
        return bool(
            theirs
            and version
            and (not is_version(version) or release_order("iree", theirs) < release_order("iree", version))
        )

    def oldest_release(self, other_than: str | None) -> str | None:
        return next((each for each in _releases() if each in self.numbers and each != other_than), None)

    def is_shown_by(self, seen: Failure) -> bool:
        assert self.failure
        return self.failure.is_repeated_by(seen) or Match.OTHER_BUILD.may_hold(self.failure, seen)

    def _lacks_its_inputs(self, result: Result) -> bool:
        """Tell whether a case was run without the report's own inputs.

        Made-up inputs say nothing about a failure that the reporter's own brought about.
        """
        is_made_up = bool(result.run.inputs) and result.case.is_mlir and not result.case.inputs
        return is_made_up and self.failure is not None and self.failure.stage == "inference"

    def was_tried_in(self, result: Result) -> bool:
        """Whether the run came to where the failure was reported, and for wrong numbers, compared them."""
        if self.failure is None:
            return True
        stage = stage_named(self.failure.stage).name
        if result.case.has_own_command and stage != "inference":
            return True  # a log does not always tell which tool wrote it
        examiner = Examiner(replace(self.failure, stage=stage))
        reached = result.run.stages[examiner.last_stage(Toolchain(result.toolchain))].status != "notrun"
        return reached and not self._lacks_its_inputs(result) and examiner.judge(result.case, result.run).passes

    def compared_with(self, result: Result) -> str:
        where, seen = f" with IREE {self.version}" if self.version else "", result.failure
        if self.failure is None:
            return f"{self.by} has no log of a known kind, so triage cannot tell whether this is what it describes."
        shows = f"{self.by} shows `{self.failure.signature}`{where}"
        if seen is None and self.was_tried_in(result):
            return f"{shows}. That does not happen here."
        if seen is None:
            stage = stage_named(self.failure.stage).name
            missing = "compared no numbers" if self.failure.is_wrong_numbers else f"did not get through {stage}"
            missing += " on the reporter's inputs" if self._lacks_its_inputs(result) else ""
            return f"{shows}. This run {missing}, so it does not tell whether that still happens."
        if self.failure.is_repeated_by(seen):
            return f"{shows}. This is the same failure."
        if Match.OTHER_BUILD.may_hold(self.failure, seen):
            return f"{shows}. The two crashes cannot be compared, so it is a guess that this is the same one."
        return f"{shows}. This is another failure."

    def settle(self, result: Result) -> None:
        """Make the run's verdict one on the report, which may ask for less than a comparison, or for another one."""
        record = result.run.stages["inference"]
        if self.failure and self.failure.stage != "inference" and record.cannot_tell:
            record = replace(record, status="notrun", cannot_tell="")
        elif self.unread and record.status == "passed" and not record.cannot_tell:
            record = record.uncompared(f"The module was not compared with the report's result. {self.unread}")
        result.run.stages["inference"] = record

    def note_in(self, result: Result) -> None:
        result.notes = list(dict.fromkeys([*result.notes, self.compared_with(result)]))
        result.save()

    def where_it_fails(self, case: Case, toolchain: Toolchain) -> dict[str, str]:
        """The versions from which a bisection starts. None are needed if the case still fails."""
        if self.release is None or Examiner().ask(case, toolchain).seen:
            return {}
        return {"iree": self.release}
