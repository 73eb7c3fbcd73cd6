"""The tree that is built looks to git like the user's own, at any commit, and theirs is put back."""

import shutil
from pathlib import Path

import pytest
from git import Repo

from tests.support import loopback
from tests.support import toy_project as toy
from tests.support.toy_project import bisect
from triage import api
from triage.bisect.builds import checkout
from triage.bisect.builds.commits import Sources
from triage.bisect.builds.tree import separate

HAS_EXTRA = "test ! -f needs-extra -o -f extra/part.sh"
CHECKED_BUILD = f"! git submodule status | grep '^[-+]' && {toy.BUILD}"


@pytest.fixture
def project():
    return toy.Project()


def with_a_removed_submodule(project):
    """The first commits need it. Returns the first of them, and the bug among them."""
    extra = toy.Repository("extra")
    extra.commit("Start", part="")
    project.git("submodule", "add", str(extra.path), "extra")
    (project.path / "needs-extra").touch()
    good = project.commit("Add a submodule", link=f"(cd $(dirname $1); {HAS_EXTRA}) || exit 1\n{toy.LINK}")
    project.idle(1)
    bug = project.commit("The bug", main=toy.FAILS)
    project.git("rm", "extra", "needs-extra")
    project.commit("Drop it")
    project.idle(3)
    return good, bug


@pytest.mark.parametrize("objects", ["in the clone", "only upstream"])
@pytest.mark.parametrize("how", ["--build", "--build-dir"])
def test_a_range_crosses_the_removal_of_a_submodule(project, how, objects):
    good, bug = with_a_removed_submodule(project)
    if objects == "in the clone":
        shutil.rmtree("extra")
    else:
        shutil.rmtree(project.path / ".git/modules/extra")
        project.git("config", "--remove-section", "submodule.extra")
    before = (project.git("config", "--local", "--list"), sorted(project.path.iterdir()))
    if how == "--build":
        assert bisect(project, good, checkouts=(project.path,), build=CHECKED_BUILD).commit == bug
    else:
        project.configure()
        assert bisect(project, good).commit == bug
    assert (project.git("config", "--local", "--list"), sorted(project.path.iterdir())) == before


def test_a_lent_submodule_that_the_user_has_edited_stays(project):
    good, _ = with_a_removed_submodule(project)
    with checkout.borrowed(Repo(project.path)) as tree:
        tree.move(good)
        (project.path / "extra/part.sh").write_text("my work")
    assert (project.path / "extra/part.sh").read_text() == "my work"


def test_a_submodule_that_the_user_never_fetched_stays_empty(project):
    project.git("submodule", "deinit", toy.SUBMODULE)
    with separate(Repo(project.path), Path("tree").absolute()) as tree:
        tree.move(project.first)
        assert not list((tree.path / toy.SUBMODULE).iterdir())


def test_the_separate_tree_fetches_what_a_blobless_clone_and_a_shallow_submodule_lack(project, tmp_path):
    with loopback.serving(loopback.git_repositories_in(tmp_path)) as server:
        project.git("config", "--file", ".gitmodules", f"submodule.{toy.SUBMODULE}.url", f"{server.url}/torch-mlir")
        good = project.commit("Move the submodule")
        bug = project.commit("The bug", main=toy.FAILS)
        project.pin(project.upstream.idle(2))
        project.idle(2)
        clone = ("clone", "--filter=blob:none", "--recurse-submodules", "--shallow-submodules")
        project.git(*clone, f"{server.url}/iree", str(tmp_path / "clone"))
        assert bisect(project, good, checkouts=(tmp_path / "clone",), build=CHECKED_BUILD).commit == bug


def test_an_in_tree_build_of_torch_mlir_is_known_under_any_repo(project):
    Path("build").mkdir()
    Path("build/CMakeCache.txt").write_text(
        f"CMAKE_HOME_DIRECTORY:INTERNAL={project.upstream.path}/externals/llvm-project/llvm\n"
        f"LLVM_EXTERNAL_TORCH_MLIR_SOURCE_DIR:PATH={project.upstream.path}\n"
    )
    sources = Sources(api.Question("iree", build_dir=Path("build")))
    with sources.tree_to_build(Path(), None) as (name, tree):
        assert (name, tree.path) == ("torch-mlir", project.upstream.path)


def test_building_torch_is_refused_in_one_message(triage, project):
    project.configure()
    Path("net.py").write_text("import torch\n")
    ended = triage("bisect", "net.py", "--repo", "torch", "--build-dir", "build", "--good", project.first, "--no-clone")
    assert (ended.status, "is not supported" in ended.err) == (2, True)
