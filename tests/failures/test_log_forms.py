"""Logs from other platforms and tools, and parts of logs as people paste them."""

import textwrap
from pathlib import Path

import pytest

from tests.support import DATA
from tests.support.known_cases import CASES
from triage import api
from triage.failures import classify_text, events

REPORTED = DATA / "reported"


def only(text):
    (failure,) = classify_text(text)
    return failure


def use_after_free(freed_in):
    return f"""==77==ERROR: AddressSanitizer: heap-use-after-free on address 0x60c000001 at pc 0x55a1 bp 0x7f sp 0x7e
READ of size 8 at 0x60c000001 thread T0
    #0 0x55a100000010 in mlir::Value::getType() const /src/mlir/IR/Value.h:105:39
    #1 0x55a100000420 in mlir::iree_compiler::foldPad(mlir::Operation*) /src/compiler/FoldPad.cpp:40:7
    #2 0x55a100000830 in mlir::iree_compiler::FoldPadPass::runOnOperation() /src/compiler/FoldPad.cpp:90:3

0x60c000001 is located 8 bytes inside of 120-byte region [0x60c000000,0x60c000078)
freed by thread T0 here:
    #0 0x55a100001000 in free (/build/tools/iree-opt+0x1000)
    #1 0x55a100002000 in mlir::torch::{freed_in}(mlir::Operation*) /src/Erase.cpp:12:3

SUMMARY: AddressSanitizer: heap-use-after-free /src/mlir/IR/Value.h:105:39 in mlir::Value::getType() const
"""


def test_a_sanitizers_first_stack_is_the_crash():
    failure = only(use_after_free("eraseOp"))
    assert failure.signature == "crash: iree_compiler::foldPad < FoldPadPass::runOnOperation"
    assert (failure.stage, failure.owner) == ("iree-compile", "iree")
    assert failure.message.startswith("AddressSanitizer: heap-use-after-free in ")
    assert only(use_after_free("replaceOp")).frames == failure.frames


RACE = """WARNING: ThreadSanitizer: data race (pid=9)
  Write of size 4 at 0x7b04 by thread T2:
    #0 iree_task_queue_push runtime/src/iree/task/queue.c:31:3 (iree-run-module+0x1200)
    #1 iree_task_worker_pump runtime/src/iree/task/worker.c:88:5 (iree-run-module+0x1900)

  Previous read of size 4 at 0x7b04 by main thread:
    #0 iree_task_queue_peek runtime/src/iree/task/queue.c:12:3 (iree-run-module+0x1100)

SUMMARY: ThreadSanitizer: data race runtime/src/iree/task/queue.c:31:3 in iree_task_queue_push
"""
OVERFLOW = """/src/runtime/src/iree/vm/ops.h:70:14: runtime error: signed integer overflow: 2147483647 + 9 cannot be \
represented in type 'int'
SUMMARY: UndefinedBehaviorSanitizer: undefined-behavior /src/runtime/src/iree/vm/ops.h:70:14 in
"""


@pytest.mark.parametrize(
    ("text", "signature"),
    [
        (RACE, "crash: iree_task_queue_push < iree_task_worker_pump"),
        (OVERFLOW, "crash: undefined behaviour: signed integer overflow: N + N cannot be represented in type 'int' "
         "in ops.h"),
    ],
)  # fmt: skip
def test_other_sanitizers(text, signature):
    assert (only(text).signature, only(text).stage) == (signature, "inference")


def on_macos(names, base):
    lines = (f"{n:<2} libIREECompiler.dylib    0x{base + 0x1234 * n:016x} {name}" for n, name in enumerate(names))
    return "Stack dump without symbol names (ensure you have llvm-symbolizer in your PATH):\n" + "\n".join(lines)


def on_windows(names, base):
    dll = f"C:\\A B\\IREECompiler.dll(0x{base:016X})"
    lines = (f"0x{base + 0x1234 * n:016X}, {dll} + 0x{0x1234 * n:X} byte(s), {name}" for n, name in enumerate(names))
    return "Exception Code: 0xC0000005\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("form", "name"),
    [
        (on_macos, "ireeOptRunMain + 47116096"),
        (on_macos, "mlirTypeIDHashValue + 420"),
        (on_macos, "llvm::outs() + 9000000"),
        (on_windows, "ireeCompilerRunLldMain() + 0x13CDDF3 byte(s)"),
        (on_windows, "mlirValueGetType() + 0x1F0 byte(s)"),
    ],
)
def test_the_nearest_exported_name_is_not_a_frame(form, name):
    here, there = (only(form([name] * 14, base)) for base in (0x10EE30000, 0x7FFC37810000))
    assert (here.is_anonymous_crash, here.frames, here.stage) == (True, (), "iree-compile")
    assert here.signature == there.signature


