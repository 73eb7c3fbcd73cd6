"""How long `triage fix --no-reduce` takes to get a real model running, beside the build that it hands over."""

import json
import os
import re
import shutil
import statistics
from argparse import Namespace

from benchmarks.measure import TRIAGE, empty, head, measure, row, spread
from benchmarks.real_models import model
from triage.toolchains import Toolchain

_MODELS = {"PP-OCRv4 detector": ("1x3x320x320",), "PP-OCRv4 recognizer": ("1x3x48x320",), "MiniLM": ()}


def run(args: Namespace) -> None:
    folder, path = args.work / "scratch", f"PATH={Toolchain().iree.public_dirs[0]}{os.pathsep}{os.environ['PATH']}"
    head("model", "changes", "its build.sh, B", "fix", "target: 2 B + 15 s")
    for name, shapes in _MODELS.items():
        if not re.search(args.only, name):
            continue
        flags = (*(f"--input-shape={each}" for each in shapes), "--no-reduce", "--json", "-j", args.jobs)
        ours, builds = [], []
        for _ in range(args.runs):
            ours.append(measure([TRIAGE, "fix", model(name, args.work), *flags], empty(folder)))
            (script,) = folder.glob("triage-out/*/fix/build.sh")
            builds.append(measure(["env", path, "sh", script], script.parent).seconds)
        fix, seconds = json.loads(ours[-1].output), [each.seconds for each in ours]
        assert fix["runs"]
        target = 2 * statistics.median(builds) + 15
        missed = "**missed:** " if statistics.median(seconds) > target else ""
        row(
            name,
            sum(step["is_needed"] for step in fix["steps"]),
            spread(builds),
            missed + spread(seconds),
            f"{target:.0f} s",
        )
    shutil.rmtree(folder)
