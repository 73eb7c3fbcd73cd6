"""Hold a module with dynamic sizes to its budget of memory. The compiler cannot tell what that allocates."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from triage.samples.sample import Sample, spelt
from triage.trials.footprint import OF_A_CALL, too_big
from triage.trials.module_runner import PRINT_ONLY_TYPES, Runner
from triage.trials.modules import module_call
from triage.trials.records import StageRecord
from triage.trials.trial import Trial

_PEAK = re.compile(rb"DEVICE_LOCAL: +(\d+)B peak")


def held_to_its_memory(trial: Trial, record: StageRecord, samples: Sequence[Sample]) -> StageRecord:
    """Measure the largest sample of a module that has passed, if there is a budget that is not checked yet."""
    budget = trial.case.options.max_peak_memory
    if budget is None or trial.run.peak_bytes is not None:
        return record
    largest, printed = max(samples, key=lambda each: sum(map(math.prod, each.shapes))), bytearray()
    call = module_call(trial, largest.inputs).with_flags("--print_statistics", PRINT_ONLY_TYPES)
    if not Runner(trial).listen_to(call, printed.extend).ok or not (found := _PEAK.search(printed)):
        return record.uncompared("The module is right, but its runtime did not say what a call allocates.", True)
    trial.run.peak_bytes = peak = int(found[1])
    note = f"Sizes are dynamic, so its memory was measured, for inputs of {spelt(largest.shapes)}. See --sizes."
    record = replace(record, notes=(*record.notes, note))
    if peak <= budget:
        return record
    failure = replace(too_big(trial, "inference", OF_A_CALL, peak, budget), op=None, line=None)
    return replace(record, status="failed", failures=(failure,))
