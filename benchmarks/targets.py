"""triage's own costs, each beside the plain commands in the same run."""

import json
import shutil
from argparse import Namespace
from pathlib import Path

import onnx

from benchmarks.corpus import CORPUS
from benchmarks.measure import TRIAGE, Measured, empty, head, measure, ratio, row, spread
from benchmarks.peers import triage_reduce
from tests.support import builders
from tests.support.known_cases import CASES, OLD_IREE, iree
from triage.system.files import human_size
from triage.toolchains import Toolchain


def _whisper(args: Namespace, folder: Path) -> None:
    tools = Toolchain(iree(OLD_IREE)).iree
    plain: list[list[float]] = [[], []]
    ours: list[list[Measured]] = [[], []]
    for _ in range(args.runs):
        argv = [tools.require("iree-import-onnx"), CORPUS[0].file(args.work), "-o", "m.mlir"]
        importing = measure(argv, empty(folder)).seconds
        compiling = measure([tools.require("iree-compile"), "m.mlir", "--iree-hal-target-backends=llvm-cpu"], folder)
        for index, seconds in enumerate((importing + compiling.seconds, compiling.seconds)):
            plain[index].append(seconds)
            ours[index].append(triage_reduce(CORPUS[index], args)[0])
    for entry, costs, seconds, most in zip(CORPUS, ours, plain, (2, 8), strict=False):
        row(f"reduce {entry.name}, in plain failing runs", most, ratio([cost.seconds for cost in costs], seconds))
        row(f"reduce {entry.name}, triage's own process", "600 MB", human_size(max(cost.own_peak for cost in costs)))


def _scaling(args: Namespace, folder: Path) -> None:
    tests = []
    for count in (300, 3000):
        model = builders.write_onnx(empty(folder) / "m.onnx", builders.buried_onnx(builders.ANTIALIAS, count))
        tests.append(json.loads(measure([TRIAGE, "reduce", model, "--json"], folder).output)["repro"]["tests"])
    row("tests for 3,000 nodes / for 300", 2, f"{tests[1]} / {tests[0]} = {tests[1] / tests[0]:.1f}")


def _over_2_gb(args: Namespace, folder: Path) -> None:
    width, layers = 4096, 33
    chain = " ".join(f"v{index + 1} = MatMul(v{index}, w{index})" for index in range(layers))
    model = builders.model_of(f"g (float[1,{width}] v0) => (float[N] y) {{ {chain} y = Unique(v{layers}) }}")
    size = 4 * width * width
    for index in range(layers):
        weight = model.graph.initializer.add(name=f"w{index}", dims=[width, width], data_type=onnx.TensorProto.FLOAT)
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", "m.onnx.data"), ("offset", index * size), ("length", size)):
            weight.external_data.add(key=key, value=str(value))
    (empty(folder) / "m.onnx").write_bytes(model.SerializeToString())
    with (folder / "m.onnx.data").open("wb") as data:
        data.truncate(layers * size)
    cost = measure([TRIAGE, "reduce", "m.onnx", "--json"], folder)
    repro = json.loads(cost.output)["repro"]
    reduced = f"{human_size(repro['original_bytes'])} to {human_size(repro['bytes'])}"
    row("a model over 2 GB, triage's own process", "1 GB", f"{human_size(cost.own_peak)}; {reduced}")


def _passing(args: Namespace, folder: Path) -> None:
    measure([TRIAGE, "run", "whisper-base"], empty(folder))  # so that neither side reads its libraries from disk
    plain, ours, inside = [], [], []
    for _ in range(args.runs):
        for large in (folder / "triage-out/whisper-base").glob("model.*"):
            large.unlink()
        plain.append(measure(["sh", "-e", "triage-out/whisper-base/commands.log"], folder).seconds)
        cost = measure([TRIAGE, "run", "whisper-base", "--json"], empty(folder))
        ours.append(cost.seconds)
        inside.append(sum(json.loads(cost.output)["results"][0]["seconds"].values()))
    for name, seconds in (("its commands, run alone", plain), ("its commands, inside that run", inside)):
        row(f"a passing run of whisper-base / {name}", 1.25, ratio(ours, seconds, digits=2))


def _start(args: Namespace, folder: Path) -> None:
    for words in (["--help"], ["classify", CASES["crash-onnx-unique"].log]):
        seconds = [measure([TRIAGE, *words], empty(folder)).seconds for _ in range(9)]
        row(f"`triage {words[0]}`", "0.2 s", spread(seconds, digits=2))


def run(args: Namespace) -> None:
    for entry in CORPUS[:2]:
        entry.file(args.work)
    head("measure", "at most", "found")
    for part in (_start, _whisper, _scaling, _over_2_gb, _passing):
        part(args, args.work / "scratch")
    shutil.rmtree(args.work / "scratch")
