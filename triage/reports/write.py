"""Write a failure's issue and zip."""

import glob
from collections.abc import Mapping
from dataclasses import replace

from triage.reports import script
from triage.reports.bundle import assemble, replays
from triage.reports.issue import TOO_LONG, URL_LIMIT, compose, new_issue_link
from triage.reports.privacy import Scrubber
from triage.results.manifest import MANIFEST
from triage.results.result import Report, Result
from triage.system.files import read_text, replacing, safe_name
from triage.system.own_files import OwnFiles
from triage.system.progress import activity
from triage.toolchains import Toolchain

_BESIDE_THE_REPRO = (
    "repro.sh",
    "requirements.txt",
    "regression-test.mlir",
    MANIFEST,
    script.TEST_SCRIPT,
    script.TIMING_SCRIPT,
    "input.",
    "expected.",
    "parameters.",
)
_LEARN_FROM = 200_000


def scrubber_for(result: Result) -> Scrubber:
    folders = [*(file.parent for file in result.case.files), result.dir, result.dir / "repro", result.dir / "confirmed"]
    log = result.run.log(result.failure.stage if result.failure else None)
    texts = [log.read_text("utf-8", "replace")[-_LEARN_FROM:]] if log.is_file() else []
    return Scrubber(folders, texts, result.run.settings)


def _put_beside_the_repro(result: Result, files: Mapping[str, bytes]) -> list[str]:
    """Write files into the repro's folder. Returns a note on each file of the user's that had to make room."""
    folder = result.dir / "repro"
    with OwnFiles(result.dir).writing(*(f"repro/{glob.escape(name)}" for name in files)) as notes:
        for name, data in files.items():
            with replacing(folder / name) as stream:
                stream.write(data)
            (folder / name).chmod(0o755 if name in script.EXECUTABLE else 0o644)
    return notes


def write_script(result: Result) -> None:
    """Put repro.sh, and what it needs, beside the repro."""
    assert result.repro
    files = {name: file.read_bytes() for name, file in script.needed_files(result.repro).items()}
    scripts = {name: text.encode() for name, text in script.texts(result.repro).items()}
    result.notes += _put_beside_the_repro(result, files | scripts)


def withdraw_report(result: Result) -> list[str]:
    """Remove a report that is about to be out of date. What the user edited is kept, and a note says so."""
    report, result.report = result.report, None
    return (
        OwnFiles(result.dir).clear(glob.escape(report.zip.name), f"repro/{MANIFEST}", "repro/issue.md")
        if report
        else []
    )


def write_report(result: Result, toolchain: Toolchain) -> Report:
    """The folder `repro` gets issue.md and repro.sh, and the zip goes beside it."""
    assert result.failure
    scrubber, notes = scrubber_for(result), withdraw_report(result)
    bundle = assemble(result, scrubber)
    archive = result.dir / f"{safe_name(scrubber.text(result.name))}-repro.zip"
    with OwnFiles(result.dir).writing(archive.name), replacing(archive) as stream:
        stream.write(bundle.zipped())
    with activity("replaying the bundle"):
        replayed = bool(result.repro and bundle.has_repro and replays(archive, result.repro, toolchain))
    issue = compose(result, bundle, replayed, scrubber)
    text = f"# {issue.title}\n\n{issue.body}"
    beside = {name: data for name, data in bundle.files.items() if name.startswith(_BESIDE_THE_REPRO)}
    notes += _put_beside_the_repro(result, beside | {"issue.md": text.encode(errors="replace")})
    if bundle.has_repro and not replayed:
        notes.append("The zip's repro.sh did not show the failure in an empty folder. Check it before you attach it.")
    if result.advice and result.advice.action == "upgrade":
        notes.append("This is fixed already, so it is not one to file.")
    elif result.failure.owner == "user":
        notes.append("This looks like a problem of the model or the setup, not one to file.")
    return Report(
        repository=issue.form.repository,
        title=issue.title,
        issue=result.dir / "repro/issue.md",
        zip=archive,
        link=issue.link(),
        replayed=replayed,
        notes=(*bundle.notes, *notes),
    )


def addressed_to(report: Report, repository: str) -> Report:
    """The same report for another repository, which has no form that we know."""
    if repository == report.repository:
        return report
    body = read_text(report.issue).partition("\n")[2].strip()
    links = (new_issue_link(repository, title=report.title, body=text) for text in (body, TOO_LONG))
    return replace(report, repository=repository, link=next(link for link in links if len(link) <= URL_LIMIT))
