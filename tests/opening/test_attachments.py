"""What people attach to an issue gives the answer of the clean file, or a message that names the cause."""

import gzip
import io
import tarfile
import zipfile
from pathlib import Path

import onnx
import pytest

from tests.support import DATA, builders
from tests.support.known_cases import CASES
from triage import api
from triage.system import archives

MLIR = CASES["legalize-aten-digamma"].mlir.read_bytes()
LOG = CASES["legalize-aten-digamma"].log.read_text()
MODEL = builders.model_of(builders.ANTIALIAS)
ONNX, ONNX_TEXT = MODEL.SerializeToString(), onnx.printer.to_text(MODEL).encode()
SIGNATURES = {"mlir": "unsupported-op @ torch.aten.digamma", "onnx": "unsupported-op @ onnx.Resize"}
BUNDLE = DATA / "stored" / "489e217/det/det-repro.zip"
FROM_MACOS = {"__MACOSX/._m.mlir": b"\0\5\26\7", ".DS_Store": b"\0"}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(name, data=b"", **more):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo(name)
        for field, value in {"size": len(data), **more}.items():
            setattr(member, field, value)
        archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def saved(name, data):
    Path(name).write_bytes(data)
    return name


def by_name(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("name", "data", "form"),
    [
        ("m.mlir.txt", MLIR, "mlir"),
        ("repro (1).TXT", MLIR.decode().replace("\n", "\r\n").encode("utf-16"), "mlir"),
        ("m.mlir.gz", gzip.compress(MLIR), "mlir"),
        ("m.zip", zipped({"a b/m.mlir.txt": MLIR, "a b/log.txt": LOG, **FROM_MACOS}), "mlir"),
        ("m.tar.gz", tarred("./m.mlir", MLIR), "mlir"),
        ("renamed.zip", MLIR, "mlir"),
        ("model.onnx.txt", ONNX, "onnx"),
        ("m.zip", zipped({"inner.zip": zipped({"m.onnx.gz": gzip.compress(ONNX)})}), "onnx"),
        ("m.onnxtxt", ONNX_TEXT, "onnx"),
        ("m.txt", str(MODEL).encode("utf-8-sig"), "onnx"),
    ],
    ids=by_name,
)
def test_an_attachment_gives_the_signature_of_the_clean_file(name, data, form):
    assert api.check(saved(name, data)).seen.signature == SIGNATURES[form]
    assert {path.name for path in Path().iterdir()} == {name, "triage-out"}


def test_run_and_reduce_name_the_result_after_the_attachment():
    saved("net.mlir.txt", MLIR)
    suite = api.run("net.mlir.txt", saved("b.zip", zipped({"model.onnx": ONNX})), settings=api.Settings(reduce=False))
    assert {row.name: row.cause for row in suite.rows} == {"net": SIGNATURES["mlir"], "b": SIGNATURES["onnx"]}
    command = ["iree-compile", "net.mlir.txt", "--iree-hal-target-backends=vmvx", "-o", "out.mlir"]
    result = api.reduce(given=api.Given(command=command))
    assert (result.name, result.repro.ops, result.case.options.compile_flags) == ("net", 1, (command[2],))


