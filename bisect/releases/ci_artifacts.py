"""The wheels that IREE's CI builds for each commit, and keeps for a time."""

import platform
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from triage.bisect.answer import REPOSITORIES
from triage.bisect.prober import Unbuildable
from triage.system.errors import NoAnswer
from triage.system.github_api import GitHub, Refused
from triage.toolchains.cache import python_of

_REPOSITORY = f"repos/{REPOSITORIES['iree']}"
_LARGEST_WHEEL = 4 << 30
_GONE = (404, 410)


class NoWheel(Unbuildable):
    """The commit never had one, or it has expired."""


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except Refused as error:
        if error.status not in _GONE:
            advice = " Set GITHUB_TOKEN, or run `gh auth login`." if error.status in (401, 403) else ""
            raise NoAnswer(f"{error}{advice}") from None


class Artifacts:
    """NoAnswer says that GitHub will serve no further request just now."""

    def __init__(self, token: str) -> None:
        self.github = GitHub(token)
        self.name = f"{platform.system().lower()}_{platform.machine()}_release_packages"

    def _pages(self, path: str, key: str, **query: str) -> Iterator[dict[str, Any]]:
        with _unless_gone():
            yield from self.github.pages(f"{_REPOSITORY}/{path}", key, **query)

    def commits_between(self, before: str, after: str) -> dict[str, str]:
        """Along the first parents, oldest first, with their subjects. For when there is no clone."""
        listed = {entry["sha"]: entry for entry in self._pages(f"compare/{before}...{after}", "commits")}
        line = {}
        while entry := listed.pop(after, None):
            line[after], after = entry["commit"]["message"].partition("\n")[0], entry["parents"][0]["sha"]
        return dict(reversed(line.items()))

    def _of(self, commit: str) -> Iterator[dict[str, Any]]:
        for run in self._pages("actions/workflows/pkgci.yml/runs", "workflow_runs", head_sha=commit):
            # A pull request's run builds its merge into the base, which is another commit.
            if not run.get("event", "").startswith("pull_request"):
                artifacts = self._pages(f"actions/runs/{int(run['id'])}/artifacts", "artifacts")
                yield from (artifact for artifact in artifacts if artifact["name"] == self.name)

    def _download(self, artifact: dict[str, Any], target: Path) -> bool:
        with _unless_gone():
            answer = self.github.request(
                "GET", f"{_REPOSITORY}/actions/artifacts/{int(artifact['id'])}/zip", stream=True
            )
            with answer, target.open("wb") as stream:
                stream.writelines(answer.iter_content(1 << 20))
            return True
        return False

    def wheels(self, commit: str, folder: Path) -> list[Path]:
        """The compiler's and the runtime's."""
        why = "CI built no wheel of it"
        for artifact in self._of(commit):
            if not artifact.get("expired") and self._download(artifact, archive := folder / "artifact.zip"):
                try:
                    return _unpacked(archive, folder)
                except (zipfile.BadZipFile, ValueError) as error:
                    raise Unbuildable(f"its artifact is damaged: {error}") from None
            why = "its wheel has expired"
        raise NoWheel(why)


def _unpacked(archive: Path, folder: Path) -> list[Path]:
    wheels = []
    with zipfile.ZipFile(archive) as zipped:
        members = {Path(each.filename).name: each for each in zipped.infolist() if each.filename.endswith(".whl")}
        for part in ("compiler", "runtime"):
            names = [name for name in members if name.partition("-")[0] in (f"iree_base_{part}", f"iree_{part}")]
            name = min(names, key=lambda name: python_of([Path(name)]) or "", default=None)
            if name is None or members[name].file_size > _LARGEST_WHEEL:
                raise ValueError(f"it holds no {part} wheel of up to {_LARGEST_WHEEL >> 30} GB")
            with zipped.open(members[name]) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
            wheels.append(folder / name)
    return wheels
