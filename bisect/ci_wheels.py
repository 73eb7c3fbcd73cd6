"""The rung between nightlies and builds: one IREE commit, from the wheels that its CI builds and keeps for a time."""

import platform
import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from requests import RequestException

from triage.bisect.answer import REPOSITORIES, Bisection, Suspect
from triage.bisect.ladder import Rung
from triage.bisect.prober import Point, Prober, Source, Unbuildable
from triage.bisect.ranges import History
from triage.bisect.repositories import subject_of
from triage.case import Case
from triage.system.errors import NoAnswer
from triage.system.github_api import GitHub, GitHubRefused
from triage.toolchains import Toolchain, cache
from triage.toolchains.cache import python_of
from triage.toolchains.toolchain import IREE_COMPANIONS

_REPOSITORY = f"repos/{REPOSITORIES['iree']}"
_LARGEST_WHEEL = 4 << 30
_GONE = (404, 410)

_MISSES_IN_A_ROW = 25
"""Artifacts expire with age, so after so many the rest of the range is taken to have none."""
_UNREACHABLE = "GitHub cannot be reached."


class NoWheel(Unbuildable):
    """The commit never had one, or it has expired."""


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except GitHubRefused as error:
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
        """List the commits along the first parents, oldest first and with their subjects, without needing a clone."""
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


class CiWheels:
    """The rung between nightlies and builds: one IREE commit, from the wheels of its CI."""

    def __init__(self, token: str, toolchain: Toolchain) -> None:
        self.artifacts, self.toolchain = Artifacts(token), toolchain.using("torch-mlir", None)
        self.trouble: str | None = None
        """Why GitHub is not asked any more."""
        self.missing: set[str] = set()
        self._misses = 0

    def _commits(self, history: History | None, answer: Bisection) -> tuple[list[str], Callable[[str], str]]:
        """List the commits from the older end to the newer, with a way to get a subject.

        Without a clone, GitHub lists them.
        """
        if history:
            return history.commits, partial(subject_of, history.repo)
        try:
            subjects = self.artifacts.commits_between(*answer.commits["iree"])
        except RequestException:
            raise NoAnswer(_UNREACHABLE) from None
        if not subjects:
            raise NoAnswer("GitHub lists no commits between the two releases.")
        return [answer.commits["iree"][0], *subjects], subjects.__getitem__

    def _install(self, request: cache.Request) -> None:
        if self.trouble:
            raise NoWheel("its wheel was not asked for")
        try:
            cache.ensure(request)
            self._misses = 0
        except NoWheel:
            self._misses += 1
            if self._misses == _MISSES_IN_A_ROW:
                self.trouble = f"{_MISSES_IN_A_ROW} commits in a row have no wheel any more."
            raise
        except (NoAnswer, cache.NoPython) as error:
            self.trouble = str(error)
            raise NoWheel("its wheel could not be had") from None

    def _download(self, commit: str, folder: Path) -> list[Path]:
        try:
            return self.artifacts.wheels(commit, folder)
        except RequestException:
            raise NoAnswer(_UNREACHABLE) from None

    @contextmanager
    def _provide(self, commit: str, case: Case) -> Iterator[tuple[Case, Toolchain]]:
        request = cache.Request("iree", f"ci-{commit}", IREE_COMPANIONS, download=partial(self._download, commit))
        try:
            self._install(request)
        except NoWheel:
            self.missing.add(commit)
            raise
        try:
            yield case, self.toolchain.using("iree", str(request.folder))
        finally:
            cache.release(request.folder)

    def bisect(
        self, prober: Prober, history: History | None, suspects: Sequence[Suspect], answer: Bisection
    ) -> tuple[Point, Point]:
        """The passing and the failing commit. The answer is filled in."""
        commits, subject = self._commits(history, answer)
        source = Source("iree", self.toolchain)
        points = [Point("iree", commit, partial(self._provide, commit), source) for commit in commits]
        rung = Rung(prober, points, suspects=[each.sha for each in suspects], shown=answer.commits.get("iree", ()))
        try:
            found = rung.search(*rung.ends(history.change if history else str(answer.change)))
        finally:
            answer.probes += [seen for seen in prober.seen.values() if seen.at not in self.missing]
        if len(points) > 2 and found.hidden == range(1, len(points) - 1):
            raise NoAnswer(f"None of them can tell. For {points[-2]}: {prober.seen_at(points[-2]).why}.")
        rung.record_commits(answer, found, subject)
        answer.probed_with = "CI wheels"
        return points[found.passing], points[found.failing]
