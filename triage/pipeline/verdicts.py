"""The one question: does this case, with this toolchain, show this failure?"""

import enum
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from triage.failures import Failure
from triage.pipeline.case import Case
from triage.pipeline.execute import Shortcuts
from triage.pipeline.records import Run
from triage.pipeline.runner import run_stages
from triage.progress import shown_on
from triage.stages import STAGES
from triage.toolchains import Toolchain


class Outcome(enum.Enum):
    SAME = "same"
    PASSES = "passes"
    DIFFERENT = "different"
    """Another failure, or no way to tell. Never "still fails"."""


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    seen: Failure | None = None
    """The failure that it showed."""
    why: str = ""


def judge(case: Case, run: Run, failure: Failure) -> Verdict:
    """What a finished run says about a failure."""
    test = case.test
    if run.failure and test and (test.script or test.match):
        log = run.log(run.failure.stage).read_text("utf-8", "replace")
        same = test.match is None or re.search(test.match, log)
        return Verdict(Outcome.SAME if same else Outcome.DIFFERENT, run.failure, run.failure.message)
    for seen in run.failures:
        if failure.is_repeated_by(seen):
            sites = failure.signatures if len(failure.signatures) > 1 else ()
            return Verdict(Outcome.SAME, seen.also_seen_as(sites), seen.message)
    if run.failure:
        return Verdict(Outcome.DIFFERENT, run.failure, run.failure.message)
    if case.has_own_command:
        return Verdict(Outcome.DIFFERENT, why=run.notes[0]) if run.notes else Verdict(Outcome.PASSES)
    record = run.stages["inference"]
    compared = any(note.startswith("Compared") for note in record.notes)
    if failure.stage == "inference" and (record.status == "notrun" or (failure.kind == "numerics" and not compared)):
        return Verdict(Outcome.DIFFERENT, why=" ".join(record.notes))
    return Verdict(Outcome.PASSES)


def last_stage(failure: Failure, toolchain: Toolchain) -> str:
    """How far a case must get to have passed."""
    if failure.stage == "torch-mlir" and toolchain.spec.torch_mlir is None:
        return "iree-compile"
    return failure.stage if failure.stage in STAGES else STAGES[-1]


def verdict(case: Case, toolchain: Toolchain, failure: Failure, shortcuts: Shortcuts | None = None) -> Verdict:
    """Run the case up to the failure's stage, in a folder that is then removed."""
    with tempfile.TemporaryDirectory(prefix="triage-") as folder, shown_on(None):
        run = run_stages(case, toolchain, Path(folder), last=last_stage(failure, toolchain), shortcuts=shortcuts)
        return judge(case, run, failure)
