"""Which commit is named first, in a repository that is laid out like torch-mlir's."""

from dataclasses import replace
from datetime import date

import pytest
from git import Repo

from tests.support import loopback
from tests.support import toy_project as toy
from triage.bisect.ranges import history_between
from triage.bisect.repositories import Repositories
from triage.bisect.suspects.clues import clues_of
from triage.bisect.suspects.guesses import Guesser
from triage.failures import failure_of
from triage.failures.failure import Reason

ONNX = "lib/Conversion/TorchOnnxToTorch/Ops.cpp"
PATTERNS = """void populate() {
  patterns.onOp(
      "Add", 13, [](OpBinder binder) {
        return success();
      });
  patterns.onOp(
      "GridSample", 17, [](OpBinder binder) {
        int corners = 0;
        if (mode != "zeros")
          return rewriter.notifyMatchFailure(binder.op, "only zeros "
                                                        "are supported");
        return success();
      });
}

static int stridesOf(Value value) {
  return 1;
}
"""
FAILURE = replace(
    failure_of("iree-compile", "unsupported-op", "", "failed to legalize operation"), op="onnx.GridSample"
)


class Sources(toy.Repository):
    def __init__(self):
        super().__init__("torch-mlir")
        self.edit("Start", "include/torch-mlir/mark", "", "")
        self.edit("A pass", "lib/Tidy.cpp", "", "struct A : FoldShapesPassBase<A> {\n  int n = 1;\n};\n")
        self.first = self.edit("Patterns", ONNX, "", PATTERNS)

    def edit(self, subject, name, old, new):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.read_text().replace(old, new, 1) if old else new)
        return self.commit(subject)

    def suspects(self, failure, change="fixed", repositories=None, **more):
        repositories = repositories or Repositories([self.path], "torch-mlir", clone=False)
        ends = (self.git("rev-parse", "HEAD"), self.first)
        history = history_between(repositories.having("torch-mlir"), *(ends if change == "fixed" else ends[::-1]))
        return Guesser(repositories, lambda: clues_of(failure, **more)).among("torch-mlir", history)


@pytest.fixture
def sources():
    """With commits that name the op, and are not the one."""
    sources = Sources()
    sources.edit("Fix GridSample's corners", ONNX, "corners = 0", "corners = 1")
    sources.edit("Support GridSample in TOSA", "lib/Conversion/TorchToTosa/A.cpp", "", "class ConvertGridSample {};\n")
    sources.edit("More checks", "test/GridSample.mlir", "", "only zeros are supported\n")
    return sources


def test_the_refusing_line_outweighs_any_subject(sources):
    fix = sources.edit("Tidy up", ONNX, PATTERNS[PATTERNS.index("        if (mode") : PATTERNS.index('ted");') + 7], "")
    reason = Reason("attribute", "padding_mode", "", quote="only zeros are supported")
    first, second = sources.suspects(replace(FAILURE, reason=reason))
    assert (first.sha, "the line that refuses" in first.why, second.subject) == (fix, True, "Fix GridSample's corners")


def test_the_registering_line_names_the_commit_for_an_opset(sources):
    fix = sources.edit("Tidy up", ONNX, '"GridSample", 17', '"GridSample", 16')
    assert sources.suspects(replace(FAILURE, reason=Reason("opset", "16", "")))[0].sha == fix


def test_a_new_pattern_is_no_change_to_the_one_before_it(sources):
    new = '      });\n  patterns.onOp(\n      "Gelu", 20, [](OpBinder binder) {\n        gelu();\n      });\n}\n'
    added = sources.edit("More ops", ONNX, "      });\n}\n", new)
    assert added not in [suspect.sha for suspect in sources.suspects(FAILURE)]
    assert [suspect.sha for suspect in sources.suspects(replace(FAILURE, op="onnx.Gelu"))] == [added]


def test_a_crash_points_at_the_function_around_a_hunk(sources):
    bug = sources.edit("Simplify", ONNX, "return 1;", "return 0;")
    crash = replace(FAILURE, kind="crash", op=None, frames=("mlir::torch::stridesOf",))
    assert [suspect.sha for suspect in sources.suspects(crash, "broke")] == [bug]


def test_the_failing_pass_points_at_its_source_whatever_its_name(sources):
    bug = sources.edit("Simplify", "lib/Tidy.cpp", "n = 1", "n = 2")
    assert sources.suspects(replace(FAILURE, op=None), "broke", failing_pass="FoldShapesPass")[0].sha == bug


def test_an_everyday_word_is_not_taken_for_an_op(sources):
    for subject in ("[Torch] Add Op for unfold", "Fix the Add op", "Add tests"):
        sources.commit(subject)
    assert [suspect.subject for suspect in sources.suspects(replace(FAILURE, op="onnx.Add"))] == ["Fix the Add op"]


def test_the_clone_of_torch_mlir_alone_gives_suspects_by_date(sources, monkeypatch):
    shas = []
    for day, opset in (("2031-01-10", 17), ("2031-05-10", 16), ("2031-09-10", 15)):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{day}T12:00:00Z")
        shas.append(sources.edit("Tidy up", ONNX, f'Sample", {opset}', f'Sample", {opset - 1}'))
    guesser = Guesser(Repositories([], "torch-mlir", clone=False), lambda: clues_of(FAILURE))
    found = guesser.by_date(Repo(sources.path), date(2031, 4, 1), date(2031, 6, 1), "fixed")
    assert [suspect.sha for suspect in found] == [shas[1]]


def test_a_blobless_clone_is_kept_and_gets_a_ranges_files_in_one_request(sources, tmp_path, monkeypatch):
    fix = sources.edit("Tidy up", ONNX, '"GridSample", 17', '"GridSample", 16')
    for number in range(10):
        sources.edit("Count on", "lib/Tidy.cpp", f"n = {number + 1}", f"n = {number + 2}")
    monkeypatch.setenv("TRIAGE_CACHE_DIR", str(tmp_path / "cache"))
    failure = replace(FAILURE, reason=Reason("opset", "16", ""))
    with loopback.serving(loopback.git_repositories_in(tmp_path)) as server:
        monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'url.{server.url}/.insteadOf=https://github.com/llvm/'")
        cached = Repositories([], "torch-mlir", clone=True)
        assert "?" in cached.having("torch-mlir").git.rev_list("--objects", "--missing=print", "HEAD")
        server.requests.clear()
        assert sources.suspects(failure, repositories=cached)[0].sha == fix
        assert sum(request.command == "POST" for request in server.requests) == 1
        later = sources.commit("Later")
        assert Repositories([], "torch-mlir", clone=True).having("torch-mlir", later)
    assert Repositories([], "torch-mlir", clone=True).having("torch-mlir", later)


def test_a_rare_element_type_is_a_clue_and_a_tidying_commit_is_not_the_fix(sources):
    sources.edit("Reorder GridSample's checks. NFC.", ONNX, "corners = 1", "corners = 2")
    fix = sources.edit("Emulate fp8", "lib/Floats.cpp", "", "int emulate() {\n  return 8;\n}\n")
    failure = failure_of("iree-compile", "codegen-error", "", "failed to legalize: (tensor<4xf8E4M3FN>)")
    assert sources.suspects(failure)[0].sha == fix
    assert sources.suspects(FAILURE)[0].subject == "Fix GridSample's corners"
