"""Where the suspects put the true commit, on real changes of torch-mlir and IREE. Needs clones of both."""

import re
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from git import Repo

from benchmarks.measure import head, row
from triage import api
from triage.bisect.ranges import changes_of, torch_mlir_range
from triage.bisect.repositories import Repositories, commit_of, first_parents
from triage.bisect.wheels import OLDEST
from triage.system.processes import Command, capture
from triage.toolchains import Toolchain
from triage.toolchains.index import releases

_TESTS = {"torch-mlir": ("test/Conversion/TorchOnnxToTorch", "test/Conversion/TorchToLinalg"), "iree": ("tests/e2e",)}
_CHANGES_PER_RELEASE, _TESTS_PER_CHANGE = 6, 2
_SECONDS = 20
"""For one compilation. Some changes mend a hang."""
_FUNCTION = re.compile(r"^func\.func @([\w$.]+)\(.*?^}", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Change:
    project: str
    commit: str
    before: str
    after: str
    """The releases around it."""
    test: Path


def _new_tests(repo: Repo, commit: str, folders: tuple[str, ...]) -> Iterator[str]:
    for path in repo.git.diff("--name-only", "--diff-filter=AM", f"{commit}^", commit, "--", *folders).splitlines():
        old, new = (repo.git.show(f"{at}:{path}", with_exceptions=False) for at in (f"{commit}^", commit))
        for function in _FUNCTION.finditer(re.sub(r"(?m)^\s*//.*\n", "", new)):
            if f"@{function[1]}(" not in old:
                yield function[0] + "\n"


def _compiles(file: Path, toolchain: Toolchain) -> bool:
    argv = [toolchain.iree.require("iree-compile", native=True), str(file), "--iree-hal-target-backends=llvm-cpu"]
    quiet = {"LLVM_DISABLE_SYMBOLIZATION": "1"}
    return capture(Command((*argv, "-o", "/dev/null"), env=quiet), _SECONDS)[0].ok


def _changes_among(project: str, repo: Repo, commits: list[str], ends: list[Toolchain], work: Path) -> Iterator[Change]:
    """Those that change sources, with a new test that fails on the release before and passes on the one after."""
    for commit in sorted(change.sha for change in changes_of(repo, commits) if change.paths):
        file = work / f"{commit[:10]}.mlir"
        for text in islice(_new_tests(repo, commit, _TESTS[project]), _TESTS_PER_CHANGE):
            file.write_text(text)
            if not _compiles(file, ends[0]) and _compiles(file, ends[1]):
                yield Change(project, commit, *(str(end.spec.iree) for end in ends), file)
                break


def changes(checkouts: list[Path], only: str, work: Path) -> Iterator[Change]:
    clones = Repositories(checkouts, "iree", clone=False)
    iree, torch_mlir, versions = clones.own("iree"), clones.own("torch-mlir"), releases("iree")
    assert iree and torch_mlir
    work.mkdir(exist_ok=True)
    for pair in pairwise(versions[versions.index(OLDEST["iree"]) :]):
        if not re.search(only, pair[0]):
            continue
        ends = [Toolchain(api.ToolchainSpec(iree=version)) for version in pair]
        old, new = (str(end.iree.commit) for end in ends)
        if not commit_of(iree, new):
            return
        span = torch_mlir_range(iree, torch_mlir, old, new)
        histories = {"torch-mlir": span.commits(torch_mlir) if span else [], "iree": first_parents(iree, old, new)}
        for project, repo in (("torch-mlir", torch_mlir), ("iree", iree)):
            yield from islice(_changes_among(project, repo, histories[project], ends, work), _CHANGES_PER_RELEASE)


def run(args: Namespace) -> None:
    if len(args.checkout) < 2:
        print("\nThe suspects are measured only with --checkout IREE --checkout TORCH_MLIR.")
        return
    settings, ranks = api.Settings(out=args.work / "suspects", diagnosis_time=10, max_time=20), []
    head("project", "commit", "commits in the range", "failure", "rank")
    for change in changes(args.checkout, args.only, args.work / "changes"):
        given = api.Given(api.ToolchainSpec(iree=change.before), api.Options(timeout=_SECONDS))
        try:
            result = api.reduce(change.test, given=given, settings=settings)
        except api.NoAnswer:
            continue  # the test needs something that triage supplies, such as weights
        question = api.Question(
            change.project, change.after, change.before, tuple(args.checkout), nightlies=False, clone=False
        )
        answer = api.bisect(question, result.dir, settings=settings)
        named = [suspect.sha for suspect in answer.suspects]
        ranks.append(named.index(change.commit) + 1 if change.commit in named else 0)
        kind = result.failure and result.failure.kind
        row(change.project, change.commit[:10], answer.range_sizes.get(change.project), kind, ranks[-1] or "none")
    print(f"\nOf {len(ranks)}: first {ranks.count(1)}, among the first three {sum(0 < r <= 3 for r in ranks)}.")
