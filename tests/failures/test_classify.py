"""Failures from text alone."""

import gzip
import io
import json
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.known_cases import CASES
from triage import api
from triage.failures import KINDS, classify_stream, classify_text
from triage.failures.rules import Rule, load_rules

LOGS = {name: text for name, case in CASES.items() if (text := case.log.read_text()).strip()}
EXPORT = """Traceback (most recent call last):
  File "/work/export.py", line 9, in <module>
    torch.onnx.export(model, inputs, "m.onnx")
  File "/venv/lib/python3.11/site-packages/torch/onnx/utils.py", line 1967, in _run_symbolic_function
    raise errors.UnsupportedOperatorError(
torch.onnx.errors.UnsupportedOperatorError: Exporting the operator 'aten::fft_fft' \
to ONNX opset version 17 is not supported.
"""


def each_line(form):
    return lambda text: "".join(form.format(line) + "\n" for line in text.splitlines()).encode()


FORMS = {
    "markdown": lambda text: f"### What happened?\nMy model does not work.\n```console\n{text}\n```\nThanks!".encode(),
    "no indentation": lambda text: "\n".join(line.strip() for line in text.splitlines()).encode(),
    "colours": lambda text: each_line("\x1b[1m{}\x1b[0m")(text.replace("error: ", "\x1b[0;31merror: \x1b[0m")),
    "timestamps": each_line("2026-01-02T03:04:05.6789012Z {}"),
    "gh log": each_line("build\tRun tests\t2026-01-02T03:04:05.6789012Z {}"),
    "pytest": each_line("E   {}"),
    "quoted": each_line("> {}"),
    "crlf": each_line("{}\r"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "windows paths": lambda text: text.replace("input.mlir", "C:\\Users\\A B\\input.mlir").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "in noise": lambda text: ("[1/9] Building a.o\n" * 20_000 + text + "\n" + "done\n" * 9).encode(),
}


def answer(data):
    return [(f.kind, f.op, f.signature) for f in classify_stream(io.BytesIO(data))]


@pytest.mark.parametrize("name", LOGS)
def test_each_known_log(name):
    label, failure = CASES[name].label, classify_text(LOGS[name])[0]
    assert (failure.stage, failure.kind) == (label["stage"], label["kind"])
    assert label["op"] in (None, failure.op)


@pytest.mark.parametrize("form", FORMS)
def test_a_pasted_log_reads_like_the_clean_one(form):
    logs = LOGS | {"export": EXPORT}
    if form in ("markdown", "in noise"):
        # That this log ends where it does is all that tells of its crash.
        del logs["runtime-gather-out-of-range"]
    assert {name: answer(FORMS[form](text)) for name, text in logs.items()} == {
        name: answer(text.encode()) for name, text in logs.items()
    }


def test_logs_that_are_cut_off():
    assert answer(EXPORT.split("\n", 3)[3].encode()) == answer(EXPORT.encode())
    crash = LOGS["crash-onnx-matmul-zero-k"].splitlines(keepends=True)
    assert answer("".join(crash[13:21]).encode()) == answer("".join(crash).encode())
    assert classify_text(EXPORT.rsplit("\n", 2)[0])[0].op is None


def test_several_failures_in_one_log():
    text = EXPORT + LOGS["legalize-old-onnx-det"] + LOGS["crash-onnx-unique"] + LOGS["legalize-old-onnx-det"]
    assert [f.kind for f in classify_text(text)] == ["unsupported-export-op", "unsupported-op", "crash"]


def test_a_shape_mismatch_says_where():
    details = classify_text(LOGS["verifier-onnx-matmulinteger"])[0].details
    assert details == {"operand": 1, "dimension": 0, "expected": 5, "found": 3}


@pytest.mark.parametrize(
    "place",
    ["a b/x.mlir:3:4: error: ", "<unknown>:0: error: ", 'loc("x.mlir":3:4): error: ', "<stdin>:3:4: error: ",
     'error: loc(callsite("f"("x.mlir":3:4) at "y.mlir":1:1)): ', 'loc(fused["a", "b"]): error: '],
)  # fmt: skip
def test_every_form_of_location(place):
    (failure,) = classify_text(
        place + "failed to legalize operation 'torch.aten.foo' that was explicitly marked illegal"
    )
    assert failure.signature == "unsupported-op: torch.aten.foo"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("Exception Code: 0xC0000005\n0x00007FF6A1B2C3D4, C:\\a.dll(0x00007FF6A0000000) + 0x1B2C3D4 byte(s)", "crash"),
        ("iree-compile: Casting.h:566: cast: Assertion `isa<To>(Val)' failed.\nAborted (core dumped)", "crash"),
        ("terminate called after throwing an instance of 'std::bad_alloc'", "out-of-memory"),
        ("ModuleNotFoundError: No module named 'auto_gptq'", "environment"),
        ("x.mlir:1:1: error: uses 262144 bytes of shared memory; exceeded the limit of 65536 bytes", "resource-limit"),
        ("x.mlir:2:8: error: failed to legalize operation 'arith.addf'", "codegen-error"),
        ("FATAL: the flux capacitor is empty", "unknown"),
    ],
)  # fmt: skip
def test_other_kinds(text, kind):
    assert classify_text(text)[0].kind == kind


