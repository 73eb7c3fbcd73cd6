"""Commits, submodule pins and suspects, on git repositories made on the spot."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from git import Repo

from tests.support import toy_project as toy
from tests.support.toy_project import COMMAND, bisect
from tests.support.waiting import wait_until
from triage import api
from triage.bisect.ranges import torch_mlir_range
from triage.bisect.suspects import ranking as suspects
from triage.bisect.suspects.clues import clues_of
from triage.failures import classify_text


@pytest.fixture
def project():
    project = toy.Project()
    project.configure()
    return project


def test_a_merge_among_commits_that_do_not_build_and_its_replay_log(project):
    project.idle(2)
    project.commit("Break the build", main=toy.DOES_NOT_BUILD)
    project.idle(2)
    project.commit("Mend the build", main=toy.WORKS)
    project.git("checkout", "-b", "side")
    project.commit("The bug", main=toy.FAILS)
    project.git("checkout", "main")
    project.git("merge", "--no-ff", "side", "-m", "Merge side")
    merge = project.git("rev-parse", "HEAD")
    project.idle(3)
    answer = bisect(project)
    assert (answer.change, answer.commit, answer.subject) == ("broke", merge, "Merge side")
    assert any("does not build" in seen.why for seen in answer.probes)
    assert f"{merge} is the first bad commit" in project.git("bisect", "replay", str(answer.log))


def test_skips_that_hide_the_answer_give_a_range(project):
    good = project.idle(1)
    hiding = [project.commit("a", main=toy.DOES_NOT_BUILD), project.commit("b", main=toy.FAILS_OTHERWISE)]
    bad = project.commit("c", main=toy.FAILS)
    answer = bisect(project)
    assert (answer.commit, answer.before, answer.after) == (None, good, bad)
    assert [seen.at for seen in answer.hidden] == hiding
    assert "undeclared SSA" in answer.hidden[1].why


def test_a_fix_with_the_users_own_build_leaves_a_dirty_tree_alone(project):
    bad = project.commit("The bug", main=toy.FAILS)
    project.idle(3)
    fix = project.commit("The fix", main=toy.WORKS)
    good = project.idle(2)
    (project.path / "main.sh").write_text("my work")
    answer = bisect(project, good, bad, checkouts=(project.path,), build=toy.BUILD)
    assert (answer.change, answer.commit) == ("fixed", fix)
    assert (project.path / "main.sh").read_text() == "my work"


def fork_history(project):
    """IREE pins a fork, and then moves on to an upstream commit past the bug."""
    upstream = project.upstream
    base = upstream.idle(2)
    upstream.git("checkout", "-b", "fork")
    fork = upstream.commit("A patch of the fork's")
    upstream.git("checkout", "main")
    upstream.idle(2)
    bug = upstream.commit("Rework toy.frob", lower=toy.FAILS)
    tip = upstream.idle(3)
    before = project.pin(fork)
    project.idle(2)
    return base, bug, tip, before, project.pin(tip)


def test_it_goes_on_inside_a_bump_from_a_fork_pin(project):
    _, bug, _, _, bump = fork_history(project)
    project.idle(2)
    answer = bisect(project)
    assert (answer.project, answer.commit, answer.commits["iree"][1]) == ("torch-mlir", bug, bump)


def test_a_fork_pin_maps_to_its_merge_base_and_the_suspect_is_first(project):
    base, bug, tip, before, after = fork_history(project)
    upstream = Repo(project.upstream.path)
    span = torch_mlir_range(Repo(project.path), upstream, before, after)
    assert (span.before, span.after, len(span.commits(upstream))) == (base, tip, 6)
    (failure,) = classify_text("a.mlir:1:1: error: failed to legalize operation 'toy.frob'\n%0 = toy.frob %a")
    first = suspects.rank(upstream, span.commits(upstream), clues_of(failure), "broke")[0]
    assert (first.sha, "toy.frob" in first.why) == (bug, True)


@pytest.mark.parametrize("mess", ["edit", "submodule edit", "bisect"])
def test_a_tree_that_may_not_be_moved_is_refused(project, mess):
    project.commit("The bug", main=toy.FAILS)
    if mess == "bisect":
        project.git("bisect", "start")
    else:
        (project.path / ("main.sh" if mess == "edit" else f"{toy.SUBMODULE}/lower.sh")).write_text("my work")
    with pytest.raises(api.BadInput, match=r"uncommitted changes|middle of a git bisect"):
        bisect(project)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_bisection_restores_the_tree_and_resumes(triage, project, how):
    project.idle(5)
    bug = project.commit("The bug", main=toy.FAILS)
    project.idle(9)
    before = project.state()
    args = ("bisect", "case.mlir", "--good", project.first, "--build-dir", project.build, "--json", "--", *COMMAND)
    (project.build / "hold").touch()
    process = triage.start(*args)
    wait_until((project.build / "held").exists)
    process.send_signal(how)
    process.communicate()
    assert (project.state() == before, process.returncode) == ((True, 130) if how == signal.SIGINT else (False, -9))

    (project.build / "hold").unlink()
    answer = triage(*args).json
    assert (answer["commit"], project.state()) == (bug, before)
    # Only the build that was cut short ran twice.
    assert len(Path("build/builds.txt").read_text().split()) <= len(answer["probes"]) + 1


def stored_failure(project):
    """The result folder of a failure with the tool of the project's HEAD."""
    subprocess.run(["sh", "-c", toy.BUILD], cwd=project.path, check=True)
    tool = Path("toy-opt").absolute()
    (project.path / "build/bin/toy-opt").rename(tool)
    shutil.rmtree(project.path / "build")
    Path("case.mlir").write_text("module {\n  func.func private @unused()\n}\n")
    given = api.Given(command=(str(tool), "case.mlir"))
    return api.report("case.mlir", given=given, settings=api.Settings(diagnosis_time=0)).dir


