"""Real failures inside real architectures. Files are made once, and kept in the work folder."""

import json
import math
import re
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks import real_models
from tests.support import builders
from tests.support.known_cases import CASES, OLD_IREE, iree
from triage import api
from triage.toolchains import Toolchain

CURRENT = "3.14.0"
AS_REPORTED = api.ToolchainSpec(OLD_IREE, None, "2.3.1", ("transformers==4.41.2", "onnx==1.16.1", "numpy<2"))
_TRANSFORMER = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": 4}
ARCHITECTURES = {
    "bert": _TRANSFORMER | {"vocab_size": 1000},
    "vit": _TRANSFORMER | {"image_size": 64},
    "gpt2": {"n_embd": 64, "n_head": 4, "n_layer": 4, "vocab_size": 1000},
    "resnet": {"hidden_sizes": [16, 32, 32, 64], "embedding_size": 16, "image_size": 64},
}
FAULTS = {
    "unique": builders.UNIQUE,
    "resize": builders.ANTIALIAS,
    "pad": builders.WRAP_PAD,
    "affine-grid": "g (float[1,2,3] x) => (float[1,4,4,2] y) <int64[4] s = {1,2,4,4}> { y = AffineGrid(x, s) }",
    "reverse-sequence": """g (float[4,4] x) => (float[4,4] y) <int64[1] one = {1}> {
        n = ArgMax<axis = 0, keepdims = 0>(x) l = Add(n, one) y = ReverseSequence(x, l) }""",
    "grid-sample": """g (float[1,1,3,2] x) => (float[1,1,1,2] y) <float[1,1,2,2] at = {0, 0, 0.5, 0.5}> {
        y = GridSample<mode = "nearest">(x, at) }""",
}


@dataclass(frozen=True)
class Entry:
    name: str
    make: Callable[[Path, Path], None]
    version: str = CURRENT

    def file(self, work: Path) -> Path:
        path = work / "corpus" / self.name
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            self.make(work, partial_ := path.with_stem("partial"))
            partial_.rename(path)
        return path


def exported(name: str, work: Path) -> Path:
    """A result folder with model.onnx and model.mlir."""
    folder, model = work / "exports" / name, name
    given = api.Given(AS_REPORTED)
    if name in ARCHITECTURES:
        (model := work / "configs" / name).mkdir(parents=True, exist_ok=True)
        (model / "config.json").write_text(json.dumps({"model_type": name, **ARCHITECTURES[name]}))
        given = api.Given(iree(CURRENT), api.Options(export=api.Export(opset=20, random_weights=True)))
    if not (folder / "model.mlir").exists():
        assert api.run(model, given=given, settings=api.Settings(folder.parent, last="onnx-import")).passed()
    return folder


def _whisper(work: Path, path: Path) -> None:
    shutil.copyfile(exported("whisper-base", work) / f"model{path.suffix}", path)


def _as_shipped(name: str, work: Path, path: Path) -> None:
    shutil.copyfile(real_models.model(name, work), path)


def _spliced(architecture: str, fault: str, work: Path) -> onnx.ModelProto:
    """The fault reads a value in the middle of the model, and its sum is added to that value."""
    model = onnx.shape_inference.infer_shapes(onnx.load(exported(architecture, work) / "model.onnx"))
    part = onnx.compose.add_prefix(builders.model_of(FAULTS[fault]), "fault_").graph
    nodes = list(model.graph.node)
    at = next(index for index in range(len(nodes) // 2, len(nodes)) if nodes[index].op_type == "Add")
    value, nodes[at].output[0] = nodes[at].output[0], "tap"
    shape = [dim.dim_value for dim in part.input[0].type.tensor_type.shape.dim]
    stored = {"flat_shape": [-1], "start": [0], "end": [math.prod(shape)], "fault_shape": shape}
    nodes[at + 1 : at + 1] = [
        helper.make_node("Reshape", ["tap", "flat_shape"], ["flat"]),
        helper.make_node("Slice", ["flat", "start", "end"], ["some"]),
        helper.make_node("Reshape", ["some", "fault_shape"], [part.input[0].name]),
        *part.node,
        helper.make_node(
            "Constant", [], ["all_axes"], value_ints=range(len(part.output[0].type.tensor_type.shape.dim))
        ),
        helper.make_node("ReduceSum", [part.output[0].name, "all_axes"], ["sum"], keepdims=0),
        helper.make_node("Add", ["tap", "sum"], [value]),
    ]
    graph = model.graph
    weights = [
        *graph.initializer,
        *part.initializer,
        *(numpy_helper.from_array(np.int64(v), n) for n, v in stored.items()),
    ]
    model.graph.CopyFrom(
        helper.make_graph(nodes, architecture, graph.input, graph.output, weights, value_info=graph.value_info)
    )
    onnx.checker.check_model(model, full_check=True)
    return model


def _in_onnx(architecture: str, fault: str, work: Path, path: Path) -> None:
    onnx.save(_spliced(architecture, fault, work), path.with_suffix(".onnx"))
    if path.suffix == ".mlir":
        importer = Toolchain(iree(CURRENT)).iree.require("iree-import-onnx")
        subprocess.run([importer, path.with_suffix(".onnx"), "-o", path], check=True)
        path.with_suffix(".onnx").unlink()


def _in_linalg(architecture: str, case: str, work: Path, path: Path) -> None:
    """The model as torch-mlir lowers it, with a known case's ops on an argument and a result of their own."""
    tool = Toolchain(api.ToolchainSpec(torch_mlir="latest")).tools("torch-mlir").require("torch-mlir-opt")
    lower = "builtin.module(torch-onnx-to-torch-backend-pipeline,torch-backend-to-linalg-on-tensors-backend-pipeline)"
    text = subprocess.check_output(
        [tool, exported(architecture, work) / "model.mlir", f"-pass-pipeline={lower}"], text=True
    )
    aliases, arguments, type_, body, result = re.fullmatch(
        r"(.*?)func\.func @\w+\((.*?)\) -> (\S+) \{\n(.*)  return (%\w+).*",
        CASES[case].mlir.read_text().replace("%", "%fault_"),
        re.DOTALL,
    ).groups()
    text = re.sub(
        r"(func\.func @\w+\(.*?)\) -> \(?(.*?)\)? \{", rf"\1, {arguments}) -> (\2, {type_}) {{", text, count=1
    )
    text = re.sub(
        r"    return (.*) : (.*)", lambda m: f"{body}    return {m[1]}, {result} : {m[2]}, {type_}", text, count=1
    )
    path.write_text(aliases + text)


CORPUS = [
    Entry("whisper-base.onnx", _whisper, OLD_IREE),
    Entry("whisper-base.mlir", _whisper, OLD_IREE),
    *(Entry(f"{name}.onnx", partial(_as_shipped, name)) for name in ("MiniLM", "piper", "silero-vad")),
    *(
        Entry(f"{architecture}-{fault}.{form}", partial(_in_onnx, architecture, fault))
        for architecture, fault, form in (
            ("bert", "unique", "onnx"),
            ("resnet", "resize", "onnx"),
            ("vit", "pad", "onnx"),
            ("gpt2", "affine-grid", "onnx"),
            ("bert", "reverse-sequence", "onnx"),
            ("resnet", "grid-sample", "onnx"),
            ("gpt2", "unique", "mlir"),
            ("vit", "resize", "mlir"),
        )
    ),
    Entry("resnet-linalg-f80.mlir", partial(_in_linalg, "resnet", "type-unsupported-f80")),
    Entry("bert-linalg-chlo.mlir", partial(_in_linalg, "bert", "input-illegal-ops-chlo")),
]