def test_weights_in_the_archive_stay_beside_their_model():
    model = builders.buried_onnx(builders.ANTIALIAS, 6)
    Path("in").mkdir()
    onnx.save(model, "in/m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    files = {path.name.replace(".onnx", ".onnx.txt"): path.read_bytes() for path in Path("in").iterdir()}
    assert api.check(saved("m.zip", zipped(files))).seen.signature == SIGNATURES["onnx"]


def test_several_candidates_are_listed_and_one_can_be_named():
    saved("m.zip", zipped({"a/m.mlir": MLIR, "b/m.onnx": ONNX, "notes.txt": "hello", "setup.py": "print()"}))
    with pytest.raises(api.BadInput, match=r"2 candidates. Name one:\n  m.zip#a/m.mlir .*\n  m.zip#b/m.onnx .*$"):
        api.check("m.zip")
    assert api.check("m.zip#b/m.onnx").seen.signature == SIGNATURES["onnx"]
    with pytest.raises(api.BadInput, match=r"Did you mean b/m\.onnx"):
        api.check("m.zip#m.onnx")


def test_a_bundle_that_was_unpacked_and_zipped_again():
    with zipfile.ZipFile(BUNDLE) as bundle:
        files = {f"det-repro\\{name}": bundle.read(name) for name in bundle.namelist()}
    saved("again.zip", zipped(files | FROM_MACOS))
    assert api.check("again.zip", given=api.Given(api.ToolchainSpec(iree="20240621.931"))).same
    (result,) = api.run("again.zip").to_json()["results"]
    assert (result["name"], result["failure"]) == ("det", None)
    assert any("onnx.Det" in note and "does not happen here" in note for note in result["notes"])


def test_the_logs_of_an_actions_run():
    def stamped(text):
        return "\ufeff" + "".join(f"2026-01-02T03:04:05.6789012Z {line}\n" for line in text.splitlines())

    step = stamped(f"{LOG}##[error]Process completed with exit code 1.")
    files = {"0_build.txt": step, "build/1_Set up job.txt": stamped("ok"), "build/4_Compile.txt": step}
    saved("logs_7.zip", zipped(files | {"1_lint.txt": stamped("##[error]Error: lint failed")}))
    assert [failure.signature for failure in api.classify("logs_7.zip")] == [SIGNATURES["mlir"]]
    with pytest.raises(api.BadInput, match="triage classify"):
        api.run("logs_7.zip")
    with zipfile.ZipFile("logs_7.zip") as logs:
        logs.extractall("logs_7")
    assert [failure.signature for failure in api.classify("logs_7")] == [SIGNATURES["mlir"]]


def test_another_tools_result_json_hides_no_log():
    saved("logs.zip", zipped({"result.json": '{"passed": 3}', "compile.txt": LOG}))
    assert [failure.signature for failure in api.classify("logs.zip")] == [SIGNATURES["mlir"]]


SCRIPT = "import torch\nopen('/dev/null')\nmodel = torch.nn.ReLU()\ninputs = torch.ones(1)\n"
DEEP = zipped({"a.zip": zipped({"b.zip": zipped({"c.zip": zipped({"d.zip": zipped({"m.mlir": MLIR})})})})})


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.zip", zipped({"../m.mlir": MLIR}), "outside its folder"),
        ("m.zip", zipped({"/tmp/m.mlir": MLIR}), "outside its folder"),
        ("m.tgz", tarred("../../../../m.mlir", MLIR), "outside its folder"),
        ("m.tgz", tarred("m.mlir", type=tarfile.SYMTYPE, linkname="/etc/hostname"), "outside its folder"),
        ("m.zip", zipped({f"{n}.mlir": b"" for n in range(1001)}), "more than 1,000 files"),
        ("m.zip", DEEP, "inside more than 3 archives"),
        ("m.zip", zipped({"a": b"", "a/b": b""}), "not a readable zip"),
        ("m.zip", zipped({"m.mlir": MLIR})[:-30], "not a readable zip"),
        ("m.zip", zipped({}), "is empty"),
        ("m.gz", gzip.compress(MLIR)[:-20], "not a readable"),
        ("m.zip", zipped({"m.onnx": b"version https://git-lfs"}), "m.zip is a Git LFS pointer"),
        ("m.onnxtxt", ONNX_TEXT[:-30], "not valid ONNX text"),
        ("log.txt", LOG.encode(), "holds a log, but no whole program"),
        ("net.py.txt", SCRIPT.encode(), "would run a script"),
        ("m.zip", zipped({"net.py": SCRIPT, "README": "hello"}), "would run a script"),
        (
            "m.zip",
            zipped({"model.mlir": MLIR, "run_module_io_flags.txt": f"--input=4xi8=@{__file__}"}),
            "not inside it",
        ),
    ],
    ids=by_name,
)
def test_what_cannot_be_taken_is_named(name, data, message):
    for command in (api.run, api.reduce):
        with pytest.raises(api.BadInput, match=message):
            command(saved(name, data))
    assert not [path for path in Path().rglob("*.mlir") if ".attachments" not in path.parts]


@pytest.mark.parametrize(
    ("name", "data"),
    [("m.gz", gzip.compress(b"m" * 5000)), ("m.zip", zipped({"m": bytes(5000)})), ("m.tgz", tarred("m", bytes(5000)))],
    ids=by_name,
)
def test_an_archive_past_the_limit_leaves_nothing(monkeypatch, name, data):
    monkeypatch.setattr(archives, "MOST_BYTES", 4000)
    with pytest.raises(api.BadInput, match="too large"):
        api.run(saved(name, data))
    assert not [path for path in Path("triage-out").rglob("*") if path.is_file()]
