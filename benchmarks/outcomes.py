"""What becomes of each of ONNX's node tests, and how many of the failures get a reason."""

import json
import re
from argparse import Namespace
from collections import Counter
from pathlib import Path

from benchmarks.measure import TRIAGE, head, measure, row
from benchmarks.suites import node_tests


def run_node_tests(args: Namespace) -> tuple[Path, dict]:
    """The folder that the suite ran in, and its JSON. triage reuses the results that are still valid."""
    (folder := args.work / "nodes").mkdir(exist_ok=True)
    tests = (test for test in node_tests(args.work) if re.search(args.only, test.name))
    (folder / "list.txt").write_text("".join(f"{test}\n" for test in tests))
    command = [TRIAGE, "run", "--testsfile=list.txt", "--no-reduce", "--samples=off", "--json", "-j", args.jobs]
    return folder, json.loads(measure(command, folder, cap=7200).output)


def _outcome(failure: dict | None) -> str:
    if failure is None:
        return "passes"
    if failure["kind"] == "numerics":
        return "other numbers"
    return f"{'crashes' if failure['kind'] == 'crash' else 'fails'} in {failure['stage']}"


def run(args: Namespace) -> None:
    _, suite = run_node_tests(args)
    failures = [result["failure"] for result in suite["results"]]
    head(f"of {len(failures)} node tests", "count")
    for outcome, count in Counter(map(_outcome, failures)).most_common():
        row(outcome, count)
    unsupported = [failure for failure in failures if failure and failure["kind"] == "unsupported-op"]
    explained = sum(bool(failure["reason"]) for failure in unsupported)
    print(f"\n{len(suite['groups'])} causes. Of {len(unsupported)} unsupported ops, {explained} get a reason.")
