"""One bug, one signature; two bugs, two. Across shapes, names and real releases."""

from pathlib import Path
from zlib import crc32

import pytest

from tests.support.known_cases import CASES, OLD_IREE, iree
from triage import api
from triage.case import Case
from triage.failures import classify_text
from triage.opening.models import open_model
from triage.pipeline.runner import run_stages
from triage.toolchains import Toolchain


def signature(name, version, renamed=(), backend="llvm-cpu"):
    text = CASES[name].mlir.read_text()
    for old, new in renamed:
        text = text.replace(old, new)
    path = Path(f"{version}-{len(renamed)}.mlir")
    path.write_text("// moved down\n" * len(renamed) + text)
    case = Case(open_model(str(path)), api.Options(backend))
    return run_stages(case, Toolchain(iree(version)), Path(path.stem)).run.failure.signature


@pytest.mark.parametrize(
    ("name", "versions", "renamed"),
    [
        ("legalize-aten-digamma", (OLD_IREE, "3.14.0"), [("3,11", "7,2,5"), ("%y", "%other")]),
        ("legalize-onnx-resize-antialias", ("20241104.1068", "3.14.0"), [("9,9", "12,12"), ("@net", "@main")]),
        ("crash-onnx-matmul-zero-k", ("3.13.0", "3.14.0"), [("[4,", "[9,"), ("%in", "%x")]),
        ("link-undefined-symbol-f128", ("20241104.1068", "3.14.0"), [("24x", "3x"), ("@apply", "@g")]),
        ("limit-stack-allocation", ("3.13.0", "3.14.0"), [("20000", "77777")]),
    ],
)
def test_one_bug_keeps_its_signature(name, versions, renamed):
    assert signature(name, versions[0]) == signature(name, versions[1], renamed)


def test_different_bugs_differ():
    logs = [case.log.read_text() for case in CASES.values()]
    signatures = [failures[0].signature for log in logs if (failures := classify_text(log))]
    assert len(set(signatures)) == len(signatures) == len(CASES) - 1


@pytest.mark.parametrize("backend", ["cuda", "rocm", "vulkan"])
def test_gpu_back_ends_fail_without_a_gpu(backend):
    assert signature("crash-old-llvm-fatal-error", "3.14.0", backend=backend).startswith("codegen-error: ")


@pytest.mark.parametrize("has_symbols", [True, False])
def test_a_full_stack_has_one_signature_wherever_it_ends(has_symbols):
    def crash(top, cycle):
        names = ["llvm::sys::PrintStackTrace", "llvm::sys::RunSignalHandlers", "SignalHandler", top, *cycle * 200]
        frames = (
            f"#{depth} 0x00007f00{crc32(name.encode()):08x} {f'{name}()' if has_symbols else '(libIREE.so+0x1)'}"
            for depth, name in enumerate(names[:256])
        )
        return classify_text("Stack dump:\n" + "\n".join(frames))[0].signature

    parsing = ["Parser::parseBlock", "Parser::parseRegion", "Parser::parseOperation"]
    assert crash("Twine::str", parsing) == crash("Lexer::next", [*parsing[1:], parsing[0]])
    assert crash("Twine::str", parsing) != crash("Twine::str", ["Folder::fold", "Folder::visit"])
