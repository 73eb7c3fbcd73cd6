"""Which files in a folder triage wrote. It changes or deletes no other, and none that was edited since.

A folder's ledger has the fingerprint that each file had when triage finished writing it. While it writes,
a note says which names are its own, so that what a kill or a full disk leaves is not taken for the user's.
"""

import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from triage.system.files import digest, fingerprint, read_json, shown, write_json
from triage.system.processes.reaper import stamping_at_a_kill
from triage.system.progress import log

LEDGER = ".triage-files.json"
MARK = ".triage-mark"
_WRITING = ".triage-writing."
_PROCESS = uuid.uuid4().hex[:8]


def seal_of(folder: Path, create: bool = False) -> str:
    """A value that only this folder has: it survives a renaming, and no copy or archive can reproduce it."""
    mark = folder / MARK
    if create and not os.path.lexists(mark):
        mark.touch()
    return digest(mark.lstat().st_ino, mark.lstat().st_ctime_ns) if os.path.lexists(mark) else "unmarked"


class OwnFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        for note in folder.glob(f"{_WRITING}*"):
            with suppress(FileNotFoundError):
                self._settle(note)

    def _settle(self, note: Path) -> None:
        """Claim what an earlier process was writing, unless it was changed after that had ended."""
        if not note.name.startswith(f"{_WRITING}{_PROCESS}"):
            end, patterns = note.stat().st_mtime_ns, read_json(note).get("patterns", ())
            left = self._matching(
                each for each in patterns if not each.startswith("/") and ".." not in Path(each).parts
            )
            self.claim({self._name(path): fingerprint(path) for path in left if path.lstat().st_mtime_ns <= end})
            note.unlink()

    def _ledger(self) -> dict[str, str]:
        return read_json(self.folder / LEDGER)

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.folder))

    def _matching(self, patterns: Iterable[str]) -> list[Path]:
        found = {path for pattern in patterns for path in self.folder.glob(pattern)}
        return sorted(path for path in found if path.is_symlink() or path.is_file())

    def _unchanged(self, paths: Iterable[Path]) -> list[Path]:
        ledger = self._ledger()
        return [path for path in paths if ledger.get(self._name(path)) == fingerprint(path) and not path.is_symlink()]

    def knows(self, name: str) -> bool:
        """Whether triage ever wrote a file of this name here."""
        return name in self._ledger()

    def claim(self, fingerprints: dict[str, str]) -> None:
        write_json(self.folder / LEDGER, self._ledger() | fingerprints)

    def remove(self, *patterns: str, larger_than: int = -1) -> None:
        """Delete those of the files that are ours."""
        for path in self._unchanged(self._matching(patterns)):
            if path.stat().st_size > larger_than:
                path.unlink()

    def keep(self, path: Path) -> str:
        """Move a file out of the way, and say where it went."""
        kept = self.folder / f"{path.stem}.edited.{digest(fingerprint(path))[:6]}{path.suffix}"
        path.replace(kept)
        which = "Your edited" if self.knows(self._name(path)) else "The existing"
        log.warning(note := f"{which} {path.name} is now {shown(kept)}.")
        return note

    def clear(self, *patterns: str) -> list[str]:
        """Free these names. Returns a note on each file that was kept under another name."""
        self.remove(*patterns)
        return [self.keep(path) for path in self._matching(patterns)]

    @contextmanager
    def writing(self, *patterns: str) -> Iterator[list[str]]:
        """Clear the files of these names, and claim whatever has them at the end of the block."""
        notes = self.clear(*patterns)
        write_json(note := self.folder / f"{_WRITING}{_PROCESS}.{uuid.uuid4().hex[:8]}", {"patterns": patterns})
        with stamping_at_a_kill(note):
            try:
                yield notes
            finally:
                with suppress(FileNotFoundError):
                    os.utime(note)  # which needs no room on the disk
                self.claim({self._name(path): fingerprint(path) for path in self._matching(patterns)})
                note.unlink(missing_ok=True)

    def move(self, paths: Iterable[Path], into: str) -> None:
        """Move files and folders to an emptied subfolder. If that held anything of the user's, it is renamed."""
        target, held = self.folder / into, self._matching([f"{into}/**/*"])
        if target.is_dir() and held == self._unchanged(held):
            shutil.rmtree(target)
        elif target.exists():
            target.rename(next(free for n in count(1) if not (free := self.folder / f"{into}.{n}").exists()))
        target.mkdir()
        moved = {path.rename(target / path.name).name for path in paths if path.exists()}
        self.claim({f"{into}/{name}": known for name, known in self._ledger().items() if Path(name).parts[0] in moved})
