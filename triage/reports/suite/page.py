"""A suite as one HTML page that needs no other file."""

import base64
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment

from triage.reducers.repro import Node
from triage.reports.markdown import is_failing, printable
from triage.reports.privacy import Scrubber, each_text
from triage.reports.suite.groups import CANNOT_TELL, Group, Row, Suite
from triage.results.answer import COLUMNS
from triage.results.result import load_result
from triage.stages import STAGES

_EMBED_UP_TO = 200_000
_SHOW_UP_TO = 8_000
_PROFILE_ROWS = 8


def _laid_out(graph: Sequence[Node], op: str | None) -> list[dict[str, Any]]:
    """Each node one row below its lowest parent."""
    nodes: list[dict[str, Any]] = []
    taken: Counter[int] = Counter()
    for node in graph:
        row = max((nodes[parent]["row"] + 1 for parent in node.parents if parent < len(nodes)), default=0)
        nodes.append(
            {
                "label": node.label,
                "parents": node.parents,
                "row": row,
                "column": taken[row],
                "failing": is_failing(node, op),
            }
        )
        taken[row] += 1
    return nodes


def _cause(group: Group, scrubber: Scrubber) -> dict[str, Any]:
    example = group.example
    failure = example.failure
    shown: dict[str, Any] = {
        "signature": group.title,
        "reason": (failure["reason"] or {}).get("text", "").replace("`", ""),
        "count": len(group.members),
        "example": example.name,
        "owner": example.owner,
        "error": printable(failure["excerpt"] or failure["message"])[:_SHOW_UP_TO],
    }
    result = load_result(example.folder) if example.json["repro"] else None
    if result and result.repro:
        is_public = result.repro.complete or not (result.repro.held or result.repro.has_weights)
        texts = [path for path in (result.repro.path, *result.repro.forms) if path.suffix != ".onnx" and path.exists()]
        if texts and is_public:
            with texts[-1].open(encoding="utf-8", errors="replace") as stream:
                shown["repro"] = scrubber.program(stream.read(2 * _SHOW_UP_TO))[:_SHOW_UP_TO]
        shown["graph"] = _laid_out(each_text(result.repro.graph, scrubber.text), failure["op"])
        shown["neighbours"] = each_text(result.repro.neighbours, scrubber.text)
    if result and result.report and (archive := result.report.zip).exists():
        small = archive.stat().st_size <= _EMBED_UP_TO
        shown["zip"] = {
            "name": archive.name,
            "folder": scrubber.text(example.folder.name),
            "data": base64.b64encode(archive.read_bytes()).decode() if small else None,
        }
    return shown


def _speed(row: Row, slower: str | None) -> dict[str, Any]:
    assert row.speed
    profile = [[each.share, *each.cells] for each in row.speed.dispatches[:_PROFILE_ROWS]]
    return {"cells": row.speed_cells, "text": f"Slower: {slower}" if slower else str(row.speed), "profile": profile}


def page(suite: Suite, scrubber: Scrubber) -> str:
    """The suite is scrubbed already. The scrubber is for what the page reads from its examples' folders."""
    groups = suite.groups
    index = {row.name: number for number, group in enumerate(groups) for row in group.members}
    changes = {
        name: change.replace("_", " ")
        for change, names in suite.changes.items()
        for name in names
        if suite.baseline is not None
    }
    changes |= {row.name: row.fix.outcome for row in suite.rows if row.fix and row.fix.changes}
    changes = dict.fromkeys((row.name for row in suite.uncompared), CANNOT_TELL) | changes
    rows = [
        [row.name, [row.json["stages"][stage] for stage in STAGES], index.get(row.name, -1), changes.get(row.name, "")]
        for row in suite.rows
    ]
    timed = sorted((row for row in suite.rows if row.speed), key=lambda row: -((row.speed and row.speed.ratio) or 0))
    data = {
        "stages": STAGES,
        "rows": rows,
        "causes": [_cause(group, scrubber) for group in groups],
        "fixes": suite.best_fixes(),
        "speeds": [_speed(row, suite.slower.get(row.name)) for row in timed],
    }
    template = Environment(autoescape=True).from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"))
    return template.render(
        settings=suite.settings,
        changes=suite.changes if suite.baseline is not None else {},
        columns=COLUMNS,
        answers=suite.answers(),
        data=data,
        count=suite.count,
        uncompared=suite.uncompared,
        causes=len(groups),
        baseline=suite.baseline is not None,
    )
