"""Write a failure's issue and zip."""

from dataclasses import replace
from pathlib import Path

from triage.files import digest, fingerprint, replacing, safe_name, shown, write_text
from triage.progress import activity
from triage.reports.bundle import assemble, replays
from triage.reports.issue import TOO_LONG, URL_LIMIT, compose, new_issue_link
from triage.reports.manifest import MANIFEST
from triage.reports.privacy import Scrubber
from triage.reports.results import Report, Result
from triage.toolchains import Toolchain

_BESIDE_THE_REPRO = ("repro.sh", "requirements.txt", "regression-test.mlir", MANIFEST, "test-script")


def _private_folders(result: Result) -> list[Path]:
    folders = [file.parent for file in result.case.files]
    return [*folders, result.dir, result.dir / "repro", result.dir / "confirmed"]


def withdraw_report(result: Result) -> list[str]:
    """Remove a report that is about to be out of date. An issue that the user edited is kept, and a note says so."""
    report, result.report = result.report, None
    if report is None:
        return []
    for stale in (report.zip, report.issue.with_name(MANIFEST)):
        stale.unlink(missing_ok=True)
    if not report.issue.exists() or digest(report.issue.read_text("utf-8")) == report.written:
        report.issue.unlink(missing_ok=True)
        return []
    kept = result.dir / f"issue.edited.{fingerprint(report.issue)[:6]}.md"
    report.issue.replace(kept)
    return [f"Your edited issue.md is now {shown(kept)}."]


def write_report(result: Result, toolchain: Toolchain) -> Report:
    """The folder `repro` gets issue.md and repro.sh, and the zip goes beside it."""
    assert result.failure
    scrubber, folder = Scrubber(_private_folders(result)), result.dir / "repro"
    edited = withdraw_report(result)
    bundle = assemble(result, scrubber)
    archive = result.dir / f"{safe_name(scrubber.text(result.name))}-repro.zip"
    with replacing(archive) as stream:
        stream.write(bundle.zipped())
    for name, data in bundle.files.items():
        if name in _BESIDE_THE_REPRO or name.startswith(("input.", "expected.")):
            with replacing(folder / name) as stream:
                stream.write(data)
            (folder / name).chmod(0o755 if name in ("repro.sh", "test-script") else 0o644)
    with activity("replaying the bundle"):
        replayed = bool(result.repro and bundle.has_repro and replays(archive, result.repro, toolchain))
    issue = compose(result, bundle, replayed, scrubber)
    text, path = f"# {issue.title}\n\n{issue.body}", folder / "issue.md"
    write_text(path, text)
    notes = [*bundle.notes, *edited]
    if bundle.has_repro and not replayed:
        notes.append("The zip's repro.sh did not show the failure in an empty folder. Check it before you attach it.")
    if result.failure.owner == "user":
        notes.append("This looks like a problem of the model or the setup, not one to file.")
    return Report(issue.form.repository, issue.title, path, archive, issue.link(), replayed, tuple(notes), digest(text))


def addressed_to(report: Report, repository: str) -> Report:
    """The same report for another repository, which has no form that we know."""
    if repository == report.repository:
        return report
    body = report.issue.read_text("utf-8").partition("\n")[2].strip()
    links = (new_issue_link(repository, title=report.title, body=text) for text in (body, TOO_LONG))
    return replace(report, repository=repository, link=next(link for link in links if len(link) <= URL_LIMIT))
