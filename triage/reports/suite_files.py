"""A suite's reports as files: Markdown, JUnit XML, JSON and the page."""

import os
from pathlib import Path
from xml.etree import ElementTree

from triage.files import write_json, write_text
from triage.reports.markdown import cell, printable
from triage.reports.page import page
from triage.reports.suite import Suite
from triage.stages import STAGES

_SUMMARY_ROWS = 50


def status_report(suite: Suite) -> str:
    """With e2eshark's columns."""
    rows = [[cell(row.name), *(row.json["stages"][stage] for stage in STAGES)] for row in suite.rows]
    lines = [["tests", *STAGES], [":---"] * (len(STAGES) + 1), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def job_summary(suite: Suite) -> str:
    groups = suite.groups
    lines = [f"## triage: {len(suite.failing)} of {len(suite.rows)} models fail, from {len(groups)} causes", ""]
    for change, names in suite.changes.items() if suite.baseline is not None else ():
        listed = ", ".join(map(cell, names[:_SUMMARY_ROWS])) + ", ..." * (len(names) > _SUMMARY_ROWS)
        lines += [f"**{change.replace('_', ' ').capitalize()}: {len(names)}** {listed}", ""]
    if groups:
        lines += ["| models | cause | owner | example |", "|---:|:---|:---|:---|"]
    for group in groups[:_SUMMARY_ROWS]:
        texts = (group.signature, group.example.failure["owner"], group.example.name)
        lines.append(f"| {len(group.members)} | {' | '.join(map(cell, texts))} |")
    if len(groups) > _SUMMARY_ROWS:
        lines += ["", f"{len(groups) - _SUMMARY_ROWS} smaller causes are in report.html."]
    return "\n".join(lines) + "\n"


def junit(suite: Suite) -> str:
    root = ElementTree.Element("testsuites")
    cases = ElementTree.SubElement(root, "testsuite", name="triage")
    for row in suite.rows:
        seconds = f"{sum(row.json['seconds'].values()):.3f}"
        case = ElementTree.SubElement(cases, "testcase", classname="triage", name=printable(row.name), time=seconds)
        if row.cause and suite.expected.get(row.name):
            ElementTree.SubElement(case, "skipped", message=printable(f"expected failure: {row.cause}"))
        elif row.cause:
            failed = ElementTree.SubElement(
                case, "failure", type=row.failure["kind"], message=printable(row.failure["message"])
            )
            failed.text = printable(f"{row.cause}\n{row.failure['excerpt']}")
    for name in suite.skipped:
        ElementTree.SubElement(
            ElementTree.SubElement(cases, "testcase", classname="triage", name=printable(name)), "skipped"
        )
    counts = {
        "tests": len(cases),
        "failures": len(cases.findall("*/failure")),
        "skipped": len(cases.findall("*/skipped")),
        "errors": 0,
    }
    for element in (root, cases):
        element.attrib.update({name: str(count) for name, count in counts.items()})
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def write_suite_files(suite: Suite, out: Path) -> None:
    for name, render in (
        ("statusreport.md", status_report),
        ("junit.xml", junit),
        ("summary.md", job_summary),
        ("report.html", page),
    ):
        write_text(out / name, render(suite))
        suite.files[name] = out / name
    write_json(out / "suite.json", suite.to_json())
    suite.files["suite.json"] = out / "suite.json"
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with open(summary, "a", encoding="utf-8") as stream:
            stream.write(job_summary(suite))
