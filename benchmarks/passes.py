"""Whether bisection names the pass and the commit of real regressions and fixes. Needs a clone of IREE."""

import re
import time
import tomllib
from argparse import Namespace
from pathlib import Path

from benchmarks.measure import empty, head, row
from triage import api

_FOLDER = Path(__file__).with_name("known_changes")
_HALVES = ("tuned on", "apart")
"""The entries alternate."""


def _is_true(suspect, entry):
    return suspect.sha[:10] in entry["commits"] or f"(#{entry.get('pull')})" in suspect.subject


def run(args: Namespace) -> None:
    """--only is matched with HALF/NAME."""
    if not args.checkout:
        print("\nThe passes are measured only with --checkout IREE.")
        return
    head("half", "change", "kind", "whose", "phases", "pass", "it is", "said to be LLVM's", "rank", "of", "seconds")
    for number, (name, entry) in enumerate(tomllib.loads((_FOLDER / "changes.toml").read_text()).items()):
        if not re.search(args.only, f"{(half := _HALVES[number % 2])}/{name}"):
            continue
        options = api.Options(compile_flags=tuple(entry["compile_flags"]), timeout=30)
        given = api.Given(options=options, inputs=entry.get("inputs", ()), expected=entry.get("expected", ()))
        question = api.Question(
            "iree", entry["passes"], entry["fails"], tuple(args.checkout), nightlies=False, clone=False
        )
        start, settings = time.monotonic(), api.Settings(out=empty(args.work / "passes" / name))
        answer = api.bisect(question, _FOLDER / entry["file"], given=given, settings=settings)
        place, true = answer.place, [_is_true(suspect, entry) for suspect in answer.suspects]
        flag = place and place.flag
        verdict = "-" if not flag else "right" if flag in entry["passes_changed"] else "not the labelled one"
        row(
            *(half, name, entry["kind"], entry["project"], ", ".join(place.phases) if place else "-"),
            f"{flag}{'' if place.is_verified else ' (a guess)'}" if flag else "-",
            *(verdict, "likely" if answer.is_upstreams else "maybe" if answer.upstream else "no"),
            *(true.index(True) + 1 if any(true) else "none", len(true), f"{time.monotonic() - start:.0f}"),
        )
