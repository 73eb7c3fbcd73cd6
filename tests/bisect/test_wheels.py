"""The rungs of nightlies and of CI wheels, against servers on loopback."""

import re
import zipfile
from pathlib import Path

import pytest

from tests.support import loopback
from tests.support import toy_project as toy
from tests.support.known_cases import CASES, iree
from triage import api
from triage.bisect.ci_wheels import Artifacts, NoWheel
from triage.toolchains import Toolchain, cache

ONE_HOT = CASES["crash-old-onnx-onehot-scalar"].mlir
CRASHES, PASSES = "20240724.964", "20240828.999"
ARTIFACT = Artifacts("").name


@pytest.fixture(autouse=True)
def _removes_what_it_installed():
    yield
    for entry in cache.installed():
        if re.match(r"ci-|.*rc", entry.version):
            cache.remove(entry)


@pytest.mark.whole
def test_a_nightly_after_its_release_has_its_own_runtime_and_its_place_in_time(monkeypatch):
    # 3.13.0 was built on 2026-10-16, and passes. In the order of versions it would come between these two.
    bad, fixed, folder = "3.13.0rc20261020", "3.14.0rc20261105", Path("nightlies").absolute()
    loopback.wheels_of(CRASHES, bad, folder)
    loopback.wheels_of(PASSES, fixed, folder)
    with loopback.serving(loopback.files_in(folder)) as page:
        monkeypatch.setenv("TRIAGE_NIGHTLIES", f"{page.url}/")
        answer = api.bisect(api.Question("iree", bad=bad, clone=False), ONE_HOT)
    assert (answer.change, answer.before, answer.after) == ("fixed", bad, fixed)
    assert [seen.at for seen in answer.probes] == [bad, fixed, "3.14.0"]
    assert Toolchain(iree(fixed)).iree.packages["iree-base-runtime"] == fixed
    assert "git clone --filter=blob:none" in answer.notes[0]


class GitHub:
    """One item to a page. `runs` has for each commit its runs, as an event and the name of a zip or None if expired."""

    def __init__(self, storage):
        self.storage, self.runs, self.refusals, self.commits = storage, {}, [], []

    def __call__(self, request):
        if self.refusals:
            return self.refusals.pop(0)
        every = [(sha, *run) for sha, runs in self.runs.items() for run in runs]
        path = request.route.removeprefix("/repos/iree-org/iree/")
        number = int(re.sub(r"\D", "", path) or 0)
        if path.endswith("/zip"):
            return 302, b"", {"Location": f"{self.storage.url}/{every[number][2]}"}
        if path.startswith("compare/"):
            key, items = "commits", self.commits
        elif path.endswith("/artifacts"):
            ours = {"id": number, "name": ARTIFACT, "expired": every[number][2] is None}
            key, items = "artifacts", [{"id": 999, "name": "logs", "expired": False}, ours]
        else:
            key, wanted = "workflow_runs", request.query["head_sha"]
            items = [{"id": at, "event": event} for at, (sha, event, _) in enumerate(every) if sha == wanted]
        page = int(request.query["page"])
        more = {"Link": f'<{self.storage.url}/elsewhere>; rel="next"'} if page < len(items) else {}
        return 200, {key: items[page - 1 : page]}, more


@pytest.fixture
def github(monkeypatch):
    Path("zips").mkdir()
    with loopback.serving(loopback.files_in(Path("zips").absolute())) as storage:
        with loopback.serving(github := GitHub(storage)) as server:
            monkeypatch.setenv("GITHUB_API_URL", server.url)
            monkeypatch.setenv("GITHUB_TOKEN", "secret")
            github.requests = server.requests
            yield github
        assert all(request.headers["Authorization"] == "Bearer secret" for request in server.requests)
        assert not any("Authorization" in request.headers for request in storage.requests)


def zipped(name, files):
    with zipfile.ZipFile(f"zips/{name}", "w") as archive:
        for file in files:
            archive.write(file, file.name) if isinstance(file, Path) else archive.writestr(file, "")
    return name


