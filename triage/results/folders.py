"""Which folder a case's work goes in. It is never one that holds the user's own files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from glob import escape
from itertools import chain, count
from pathlib import Path

from triage.case import Case
from triage.programs.model import origin_of
from triage.results.fix import FOLDER as FIX_FOLDER
from triage.results.fix import Fix
from triage.results.result import RESULT_FILE, Result, load_result, was_made_here
from triage.system.errors import BadInput
from triage.system.files import copy_range, digest, is_inside, locked, replacing, shown
from triage.system.own_files import LEDGER, MARK, OwnFiles, seal_of
from triage.system.progress import log

_EARLIER_FIX = "earlier-fix"
_FINDINGS = ("repro", "confirmed", "before-pass.mlir", "dispatch.mlir")


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    with locked(folder.parent / ".locks" / folder.name, f"Waiting for another run that is using {shown(folder)}"):
        yield


def _has_links(folder: Path) -> bool:
    """Tell whether a folder has a link, which would lead what triage writes to a file outside it.

    Work trees of triage's own have links.
    """
    inside = (
        path for top in folder.iterdir() if not top.name.startswith("worktree") for path in (top, *top.rglob("*"))
    )
    return any(path.is_symlink() for path in inside)


def _is_vacant(folder: Path, *signs: str) -> bool:
    """Tell whether a folder without a result is empty, or has one of the files that only triage writes."""
    if not folder.is_dir():
        return not folder.exists()
    is_ours = any((folder / sign).exists() for sign in (MARK, *signs))
    return (is_ours or not any(folder.glob("[!.]*"))) and not _has_links(folder)


def _may_use(folder: Path, earlier: Result | None, case: Case) -> bool:
    if any(file.is_relative_to(folder) for file in case.files):
        return False
    if earlier is None:
        return _is_vacant(folder)
    old, new = earlier.case.model, case.model
    is_the_same = origin_of(old) == origin_of(new) or (new.attachment is not None and old.attachment == new.attachment)
    return is_the_same and (was_made_here(earlier) or not _has_links(folder))


def _entered(folder: Path, earlier: Result | None) -> Result | None:
    folder.mkdir(parents=True, exist_ok=True)
    if earlier is None and (folder / RESULT_FILE).exists():
        OwnFiles(folder).keep(folder / RESULT_FILE)
    seal_of(folder, create=True)
    return earlier


@contextmanager
def folder_for(case: Case, out: Path, own: Path | None = None) -> Iterator[tuple[Path, Result | None]]:
    """The case's folder, locked, and the result in it. `own` is the folder that the case was opened from."""
    hashed = f"{case.name}-{digest(origin_of(case.model))[:6]}"
    names = chain([case.name, hashed], (f"{hashed}-{number}" for number in count(2)))
    for folder in chain([own] if own else [], (out.absolute() / name for name in names)):
        with holding(folder):
            if _may_use(folder, earlier := load_result(folder), case):
                yield folder, _entered(folder, earlier)
                return


@contextmanager
def folder_for_bisection(result: Result | None, name: str, out: Path) -> Iterator[Path]:
    """The result's folder if there is one, locked."""
    if result and not was_made_here(result) and _has_links(result.dir):
        raise BadInput(f"{shown(result.dir)} came from elsewhere, and holds links. Remove them first.")
    names = chain([f"{name}-bisect"], (f"{name}-bisect-{number}" for number in count(2)))
    vacant = (folder for name in names if _is_vacant(folder := out.absolute() / name, "bisect.journal"))
    with holding(folder := result.dir if result else next(vacant)):
        _entered(folder, result)
        yield folder


def set_aside(result: Result) -> None:
    """What was made for another failure goes to `earlier/`, with the result that describes it."""
    own = OwnFiles(result.dir)
    if not (result.repro or result.report):
        own.remove("repro/repro.*")  # what an interrupted reduction left
    else:
        own.move(
            [*(result.dir / name for name in _FINDINGS), *([result.report.zip] if result.report else [])], "earlier"
        )
        with own.writing(f"earlier/{RESULT_FILE}"):
            (result.dir / "earlier" / RESULT_FILE).write_bytes((result.dir / RESULT_FILE).read_bytes())


def _has_a_working_module(fix: Path) -> bool:
    """Tell whether a fix's module was compared, which is the only case in which run.sh is written."""
    return (fix / "model.vmfb").exists() and (fix / "run.sh").exists()


def set_the_fix_aside(folder: Path) -> None:
    """Move a fix whose model has changed since. One that failed does not take the place of one that ran."""
    if not (folder / FIX_FOLDER).is_dir():
        return
    is_worse = _has_a_working_module(folder / _EARLIER_FIX / FIX_FOLDER) and not _has_a_working_module(
        folder / FIX_FOLDER
    )
    OwnFiles(folder).move([folder / FIX_FOLDER], into := "failed-fix" if is_worse else _EARLIER_FIX)
    log.warning(f"The model has changed, so its old fix is now in {shown(folder / into / FIX_FOLDER)}.")


def keep_the_working_fix(folder: Path, earlier: Fix | None) -> Path | None:
    """Make room for a fix that does not run. Returns where the one that did has gone, if there was one."""
    if not _has_a_working_module(folder / FIX_FOLDER):
        return None
    if earlier:
        earlier.save()
    OwnFiles(folder).move([folder / FIX_FOLDER], _EARLIER_FIX)
    return folder / _EARLIER_FIX / FIX_FOLDER


def receive(folder: Path, earlier: Result | None, files: Mapping[str, Path | bytes], *, trusted: bool) -> Result:
    """Fill a folder with the files of a result that was made in another."""
    names = [name for name in files if name not in (RESULT_FILE, LEDGER, MARK)]
    names = [name for name in names if is_inside(folder / name, folder)]
    if earlier:
        set_aside(earlier)
    with OwnFiles(folder).writing(*map(escape, names)):
        for name in (*names, RESULT_FILE):
            with replacing(folder / name) as stream:
                content = files[name]
                if isinstance(content, bytes):
                    stream.write(content)
                else:
                    copy_range(content, 0, content.stat().st_size, stream)
            (folder / name).chmod(0o755 if name.endswith((".sh", "test-script")) else 0o644)
    result = load_result(folder)
    assert result
    result.seal = seal_of(folder) if trusted else ""
    result.save()
    return result
