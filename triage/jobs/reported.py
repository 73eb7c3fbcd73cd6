"""What a bug report or a bundle says happened, beside what happens now."""

from dataclasses import dataclass

from packaging.version import Version

from triage.failures import Failure
from triage.pipeline import Case, Examiner, Match
from triage.reports.results import Result
from triage.toolchains import Toolchain
from triage.toolchains.index import is_version, release_order, releases


@dataclass(frozen=True)
class Reported:
    by: str
    """How a sentence about it starts."""
    failure: Failure | None
    version: str | None
    """The IREE that it was seen with."""

    def compared_with(self, seen: Failure | None) -> str:
        where = f" with IREE {self.version}" if self.version else ""
        if self.failure is None:
            return f"{self.by} has no log of a known kind, so triage cannot tell whether this is what it describes."
        shows = f"{self.by} shows `{self.failure.signature}`{where}"
        if seen is None:
            return f"{shows}. That does not happen here."
        if self.failure.is_repeated_by(seen):
            return f"{shows}. This is the same failure."
        if Match.OTHER_BUILD.may_hold(self.failure, seen):
            return f"{shows}. The two crashes cannot be compared, so it is a guess that this is the same one."
        return f"{shows}. This is another failure."

    def note_in(self, result: Result) -> None:
        result.notes = list(dict.fromkeys([*result.notes, self.compared_with(result.failure)]))
        result.save()

    def where_it_fails(self, case: Case, toolchain: Toolchain) -> dict[str, str]:
        """The versions from which a bisection starts. None are needed if the case still fails."""
        if self.version is None or not is_version(self.version) or Examiner(None).ask(case, toolchain).seen:
            return {}
        # Reporters often use a nightly, and a release calls itself by its last nightly's name.
        limit = release_order("iree", Version(self.version).base_version)
        older = [each for each in releases("iree") if release_order("iree", each) <= limit]
        return {"iree": older[-1]} if older else {}
