"""Try a change on the small repro, which costs a fraction of trying it on the model."""

import tempfile
from pathlib import Path

from triage.examiner import Examiner
from triage.remedies.bench import with_changes
from triage.remedies.remedy import Remedy, Situation
from triage.rewrites.apply import CannotRewrite, rewritten
from triage.system.errors import TriageError
from triage.verdicts import Outcome, Verdict


def on_the_repro(change: Remedy, situation: Situation) -> Verdict | None:
    """What the repro does with the change. None if it cannot tell, and SAME if the change cannot be made."""
    if situation.repro is None or not change.fits_the_repro or (change.rewrites and situation.repro.format != "onnx"):
        return None
    case, toolchain = with_changes(situation.repro, situation.toolchain, [change])
    with tempfile.TemporaryDirectory(prefix="triage-") as folder:
        target = Path(folder, "repro.onnx")
        try:
            if change.rewrites:
                if not rewritten(case.path, target, change.rewrites, case.options):
                    return Verdict(Outcome.SAME, why="There is nothing to change.")
                case = case.on_file(target, case.inputs)
            return Examiner(situation.failure).ask(case, toolchain)
        except (CannotRewrite, TriageError) as why:
            return Verdict(Outcome.SAME, why=str(why))
