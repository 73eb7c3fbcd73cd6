"""What an issue about a slow op says beyond any other issue."""

import re
from collections import Counter
from collections.abc import Sequence

from triage.reports import script
from triage.reports.bundle import Bundle
from triage.reports.markdown import block, code, folded, prose
from triage.results.result import Result
from triage.samples.sample import spelt
from triage.trials.speeds import Tried, spelt_ratio, spelt_time

_NODE = re.compile(r"^ +\S.*? = (\w+) ", re.MULTILINE)


def title(result: Result, op: str) -> str:
    """Name the op, the shapes of its first operands, how slow it is and the target."""
    speed = (result.repro.run if result.repro else result.run).speed
    target = re.sub(r" \(.*\)$", "", result.target or "the CPU")
    shapes = f" of {spelt(speed.shapes[:2])}" if result.repro and speed and speed.shapes else ""
    how = f"{spelt_ratio(speed.ratio)} times as slow as {speed.reference}" if speed and speed.ratio else "slow"
    subject = f"{op}{shapes}" if result.repro else f"A model that spends its time in {op}"
    return f"{subject} is {how} on {target}"


def what_was_tried(tried: Sequence[Tried]) -> list[str]:
    """List what each flag and form did to the time."""
    lines = []
    for each in tried:
        if each.seconds and each.gain:
            effect = f"{spelt_time(each.seconds)} a call, {spelt_ratio(each.gain)} times as fast"
        else:
            effect = each.why_not or "it was not timed"
        lines.append(f"  - {prose(each.change)}: {prose(effect)}{'. Kept' * each.is_kept}.")
    return ["- **Tried,** each on top of those that were kept before it:", *lines] if lines else []


def the_other_side(bundle: Bundle) -> str:
    """Show the script that times onnxruntime beside the module."""
    listing = block(bundle.text(script.TIMING_SCRIPT), "python")
    command = code(f"python {script.TIMING_SCRIPT}")
    return f"{command} times onnxruntime beside it, on `repro.onnx` from the zip.\n\n" + folded(
        script.TIMING_SCRIPT, listing
    )


def the_faster_form(name: str, text: str) -> str:
    """Count the form's ops. Its text is long, and no maintainer needs it to see the problem."""
    counts = Counter(op for op in _NODE.findall(text) if op != "Constant")
    ops = ", ".join(f"{count} {code(op)}" for op, count in counts.items())
    return f"The faster form is {code(name)} in the zip. It has {ops}."
