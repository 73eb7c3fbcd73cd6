"""Does a wrong number in a real model lead to its op? Real bugs of IREE are put into models with real weights."""

import argparse
import json
import re
import shutil
import tomllib
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, version_converter

from benchmarks import real_models
from benchmarks.measure import TRIAGE, empty, head, measure, row

BUGS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
OPSET = 20
_ON_THE_HUB = {
    "resnet-18": "microsoft/resnet-18",
    "dinov2-small": "facebook/dinov2-small",
    "distilgpt2": "distilbert/distilgpt2",
}
_GOES_AFTER = {"MiniLM": "Add", "resnet-18": "Relu", "dinov2-small": "LayerNormalization"}
_WIDTH = 384


def host(name: str, work: Path) -> Path:
    """The model as ONNX, with a dynamic batch, and a dynamic length if it has one."""
    path = work / f"host-{name}.onnx"
    if path.exists():
        return path
    if name == "MiniLM":
        model = onnx.load(real_models.model("MiniLM, float", work))
    else:
        export = [TRIAGE, "run", _ON_THE_HUB[name], "--dynamic=0:0", "--runupto=model-run", "--json"]
        measure(export, folder := empty(work / "export"))
        model = onnx.load(next(folder.rglob("*.onnx")))
        shutil.rmtree(folder)
    onnx.save(onnx.shape_inference.infer_shapes(version_converter.convert_version(model, OPSET)), path)
    return path


def _middle(model: onnx.ModelProto, op: str) -> int:
    """Find the middle node of this op whose result is an image, or a row of the model's width for each token."""
    dims = {each.name: each.type.tensor_type.shape.dim for each in model.graph.value_info}

    def fits(name: str) -> bool:
        shape = dims.get(name, ())
        return len(shape) == 4 if op == "Relu" else len(shape) == 3 and shape[2].dim_value == _WIDTH

    places = [at for at, node in enumerate(model.graph.node) if node.op_type == op and fits(node.output[0])]
    return places[len(places) // 2]


def with_the_bug(model: onnx.ModelProto, bug: dict[str, Any]) -> onnx.ModelProto:
    text = f"g (float x) => (float y) <{bug['constants']}> {{ {bug['nodes']} }}"
    added = onnx.compose.add_prefix_graph(onnx.parser.parse_graph(text), "added_")
    nodes, at = list(model.graph.node), _middle(model, _GOES_AFTER[bug["host"]])
    name, nodes[at].output[0] = nodes[at].output[0], "added_x"
    nodes[at + 1 : at + 1] = [*added.node, helper.make_node("Add", ["added_x", "added_y"], [name])]
    graph = model.graph
    changed = helper.make_graph(
        nodes, graph.name, graph.input, graph.output, [*graph.initializer, *added.initializer], None, graph.value_info
    )
    return helper.make_model(changed, opset_imports=model.opset_import, ir_version=max(model.ir_version, 9))


def run(args: argparse.Namespace) -> None:
    head("bug", "model", "set aside", "op", "right", "reason", "repro", "failing run", "whole command", "target")
    for name, bug in ((name, bug) for name, bug in BUGS.items() if re.search(args.only, name)):
        folder, model = empty(args.work / name), _ON_THE_HUB.get(bug["host"])
        if "nodes" in bug:
            model = folder / f"{name}.onnx"
            onnx.save(with_the_bug(onnx.load(host(bug["host"], args.work)), bug), model)
        command = [TRIAGE, "run", model, "--json", f"-j{args.jobs}", *[f"--iree={bug.get('iree')}"] * ("iree" in bug)]
        took = measure(command, folder)
        (result,) = json.loads(took.output)["results"]
        failure, repro = result["failure"] or {}, result["repro"]
        stages = sum(result["seconds"].values())
        row(
            name + (f", {bug['shows']}" if "shows" in bug else ""),
            bug["host"],
            "yes" * bug.get("apart", False),
            failure.get("op"),
            "yes" if failure.get("op") in [f"onnx.{op}" for op in bug["ops"]] else "**no**",
            (failure.get("reason") or {}).get("kind"),
            repro and f"{repro['ops']} ops" + ", with weights" * repro["has_weights"],
            f"{stages:.0f} s",
            f"{took.seconds:.0f} s",
            f"{2 * stages + 45:.0f} s",
        )
        for large in (path for path in folder.rglob("*") if path.is_file() and path.stat().st_size > 5 << 20):
            large.unlink()
