"""A suite's reports as files: Markdown, JUnit XML, JSON and the page."""

import base64
import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from jinja2 import Environment

from triage.reducers.repro import Node
from triage.reports.markdown import cell, is_failing, printable, prose
from triage.reports.privacy import Scrubber, each_text, without_values
from triage.reports.suite.groups import CANNOT_TELL, Group, Row, Suite
from triage.results.advice import COLUMNS
from triage.results.result import load_result
from triage.stages import STAGES
from triage.system.files import shown, write_text
from triage.system.own_files import OwnFiles
from triage.system.progress import log

_EMBED_UP_TO = 200_000
_SHOW_UP_TO = 8_000
_PROFILE_ROWS = 8

_SUMMARY_ROWS = 50
_SHOWN = ("failure", "cannot_tell", "versions", "target")
"""The fields of a result that the reports quote."""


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
    """Render a suite's HTML page.

    The suite is scrubbed already. The scrubber is for what the page reads from its examples' folders.
    """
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


def status_report(suite: Suite) -> str:
    """Write the suite's table with e2eshark's columns."""
    rows = [[cell(row.name), *(row.json["stages"][stage] for stage in STAGES)] for row in suite.rows]
    lines = [["tests", *STAGES], [":---"] * (len(STAGES) + 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def job_summary(suite: Suite) -> str:
    groups = suite.groups
    lines = [f"## triage: {suite.count}, from {len(groups)} causes", ""]
    lines += [*(f"- {prose(line)}" for line in suite.settings), ""]
    for row in suite.uncompared[:_SUMMARY_ROWS]:
        lines += [f"**Cannot tell** for {cell(row.name)}. {prose(row.cannot_tell or '')}", ""]
    if changed := sum(not row.cause and bool(row.fix and row.fix.changes) for row in suite.rows):
        lines += [f"{changed} of the others pass only after the changes of `triage fix`.", ""]
    for change, names in suite.changes.items() if suite.baseline is not None else ():
        listed = ", ".join(map(cell, names[:_SUMMARY_ROWS])) + (", ..." if len(names) > _SUMMARY_ROWS else "")
        lines += [f"**{change.replace('_', ' ').capitalize()}: {len(names)}** {listed}", ""]
    if answers := suite.answers(200):
        lines += [f"| {' | '.join(COLUMNS)} |", "|:---" * len(COLUMNS) + "|"]
        lines += [*(f"| {' | '.join(map(cell, row))} |" for row in answers[:_SUMMARY_ROWS]), ""]
    if groups:
        lines += ["| models | cause | owner | example |", "|---:|:---|:---|:---|"]
    for group in groups[:_SUMMARY_ROWS]:
        texts = (group.title, group.example.name)
        cause, example = map(cell, texts)
        lines.append(f"| {len(group.members)} | {cause} | {prose(group.example.owner)} | {example} |")
    if len(groups) > _SUMMARY_ROWS:
        lines += ["", f"{len(groups) - _SUMMARY_ROWS} smaller causes are in report.html."]
    return "\n".join(lines) + "\n"


def junit(suite: Suite) -> str:
    root = ElementTree.Element("testsuites")
    cases = ElementTree.SubElement(root, "testsuite", name="triage")
    properties = ElementTree.SubElement(cases, "properties")
    for name, _, value in (line.partition(": ") for line in suite.settings):
        ElementTree.SubElement(properties, "property", name=name.lower(), value=printable(value))
    for change, names in suite.changes.items() if suite.baseline is not None else ():
        ElementTree.SubElement(properties, "property", name=change, value=printable(", ".join(names)))
    for row in suite.rows:
        seconds = f"{sum(row.json['seconds'].values()):.3f}"
        case = ElementTree.SubElement(cases, "testcase", classname="triage", name=printable(row.name), time=seconds)
        if row.verdict and suite.expected.get(row.name):
            ElementTree.SubElement(case, "skipped", message=printable(f"expected failure: {row.verdict}"))
        elif row.cannot_tell:
            ElementTree.SubElement(case, "failure", type="cannot-tell", message=printable(row.cannot_tell))
        elif row.cause:
            failed = ElementTree.SubElement(
                case, "failure", type=row.failure["kind"], message=printable(row.failure["message"])
            )
            failed.text = printable(f"{row.cause}\n{row.failure['excerpt']}")
        elif row.worse:
            ElementTree.SubElement(case, "failure", type="worse", message=printable(f"It {'. It '.join(row.worse)}."))
        if row.fix and row.fix.changes:
            ElementTree.SubElement(case, "system-out").text = printable(f"after: {'; '.join(row.fix.changes)}")
    for name in suite.skipped:
        ElementTree.SubElement(
            ElementTree.SubElement(cases, "testcase", classname="triage", name=printable(name)), "skipped"
        )
    counts = {
        "tests": len(cases.findall("testcase")),
        "failures": len(cases.findall("*/failure")),
        "skipped": len(cases.findall("*/skipped")),
        "errors": 0,
    }
    for element in (root, cases):
        element.attrib.update({name: str(count) for name, count in counts.items()})
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _for_publishing(suite: Suite, scrubber: Scrubber) -> Suite:
    scrub = cache(lambda text: without_values(scrubber.text(text)))
    rows = [
        replace(
            row,
            name=scrub(row.name),
            cause=row.cause and scrub(row.cause),
            json=row.json | {name: each_text(row.json[name], scrub) for name in _SHOWN},
            answer=each_text(row.answer, scrub),
            speed=each_text(row.speed, scrub),
            fix=row.fix
            and replace(row.fix, steps=each_text(row.fix.steps, scrub), baseline=each_text(row.fix.baseline, scrub)),
        )
        for row in suite.rows
    ]
    baseline = suite.baseline and {scrub(name): cause and scrub(cause) for name, cause in suite.baseline.items()}
    expected = {scrub(name): held for name, held in suite.expected.items()}
    reasons = {scrub(name): each_text(reason, scrub) for name, reason in suite.baseline_reasons.items()}
    speeds = {scrub(name): speed for name, speed in suite.baseline_speeds.items()}
    before = suite.baseline_setting and scrub(suite.baseline_setting)
    skipped = list(map(scrub, suite.skipped))
    return Suite(rows, expected, baseline, skipped, {}, reasons, speeds, before, suite.shard, suite.missing_shards)


def _as_published(suite: Suite, scrubber: Scrubber) -> dict[str, Any]:
    """The suite's JSON, without secrets and without numbers that were computed from the user's data or weights."""
    document = each_text(suite.to_json(), cache(lambda text: without_values(scrubber.secrets(text))))
    for failure in (result["failure"] for result in document["results"] if result["failure"]):
        failure["details"].pop("error", None)
    return document


def write_suite_files(suite: Suite, out: Path) -> None:
    """Write a suite's reports, scrubbed, since CI publishes them. suite.json keeps its paths, which programs open."""
    settings = {value for row in suite.rows for value in row.settings}
    scrubber = Scrubber([out.absolute()], (row.failure["message"] for row in suite.failing), settings)
    public, own = _for_publishing(suite, scrubber), OwnFiles(out)
    texts = {
        "statusreport.md": status_report(public),
        "junit.xml": junit(public),
        "summary.md": job_summary(public),
        "report.html": page(public, scrubber),
        "suite.json": json.dumps(_as_published(suite, scrubber), indent=2) + "\n",
    }
    for name, text in texts.items():
        path = out / name
        while os.path.lexists(path) and not own.knows(path.name):
            log.warning(f"{shown(path)} is not triage's, so triage-{path.name} is written in its place.")
            path = path.with_name(f"triage-{path.name}")
        with own.writing(path.name):
            write_text(path, text)
        suite.files[name] = path
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as stream:
            stream.write(texts["summary.md"])