@pytest.mark.whole
def test_ci_wheels_find_a_bump_with_no_build_and_its_suspects_follow(github):
    project = toy.Project()
    lowering = project.upstream.path / "lib/Onnx.cpp"
    lowering.parent.mkdir()
    lowering.write_text('  patterns.onOp(\n      "OneHot", 11, [] {\n        transpose(0);\n      });\n')
    old = [project.pin(project.upstream.idle(1)), project.idle(1), project.idle(3)]
    lowering.write_text(lowering.read_text().replace("(0)", "(1)"))
    fix = project.upstream.commit("Mend an index")
    bump = project.pin(project.upstream.idle(2))
    good = project.idle(4)
    crashing, passing = (zipped(v, loopback.wheels_of(v, "3.0.0.dev0", Path(v))) for v in (CRASHES, PASSES))
    github.runs = {old[2]: [("push", None), ("push", crashing)], bump: [("pull_request", crashing), ("push", passing)]}
    github.refusals = [(403, {"message": "API rate limit exceeded"}, {"Retry-After": 0})]

    result = api.run(ONE_HOT, given=api.Given(iree(CRASHES)), settings=api.Settings(diagnosis_time=0, reduce=False))
    question = api.Question("iree", good, old[0], checkouts=(project.path,), clone=False)
    answer = api.bisect(question, result.rows[0].folder)
    assert (answer.change, answer.commit, answer.probed_with, answer.builds) == ("fixed", bump, "CI wheels", 0)
    assert (answer.suspects[0].project, answer.suspects[0].sha) == ("torch-mlir", fix)
    assert (len(github.storage.requests), answer.range_sizes["torch-mlir"]) == (2, 3)


@pytest.mark.whole
def test_commits_without_wheels_leave_the_range_and_say_why(github):
    project = toy.Project()
    bad = project.commit("The bug", main=toy.FAILS)
    github.runs = {bad: [("push", None)]}
    question = api.Question("iree", project.first, bad, checkouts=(project.path,), clone=False)
    answer = api.bisect(question, ONE_HOT)
    assert (answer.change, "its wheel has expired" in answer.notes[1]) == (None, True)

    github.refusals = [(403, {}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 2**32})]
    assert "rate limit" in api.bisect(question, ONE_HOT).notes[1]
    github.refusals = [(401, {}, {})]
    assert "GITHUB_TOKEN" in api.bisect(question, ONE_HOT).notes[1]


def test_an_artifact_gives_only_its_two_wheels_for_this_python(github, tmp_path):
    names = [
        f"iree_base_{part}-1-{tag}-linux_x86_64.whl"
        for part in ("compiler", "runtime")
        for tag in ("cp27-cp27m", "py3-none")
    ]
    github.runs = {"a": [("push", zipped("a.zip", [f"../{name}" for name in names]))], "b": [("push", "gone.zip")]}
    assert Artifacts("secret").wheels("a", tmp_path) == [tmp_path / name for name in names[1::2]]
    for commit, why in (("b", "expired"), ("c", "built no wheel")):
        with pytest.raises(NoWheel, match=why):
            Artifacts("secret").wheels(commit, tmp_path)


@pytest.mark.parametrize(
    ("tag", "python"), [("cp399-cp399", "==3.99.*"), ("cp399-abi3", ">=3.99"), ("cp39-abi3", None)]
)
def test_the_python_for_a_wheel(tag, python):
    assert cache.python_of([Path(f"iree_base_compiler-3.0-{tag}-manylinux_2_28_x86_64.whl")]) == python


def test_without_a_clone_github_lists_the_first_parents(github):
    parents = {"b": "a", "side": "a", "c": "b"}
    github.commits = [
        {"sha": sha, "parents": [{"sha": parent}], "commit": {"message": f"Do {sha}\n\nWhy."}}
        for sha, parent in parents.items()
    ]
    assert list(Artifacts("secret").commits_between("a", "c").items()) == [("b", "Do b"), ("c", "Do c")]