def test_a_right_suspect_takes_two_builds_and_reaches_the_issue_with_its_pull_request(triage, project):
    project.idle(9)
    bug = project.commit("Rework frob (#41)", main=toy.FAILS)
    project.idle(9)
    folder = stored_failure(project)
    ended = triage("bisect", folder, "--good", project.first, "--build-dir", project.build, "--json")
    assert (ended.json["commit"], ended.json["confirmed"], ended.json["builds"]) == (bug, True, 2)
    assert len(Path("build/builds.txt").read_text().split()) == 2
    assert re.search(r"19 commits of IREE: about \d builds \(2 if the first suspect is right", ended.err)
    issue = (folder / "repro/issue.md").read_text()
    assert all(text in issue for text in (f"/commit/{bug}", "iree-org/iree/pull/41", "Verified: the case changes"))


def test_an_end_is_built_if_the_answer_rests_on_it(project):
    good = project.commit("The bug", main=toy.FAILS)
    project.commit("Rework frob")
    project.idle(2)
    answer = api.bisect(api.Question("iree", good, build_dir=project.build), stored_failure(project))
    assert (answer.change, "two ends agree" in answer.summary()) == (None, True)


def test_a_build_that_never_works_is_given_up_soon(project):
    project.commit("The bug", main=toy.FAILS)
    project.idle(20)
    question = api.Question("iree", project.first, checkouts=(project.path,), build="false")
    answer = api.bisect(question, stored_failure(project))
    assert (answer.change, answer.builds, "does not build" in answer.summary()) == (None, 3, True)


def test_a_repro_with_a_second_fault_gives_way_to_the_original(project):
    picky = toy.WORKS + f'grep -q unused "$1" && exit 0\n{toy.FAILS_OTHERWISE}'
    good = project.commit("Refuse an empty module", main=picky)
    project.idle(3)
    bug = project.commit("The bug", main=toy.FAILS)
    answer = api.bisect(api.Question("iree", good, build_dir=project.build), stored_failure(project))
    assert (answer.commit, "since the repro does not pass" in answer.notes[0]) == (bug, True)