def test_a_real_name_on_macos_is_a_frame():
    names = ["mlir::iree_compiler::foldPad(mlir::Operation*) + 56", "mlir::iree_compiler::foldAll() + 1200"] * 7
    assert only(on_macos(names, 0x10EE30000)).signature == "crash: iree_compiler::foldPad < iree_compiler::foldAll"


def test_a_violated_constraint_in_any_part():
    whole = (REPORTED / "export-constraint-violated" / "output.log").read_text()
    last = whole[whole.rindex("torch._dynamo.exc.UserError") :]
    for part in (last, last.partition(": ")[2], last.partition("\n")[2]):
        assert (only(part).signature, only(part).owner) == (only(whole).signature, "user")
    bound = "  - Not all values of length = L['x'].size()[1] in the specified range satisfy the generated guard"
    assert only(bound).signature == only(whole).signature


@pytest.mark.parametrize("start", ["RuntimeError: ", "ONNX export failure: "])
def test_a_python_operator_is_the_users(start):
    failure = only(f"{start}ONNX export failed: Couldn\u2019t export Python operator _Clip2\n\nDefined at:\n")
    assert (failure.signature, failure.owner) == ("unsupported-export-op @ _Clip2", "user")


STATUSES = {name: case.log.read_text() for name, case in CASES.items() if "; " in case.log.read_text()}
STATUSES = {name: text for name, text in STATUSES.items() if name.startswith("runtime")}


def by_column(line, width):
    return [line[at : at + width] for at in range(0, len(line), width)]


def by_word(line, width):
    return textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)


@pytest.mark.parametrize("wrap", [by_column, by_word])
@pytest.mark.parametrize("width", [72, 80, 100, 120])
def test_a_wrapped_status_reads_like_the_whole_line(wrap, width):
    def wrapped(text):
        return "\n".join(piece for line in text.splitlines() for piece in wrap(line, width))

    assert len(STATUSES) >= 4
    assert {name: only(wrapped(text)).signature for name, text in STATUSES.items()} == {
        name: only(text).signature for name, text in STATUSES.items()
    }


def test_what_follows_a_whole_status_is_not_joined_to_it():
    status = "runtime/src/iree/hal/buffer.c:611: OUT_OF_RANGE; attempted to access an address outside of the range"
    assert only(f"{status}\nmake: No such file or directory\n").signature == only(status).signature


def failure_of(program):
    Path("m.mlir").write_text(f"func.func @f(%a: tensor<4xf32>, %i: index) -> {program}\n}}\n")
    return api.check("m.mlir").seen


@pytest.mark.parametrize(
    ("line", "op"),
    [
        ("tensor.expand_shape %a [[0, 1]] : tensor<4xf32> into tensor<2x2xf32>", "tensor.expand_shape"),
        ("arith.addf %a %a : tensor<4xf32>", "arith.addf"),
        ("arith.addf %a, %missing : tensor<4xf32>", None),
    ],
)
def test_a_parse_error_in_an_ops_own_syntax_names_it(line, op):
    failure = failure_of(f"tensor<4xf32> {{\n  %0 = {line}\n  return %0 : tensor<4xf32>")
    assert (failure.kind, failure.op) == ("parse-error", op)
    assert " @ " not in failure.cause


@pytest.mark.parametrize(
    "program",
    [
        "tensor<4xi48> {\n  %0 = arith.constant dense<1> : tensor<4xi48>\n  return %0 : tensor<4xi48>",
        "tensor<4xf80> {\n  %0 = arith.constant dense<1.0> : tensor<4xf80>\n  return %0 : tensor<4xf80>",
        "f128 {\n  %0 = tensor.extract %a[%i] : tensor<4xf32>\n  %1 = arith.extf %0 : f32 to f128\n  return %1 : f128",
    ],
)
def test_a_type_that_cannot_be_stored(program):
    assert failure_of(program).kind == "unsupported-type"


@pytest.mark.parametrize(("matching", "kinds"), [(19, ["numerics"]), (20, [])])
def test_the_comparison_log_of_alt_e2eshark(matching, kinds):
    Path("test-run/a").mkdir(parents=True)
    first = f"matching values with (rtol,atol) = [0.001, 0.001]: {matching} of 20 = {matching * 5.0}%"
    Path("test-run/a/inference_comparison.log").write_text(f"{first}\nTest Result:\n")
    assert [failure.kind for failure in api.classify("test-run")] == kinds


def test_the_flags_of_a_build_are_no_cues():
    lines = "c++ -Werror -fno-exceptions -c a.cpp\n" * 3
    block = f"start\n{lines}a.cpp:1:1: error: no [-Werror]\n{lines}"
    found = [block[at:].partition("\n")[0] for at in events._cued_lines(block, ["error", "exception"])]
    assert found == ["start", "a.cpp:1:1: error: no [-Werror]", lines.partition("\n")[0]]
