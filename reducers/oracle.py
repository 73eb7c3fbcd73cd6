"""Verdicts on candidates: cached by content, journalled, and repeated if the failure is flaky."""

import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from triage.failures import Failure
from triage.failures.failure import NO_FRAMES
from triage.files import Journal, digest, fingerprint
from triage.pipeline import Case, Outcome, Shortcuts, Verdict, verdict
from triage.toolchains import Toolchain

_CRASH_TRIES = 4
_HANG_SECONDS = 3.0
_HANG_SECONDS_PER_OP = 0.05


@dataclass(frozen=True)
class Answer:
    outcome: str
    signature: str = ""
    gross: bool = True
    """For wrong numbers: they are far off, not rounded differently."""

    @property
    def same(self) -> bool:
        return self.outcome == Outcome.SAME.value

    @property
    def passes(self) -> bool:
        return self.outcome == Outcome.PASSES.value


INVALID = Answer("invalid")
Test = Callable[[Callable[[Case], Answer], Path], Answer]
"""Writes a candidate into the folder, and has it judged."""


class Oracle:
    def __init__(
        self,
        case: Case,
        toolchain: Toolchain,
        failure: Failure,
        journal: Journal,
        is_same_spot: Callable[[Failure, Failure], bool],
    ) -> None:
        self.toolchain, self.failure, self.journal = toolchain, failure, journal
        self.is_same_spot = is_same_spot
        self.options = case.options
        self.test = case.test
        self.phase: str | None = None
        self.repeats = 1
        self.tests = 0
        """How many verdicts were not in the journal."""
        self._traces: dict[str, tuple[Failure, ...]] = {}
        self._doubted: Counter[str] = Counter()
        self._lock = threading.Lock()
        if failure.stage == "model-run":
            tools = [toolchain.torch]
        else:
            tools = [toolchain.iree, *filter(None, [toolchain.torch_mlir])]
        # The user's command and script may name any file, and may have changed.
        words = [*case.test.command, str(case.test.script)] if case.test else []
        files = [fingerprint(Path(word)) for word in (str(case.model.path), *words) if word.startswith("/")]
        self._context = digest([each.identity() for each in tools], files)

    def ask(self, content: str, test: Test, ops: int, whole: bool = False) -> Answer:
        """The answer on a candidate, from the journal or from `test`. `whole` never stops the compiler early."""
        phase = None if whole else self.phase
        key = digest(self._context, self.failure.signatures, content, self.options, self.test, phase, self.repeats)
        if (entry := self.journal.get(key)) is None:
            with tempfile.TemporaryDirectory(prefix="triage-") as folder:
                entry = asdict(test(lambda case: self._judge(case, ops, phase), Path(folder)))
            self.journal.add(key, entry)
        return Answer(entry["outcome"], entry["signature"], entry["gross"])

    def _judge(self, case: Case, ops: int, phase: str | None) -> Answer:
        if self.failure.kind == "timeout":
            # Every success costs the whole limit, and a small program needs little time to pass.
            case = case.with_options(timeout=min(case.options.timeout, _HANG_SECONDS + _HANG_SECONDS_PER_OP * ops))
        traces = None if case.has_own_command and case.test and case.test.match else self._traces
        found = self._repeated(case, Shortcuts(True, phase, traces))
        if found.seen is None:
            return Answer(found.outcome.value)
        same = found.outcome is Outcome.SAME and self.is_same_spot(self.failure, found.seen)
        outcome = Outcome.SAME if same else Outcome.DIFFERENT
        return Answer(outcome.value, found.seen.signatures[0], found.seen.details.get("gross", True))

    def _repeated(self, case: Case, shortcuts: Shortcuts) -> Verdict:
        """Up to the first run that shows the failure. A case that crashed elsewhere gets a few more."""
        sites, tries, attempt = set[str](), self.repeats, 0
        while attempt < tries:
            attempt += 1
            found = verdict(case, self.toolchain, self.failure, shortcuts)
            with self._lock:
                self.tests += 1
                if found.outcome is Outcome.SAME:
                    self.failure = self.failure.also_seen_as(sites)
                    break
                if found.seen and self._is_crash_site(site := found.seen.signature) and site not in sites:
                    sites.add(site)
                    self._doubted[site] += 1
                    tries = max(tries, _CRASH_TRIES * (self._doubted[site] <= _CRASH_TRIES))
        return found

    def _is_crash_site(self, signature: str) -> bool:
        return self.failure.kind == "crash" and signature.startswith("crash: ") and NO_FRAMES not in signature

    def learn(self, answer: Answer) -> bool:
        """Take the answer on a program that is known to fail. If it crashed elsewhere, that is the same failure."""
        if is_new := not answer.same and self._is_crash_site(answer.signature):
            self.failure = self.failure.also_seen_as([answer.signature])
        return is_new
