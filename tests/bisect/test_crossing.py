"""The phase and the pass between two real releases, and the suspects that follow from them."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.bisect.test_suspects import FAILURE
from tests.support import toy_project as toy
from triage import api
from triage.bisect.answer import Bisection, Place, Question
from triage.bisect.crossing.steps import aligned, diff_of, differ, differ_in_ops, ops_of, steps_in
from triage.bisect.remaining import Remaining
from triage.bisect.repositories import Repositories
from triage.bisect.suspects.clues import clues_of
from triage.bisect.suspects.files import may_matter
from triage.bisect.suspects.guesses import Guesser
from triage.programs.mlir.ir_dumps import dumps_in

KNOWN = Path(__file__).parents[2] / "benchmarks/known_changes"
WRONG = replace(FAILURE, stage="inference", kind="numerics", op="onnx.Pow", message="[FAILED] result[0]")
POWF = Place(("executable-targets",), "MathPass", "iree-codegen-math", is_verified=True, ops=("math.powf",))
MATH = "compiler/src/iree/compiler/Codegen/Common/Math.cpp"
EXPAND = "mlir/lib/Dialect/Math/Transforms/Expand.cpp"


@pytest.mark.whole
def test_the_pass_that_expands_a_power_is_named_and_the_answer_is_kept(triage):
    words = ("bisect", KNOWN / "power.onnxtxt", "--good=3.2.0", "--bad=3.3.0", "--no-clone", "--json")
    found = triage(*words).json
    assert (found["phase"], found["pass"], found["place"]["is_verified"]) == (
        "executable-targets",
        "MathTransformPass",
        True,
    )
    assert (found["place"]["ops"], "LLVM's" in found["upstream"]) == (["math.powf"], True)
    assert any(line.startswith("- arith.remf") for line in found["place"]["diff"])
    again = triage(*words)
    assert (again.json["place"], "crossing" in again.err) == (found["place"], False)


@pytest.mark.whole
def test_releases_that_cannot_read_each_others_ir_give_a_range():
    question = api.Question("iree", "20240828.999", "20240724.964", clone=False)
    answer = api.bisect(question, KNOWN / "pool_widened.mlir")
    assert (answer.to_json()["phase"], answer.to_json()["pass"]) == (None, None)
    assert answer.place.phases[-1] == "executable-targets"
    assert "neither release can go on" in answer.place.remarks[0]


@pytest.mark.whole
def test_the_pass_that_leaves_an_op_is_named_and_not_the_one_that_stumbles_over_it():
    question = api.Question("iree", "20240828.999", "20240621.931", clone=False)
    place = api.bisect(question, KNOWN.parents[1] / "examples/det.mlir").place
    assert (place.name, place.ops, place.is_verified) == ("ConvertTorchOnnxToTorch", ("onnx.Det",), False)


@pytest.mark.whole
def test_run_names_the_pass_in_its_line_of_history_and_in_the_issue(triage):
    offline = ("--no-clone", "--no-nightlies", "--no-ci-wheels", "--diagnosis-time=0", "--no-reduce")
    ended = triage("run", KNOWN / "onehot_scalar.mlir", "--iree=20240724.964", "--bisect", *offline)
    assert "fixed after 20240724.964, by 20240828.999 (IREE), in ConvertTorchOnnxToTorch" in ended.out
    folder = Path("triage-out/onehot_scalar")
    assert "**Changed in:** ConvertTorchOnnxToTorch" in (folder / "repro/issue.md").read_text()
    assert json.loads((folder / "result.json").read_text())["bisect"]["phase"] == "input"


def dumps(*passes):
    """Each pass is its flag and the ops after it. None is a failure."""
    lines, now = [], ["%x = math.powf %a, %b : f32"]
    for flag, after in passes:
        lines += [f"// -----// IR Dump Before P ({flag}) //----- //", *now]
        lines += [f"// -----// IR Dump After P ({flag}) //----- //", *(now := after)] if after else ["a:1:1: error: no"]
    return steps_in(dumps_in(f"{line}\n" for line in lines))


def test_names_and_order_mean_nothing():
    (old,) = dumps(("expand", ["%0 = math.log %a : f32", "%1 = math.exp %0 : f32"]))
    (same,) = dumps(("expand", ["%e = math.exp %l#0 : f32", "%l = math.log %arg3 : f32"]))
    (new,) = dumps(("expand", ["%1 = math.exp %0 : f32", "%c = arith.constant 1.0 : f32"]))
    assert (differ(old, same), differ_in_ops(old, new)) == (False, True)
    assert diff_of(old, new) == ["- math.log % : f32", "+ arith.constant 1.0 : f32"]
    assert ops_of(old, new) == (("math.powf",), ("math.log",))


def test_a_renamed_pass_is_paired_and_a_failing_one_comes_last():
    ops = ["%0 = math.log %a : f32"]
    pairs = aligned(dumps(("old-name", ops), ("cse", ops), ("lower", None)), dumps(("new-name", ops), ("cse", ops)))
    assert [tuple(step and step.flag for step in pair) for pair in pairs] == [
        ("old-name", "new-name"),
        ("cse", "cse"),
        ("lower", None),
    ]
    assert diff_of(*pairs[-1]) == ["- (it fails)"]


@pytest.mark.parametrize(
    ("path", "matters"),
    [
        (MATH, True),
        ("compiler/src/iree/compiler/Dialect/LinalgExt/IR/Ops.cpp", True),
        ("runtime/src/iree/builtins/ukernel/mmt4d.c", True),
        (".github/workflows/ci.yml", False),
        ("build_tools/cmake/reverse.py", False),
        ("compiler/src/iree/compiler/Codegen/Common/BUILD.bazel", False),
        ("compiler/src/iree/compiler/Codegen/LLVMGPU/Passes.cpp", False),
        ("compiler/src/iree/compiler/Dialect/Stream/Transforms/Emplace.cpp", False),
    ],
)
def test_what_cannot_matter_is_left_out(path, matters):
    assert may_matter(path, clues_of(WRONG, place=POWF, back_end="llvm-cpu")) == matters


class Sources(toy.Repository):
    def write(self, subject, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)
        return self.commit(subject)

    def pin(self, subject, sha):
        (self.path / "third_party/llvm-project").mkdir(parents=True, exist_ok=True)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{sha},third_party/llvm-project")
        return self.commit(subject)


def the_pass(call):
    return f"struct Math : MathPassBase<Math> {{\n  void run() {{\n    {call}(patterns);\n  }}\n}};\n"


def answer_for(iree, first, place, *more):
    answer = Bisection("iree", "broke", place=place, commits={"iree": [first, iree.git("rev-parse", "HEAD")]})
    clones = Repositories([iree.path, *(each.path for each in more)], "iree", clone=False)
    remaining = Remaining(
        Question("iree"), answer, Guesser(clones, lambda: clues_of(WRONG, (), None, place, "llvm-cpu"))
    )
    remaining.after_commits()
    remaining.name_suspects()
    return answer


def test_the_commits_of_the_pass_come_before_those_that_share_a_word():
    iree = Sources("iree")
    first = iree.write("Start", MATH, the_pass("populateOwn") + "void populateOwn() {\n}\n")
    iree.write("Check Pow in CI", "build_tools/pow.py", "def pow():\n    pass\n")
    iree.write("A faster Pow for GPUs", MATH.replace("Common", "LLVMGPU").replace("Math.", "Pow."), "void pow() {\n}\n")
    moved = iree.write(
        "Reorder", MATH.replace("Math.", "Passes."), "void add() {\n  pm.addPass(createMathPass());\n}\n"
    )
    changed = iree.write("Tidy up", MATH, the_pass("populateOwn") + "void populateOwn() {\n  more();\n}\n")
    answer = answer_for(iree, first, POWF)
    assert ([each.sha for each in answer.suspects], answer.upstream) == ([changed, moved], None)
    assert "it changes the source of MathPass" in answer.suspects[0].why


def test_upstreams_patterns_lead_into_llvm_and_to_the_integrate():
    def expansion(body):
        return f"static void convertPowfOp() {{\n  {body};\n}}\n"

    llvm, iree = Sources("llvm"), Sources("iree")
    start = llvm.write("Start", EXPAND, expansion("signed_"))
    tried = llvm.write("[mlir] A first powf (#1)", EXPAND, expansion("first"))
    llvm.write(f"Revert it\n\nThis reverts commit {tried}.", EXPAND, expansion("signed_"))
    middle = llvm.write("[libc] A faster powf (#2)", "libc/powf.cpp", expansion("fast"))
    true = llvm.write("[mlir] Drop negative bases (#3)", EXPAND, expansion("unsigned_"))
    last = llvm.write("[mlir] Tidy up (#4)", EXPAND.replace("Expand", "Other"), "int other() {\n}\n")
    iree.write("Start", MATH, the_pass("populateExpandPowFPattern"))
    first = iree.pin("Integrate", start)
    iree.pin("Integrate", middle)
    iree.write("Refactor the pass", MATH, "// Moved.\n" + the_pass("populateExpandPowFPattern") + "int more;\n")
    brings = iree.pin(f"Integrate LLVM at {last}", "f" * 40)  # a pin on IREE's fork
    answer = answer_for(iree, first, POWF, llvm)
    assert [(each.project, each.sha, each.integrate) for each in answer.suspects] == [("llvm", true, brings)]
    assert (answer.is_upstreams, answer.commits["llvm"], len(answer.integrates)) == (True, [start, "f" * 40], 2)
    without = answer_for(iree, first, POWF)
    assert (without.suspects, "--checkout llvm-project" in without.notes[-1]) == ([], True)
