"""Run the benchmarks, and print their tables as Markdown. docs/benchmarks.md explains the method."""

import argparse
import os
from pathlib import Path

from benchmarks import (
    answers,
    architectures,
    dispatches,
    fixes,
    outcomes,
    passes,
    peers,
    places,
    real_fixes,
    searches,
    shipping,
    speed,
    suites,
    suspects,
    targets,
    wrong_ops,
)

PARTS = {
    "answers": answers.run,
    "dispatches": dispatches.run,
    "peers": peers.run,
    "targets": targets.run,
    "suites": suites.run,
    "growth": suites.growth,
    "outcomes": outcomes.run,
    "searches": searches.run,
    "places": places.nodes,
    "ssh": places.ssh,
    "wrong-ops": wrong_ops.run,
    "fixes": fixes.run,
    "real-fixes": real_fixes.run,
    "speed": speed.run,
    "generation": shipping.generation,
    "speech": shipping.speech,
    "like": shipping.like,
    "alarms": speed.alarms,
    "architectures": architectures.run,
    "passes": passes.run,
    "suspects": suspects.run,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="keeps the corpus and the peers")
    parser.add_argument("--cap", type=float, help="seconds that a peer gets; by default ten times triage's")
    parser.add_argument("--runs", type=int, default=3, help="how many runs a median is taken of")
    parser.add_argument("--only", default="", help="a regular expression that selects cases")
    parser.add_argument("--checkout", type=Path, action="append", default=[], help="a clone of IREE or torch-mlir")
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()
    if unknown := set(args.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    args.work = args.work.absolute()
    args.work.mkdir(parents=True, exist_ok=True)
    for name in args.parts or PARTS:
        PARTS[name](args)


main()
