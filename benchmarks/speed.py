"""How fast `triage fix --speed` makes real models, and whether a busy machine raises a false alarm."""

import json
import re
import statistics
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

from benchmarks import real_models
from benchmarks.measure import TRIAGE, empty, head, measure, row
from triage.trials.speeds import spelt_ratio, spelt_time

_OWN = Path(__file__).parent.parent / "tests/data/speed"
SMALL = {"blocks.onnxtxt": (), "logmel.py": ("1x480000",)}
REAL = {
    "magika": (),
    "silero-vad": ("1x576", "2x1x128"),
    "PP-OCR classifier": ("1x3x48x192",),
    "PP-OCRv4 recognizer": ("1x3x48x320",),
    "PP-OCRv4 detector": ("1x3x320x320",),
    "MiniLM, float": ("1x128",) * 3,
    "microsoft/resnet-50": (),
    "facebook/dinov2-small": ("1x3x224x224",),
}
"""With the shapes that their users give them."""
_BUSY = "import numpy\nwhile True: numpy.sort(numpy.random.rand(2_000_000))"


def _fix(name, shapes, work, *flags):
    model = _OWN / name if name in SMALL else name if "/" in name else real_models.model(name, work)
    folder = empty(work / "speed" / re.sub(r"\W+", "-", name + "".join(flags)))
    done = measure(
        [TRIAGE, "fix", model, *(f"--input-shape={each}" for each in shapes), "--no-reduce", "--json", *flags], folder
    )
    return json.loads(done.output), done.seconds


def _time(speed):
    return f"{spelt_time(speed['seconds'])} ({spelt_ratio(speed['ratio'])})"


def run(args: Namespace) -> None:
    head("model", "reference", "before (ratio)", "after (ratio)", "whole command", "kept", "most of the rest")
    ratios = {}
    for name, shapes in (SMALL | REAL).items():
        if not re.search(args.only, name):
            continue
        fix, seconds = _fix(name, shapes, args.work, "--speed", f"--jobs={args.jobs}")
        if not (after := fix.get("speed")):
            row(name, "-", "-", "does not run", f"{seconds:.0f} s", "-", "-")
            continue
        kept = "; ".join(f"{each['change']} ({each['gain']:.1f})" for each in fix["tried"] if each["is_kept"])
        shares = {}
        for each in (each for each in after["dispatches"] if each["ops"]):
            shares[each["ops"][0]] = shares.get(each["ops"][0], 0) + each["share"]
        most = ", ".join(
            f"{op.removeprefix('onnx.')} {shares[op]:.0%}" for op in sorted(shares, key=shares.get)[:-4:-1]
        )
        row(name, after["reference"], _time(fix["speed_before"]), _time(after), f"{seconds:.0f} s", kept or "-", most)
        ratios[name] = fix["speed_before"]["ratio"], after["ratio"]
    if real := [ratios[name] for name in REAL if name in ratios]:
        before, after = (statistics.geometric_mean(column) for column in zip(*real, strict=True))
        print(f"\nGeometric mean of {len(real)} real models: {before:.2f} before, {after:.2f} after.")
    if "logmel.py" in ratios:
        plain = _fix("logmel.py", SMALL["logmel.py"], args.work)[0]["speed"]
        gain = plain["ratio"] / ratios["logmel.py"][1]
        print(f"logmel.py after plain fix: {_time(plain)}. With --speed it is {gain:.1f} times as fast.")


def alarms(args: Namespace) -> None:
    """A model that is not slow, while every core has other work."""
    folder, results = empty(args.work / "alarms"), []
    others = [subprocess.Popen([sys.executable, "-c", _BUSY]) for _ in range(args.jobs)]
    try:
        for _ in range(20):
            flags = ("--speed", "--compile-flag=--iree-opt-data-tiling", "--samples=off", "--no-reduce", "--json")
            results += json.loads(measure([TRIAGE, "run", _OWN / "blocks.onnxtxt", *flags], folder).output)["results"]
    finally:
        for each in others:
            each.kill()
    ratios = [each["speed"]["ratio"] for each in results]
    head("runs", "alarms", "cannot tell", "ratios")
    unsure = sum("Cannot tell" in " ".join(each["notes"]) for each in results)
    row(len(results), sum(bool(each["failure"]) for each in results), unsure, f"{min(ratios):.2f} to {max(ratios):.2f}")