def test_what_is_not_known_is_not_guessed(triage):
    (failure,) = triage("classify", "-", "--json", stdin="step 1\nFATAL: out of cheese\nbye\n").json["failures"]
    assert (failure["owner"], failure["op"], failure["message"]) == ("unknown", None, "FATAL: out of cheese")
    assert triage("classify", "-", stdin="x.mlir:1:1: warning: unused\n0 errors\n").status == 1
    assert triage("classify", "missing.log").status == 2


def test_versions_and_the_command():
    text = (
        "IREE compiler version 3.1.0rc20250107 @ d2242207764230ad398585a5771f9d54ce91b4c8\n$ iree-compile x.mlir -o y\n"
    )
    failure = classify_text(text + LOGS["legalize-old-onnx-det"])[0]
    assert (failure.versions["iree"], failure.command) == ("3.1.0rc20250107", "iree-compile x.mlir -o y")


def test_a_users_rules_come_first():
    Path("log").write_text("FATAL: out of cheese in oven 7\n")
    Path("rules.toml").write_text(
        "[[rule]]\npattern = 'out of (?P<what>\\w+)'\nkind = 'environment'\nidentity = '{what}'\n"
    )
    assert api.classify("log", rules=[Path("rules.toml")])[0].signature == "environment: cheese"
    Path("rules.toml").write_text("[[rule]]\npatern = 'x'\nkind = 'crash'\n")
    with pytest.raises(api.BadInput, match="Did you mean pattern"):
        api.classify("log", rules=[Path("rules.toml")])


def test_e2eshark_folders():
    files = {
        "test-run/pytorch/models/a/model-run.log": EXPORT,
        "test-run/pytorch/models/a/time.pkl": "not even a pickle",
        "test-run/b/compilation.log": "Traceback (most recent call last):\nFileNotFoundError: b/compiled_model.vmfb",
        "test-run/b/detail/compilation.detail.log": LOGS["legalize-old-onnx-det"],
        "test-run/c/setup.log": "",
        "test-run/report.json": json.dumps({"c": {"exit_status": "Numerics"}}),
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert [(f.stage, f.op) for f in api.classify("test-run")] == [
        ("iree-compile", "onnx.Det"), ("inference", None), ("model-run", "aten::fft_fft"),
    ]  # fmt: skip


def test_a_large_log_is_read_in_bounded_memory():
    with Path("log").open("w") as log:
        log.writelines(["x" * 40_000_000, "\n", "compiling\n" * 1_000_000, LOGS["legalize-old-onnx-det"]])
    tracemalloc.start()
    (failure,) = api.classify("log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (failure.op, peak < 20_000_000) == ("onnx.Det", True)


LINES = sorted({line[:300] for text in (*LOGS.values(), EXPORT) for line in text.splitlines()})


@settings(max_examples=150)
@given(st.lists(st.tuples(st.sampled_from(LINES), st.integers(0, 300), st.binary(max_size=6)), max_size=12))
def test_mangled_logs_never_break_the_reader(pieces):
    data = b"\n".join(line[:at].encode() + junk + line[at:].encode() for line, at, junk in pieces)
    assert all(kind in KINDS for kind, _, _ in answer(data))
    # A rule without cues has every line read.
    slowly = classify_stream(io.BytesIO(data), rules=[*load_rules(), Rule("(?!)", "unknown")])
    assert classify_stream(io.BytesIO(data)) == slowly


@pytest.mark.parametrize("args", [["--help"], ["classify", str(CASES["crash-onnx-unique"].log)]])
def test_nothing_heavy_is_imported(args):
    ended = subprocess.run([sys.executable, "-X", "importtime", "-m", "triage", *args], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in ended.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"torch", "onnx", "iree", "numpy"}


def test_the_api_loads_no_library_that_takes_seconds():
    program = "import sys, triage.api; print(*{'torch', 'onnx', 'ml_dtypes'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


def test_an_error_at_an_explicit_module_takes_its_op_from_the_note():
    head, rest = LOGS["input-illegal-ops-chlo"].split("\n", 1)
    explicit = f"input.mlir:1:1: error: {head.partition('error: ')[2]}\nmodule {{\n^\n{rest}"
    assert classify_text(explicit)[0].op == "chlo.broadcast_add"


def test_a_frame_of_any_length_keeps_its_module():
    long = "x" * 3000
    frames = "".join(f" #{n} 0x00007f09cb7747f{n} {long}::f{n}() (/opt/libc.so.6+0x3c050)\n" for n in range(9))
    assert classify_text(f"Stack dump:\n{frames}")[0].signature == "crash: no frames"
