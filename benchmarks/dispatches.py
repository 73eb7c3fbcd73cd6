"""Reducing real models that fail in code generation, beside the plain failing commands."""

import json
import re
import shutil
import statistics
from argparse import Namespace

import onnx

from benchmarks.measure import TRIAGE, empty, head, measure, row, spread
from benchmarks.real_models import model, plain_seconds

_OPSET = 17
"""At their own opsets, they fail earlier."""


def run(args: Namespace) -> None:
    folder, path = args.work / "scratch", args.work / "converted.onnx"
    head("model", "failure", "T", "confirmed repro", "target: 2.5 T + 15 s", "ops")
    for name in (name for name in ("piper", "PP-OCRv4 detector", "PP-OCRv4 recognizer") if re.search(args.only, name)):
        onnx.save(onnx.version_converter.convert_version(onnx.load(model(name, args.work)), _OPSET), path)
        plain, ours = [], []
        for _ in range(args.runs):
            plain.append(plain_seconds(path, folder))
            ours.append(measure([TRIAGE, "reduce", path, "--json", "-j", args.jobs], empty(folder)))
        answer, target = json.loads(ours[-1].output), 2.5 * statistics.median(plain) + 15
        seconds = [each.seconds for each in ours]
        missed = "**missed:** " if statistics.median(seconds) > target else ""
        ops = f"{answer['repro']['original_ops']} to {answer['repro']['ops']}"
        row(name, answer["failure"]["kind"], spread(plain), missed + spread(seconds), f"{target:.0f} s", ops)
    shutil.rmtree(folder)
