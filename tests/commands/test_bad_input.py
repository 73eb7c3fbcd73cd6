"""Bad input and bad luck: the right result or one message, and nothing lost."""

import random
import resource
import shutil
import signal
import time
from pathlib import Path

import onnx
import psutil
import pytest

from tests.support import builders
from tests.support.known_cases import CASES, iree
from tests.support.running import run
from tests.support.waiting import wait_until
from triage import api
from triage.results.result import load_result

ONNX = builders.buried_onnx(builders.RELU, 30).SerializeToString()
MLIR = CASES["legalize-aten-digamma"].mlir.read_text()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("m.onnx", b"", "is empty"),
        ("m.onnx", ONNX[:-40], "cut short"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "Git LFS pointer"),
        ("m.onnx", b"\n<!DOCTYPE html><html>", "HTML page"),
        ("m.onnx", MLIR.encode(), "is MLIR"),
        ("m.mlir", ONNX, "is ONNX"),
        ("m.pth", bytes(100), "not a kind of model"),
        ("m.onnx", b"<ir_version: 8>", "is ONNX text"),
        ("m.zip", b"PK", "not a readable zip"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_what_they_seem(name, data, message):
    Path(name).write_bytes(data)
    with pytest.raises(api.BadInput, match=message):
        api.reduce(name)


@pytest.mark.parametrize(
    ("location", "message"), [("gone.bin", "missing from its folder"), ("../w.bin", "outside its folder")]
)
def test_external_data(location, message):
    model = builders.model_of("g (float[2] x) => (float[2] y) { y = Add(x, w) }")
    weight = model.graph.initializer.add(name="w", dims=[2], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value=location)
    Path("w.bin").write_bytes(bytes(8))
    Path("in").mkdir()
    Path("in/m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(api.BadInput, match=message):
        api.run("in/m.onnx")


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["run", "whisper-bsae"], "Did you mean whisper-base?"),
        (["run", "missing.onnx"], "does not exist"),
        (["run", "dlrm", "--backend", "vulcan"], "Did you mean vulkan"),
        (["run", "dlrm", "--with", "numpy<<2"], "not a requirement"),
        (["bisect"], "holds no failure"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(triage, args, message):
    ended = triage(*args, "--json")
    assert (ended.status, len(ended.err.splitlines())) == (2, 1)
    assert message in ended.json["error"]


@pytest.mark.parametrize(
    "data",
    [
        MLIR.encode("utf-8-sig"),
        MLIR.replace("\n", "\r\n").encode("utf-16"),
        f"It fails:\n```mlir\n{MLIR}```\n".encode(),
        f"{MLIR.replace('digamma', 'tanh')}// -----\n{MLIR}".encode(),
    ],
    ids=["bom", "utf-16", "fence", "split"],
)
def test_mlir_as_people_save_it(data):
    Path("модель 1.mlir").write_bytes(data)
    result = api.reduce("модель 1.mlir", given=api.Given(iree("3.14.0")))
    assert (result.failure.kind, result.repro.ops) == ("unsupported-op", 1)
    assert Path("модель 1.mlir").read_bytes() == data


@pytest.mark.whole
def test_200000_nested_regions(triage):
    Path("deep.mlir").write_text("module {\n" * 200_000 + "}\n" * 200_000)
    ended = triage("reduce", "deep.mlir", "--max-time=3", "--json")
    assert ended.json["failure"]["kind"] == "crash"


@pytest.mark.parametrize("room", [2000, 9000], ids=["for-triage", "for-the-compiler"])
def test_a_full_disk_is_exit_2_and_leaves_nothing_in_the_way(triage, room):
    builders.write_onnx("m.onnx", builders.RELU)
    assert triage("run", "m.onnx", "--samples=off").status == 0

    def no_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    ended = triage("run", "m.onnx", "--fresh", preexec_fn=no_room, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert (ended.status, "Free some space" in ended.err) == (2, True)
    assert load_result(Path("triage-out/m"))
    assert (triage("run", "m.onnx", "--samples=off").status, list(Path().rglob("*.edited.*"))) == (0, [])


def test_two_inputs_of_one_name_and_a_folder_of_the_users_are_left_alone():
    Path("triage-out/m").mkdir(parents=True)
    Path("triage-out/m/model.mlir").write_text("mine")
    folders = {run(builders.write_onnx(f"{place}/m.onnx", builders.RELU)).dir for place in "ab"}
    assert len(folders) == 2
    assert Path("triage-out/m/model.mlir").read_text() == "mine"


@pytest.mark.whole
def test_two_runs_share_an_output_folder(triage):
    Path("m.mlir").write_text(MLIR)
    both = [triage.start("reduce", "m.mlir") for _ in range(2)]
    assert ["-> 1 op" in process.communicate()[0] for process in both] == [True, True]


@pytest.mark.whole
@pytest.mark.parametrize(
    ("args", "answer"),
    [
        (["run", "m.mlir"], "replayed in an empty folder"),
        (["reduce", "m.mlir"], "-> 1 op"),
        pytest.param(["toolchains", "install", "iree", "3.1.0"], "iree 3.1.0: ", marks=pytest.mark.whole),
    ],
    ids=["run", "reduce", "install"],
)
def test_kills_at_random_moments(triage, tmp_path, args, answer):
    Path("m.mlir").write_text(text := builders.buried_mlir(MLIR, 60))
    env = {"KILLED_IN": str(tmp_path), "TMPDIR": str(tmp_path), "TRIAGE_CACHE_DIR": str(tmp_path / "cache")}
    moments = random.Random(0)

    def survivors():
        return [
            p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("KILLED_IN") == str(tmp_path)
        ]

    killed, longest = 0, 2.5
    while killed < 3:
        process = triage.start(*args, env=env)
        time.sleep(delay := moments.uniform(0.2, 1) * longest)
        process.kill()
        process.communicate()
        wait_until(lambda: not survivors())
        if process.returncode == -signal.SIGKILL:
            killed += 1
        else:
            longest = delay  # It was done before the kill, so all starts again.
            shutil.rmtree("cache" if "install" in args else "triage-out")
    assert answer in triage(*args, env=env).out
    assert (Path("m.mlir").read_text(), list(Path().rglob("*.edited.*"))) == (text, [])


def test_an_ascii_locale(triage):
    Path("m.mlir").write_text(f"// größer 模型\n{MLIR}", encoding="utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "replayed in an empty folder" in triage("run", "m.mlir", "--report", env=ascii_only).out
