"""Write down an exported program's graph as a line of calls, which a reduction can cut anywhere."""

import contextlib
import json
import math
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .exporting.loading import load
from .exporting.routes import program_of
from .files import given_inputs, read_tensor

_HELD_AS = {"PARAMETER": "parameter", "BUFFER": "buffer", "CONSTANT_TENSOR": "buffer"}
_LITERAL_UP_TO = 16


class Unprintable(Exception):
    pass


def literal(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return '"cpu"'
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        return str(value)
    # `$` marks a tensor in a call's code.
    if value is None or value is ... or (type(value) in (bool, int, float, complex, str) and "$" not in repr(value)):
        return repr(value)
    raise Unprintable


def op_of(node: Any) -> str:
    """Name a node's op as the torch dialect does."""
    name = str(node.target) if isinstance(node.target, torch._ops.OpOverload) else node.target.__name__
    return f"torch.{name.removesuffix('.default')}"


class _Graph:
    def __init__(self, program: Any) -> None:
        self.program = program
        self.tensors: list[dict[str, Any]] = []
        self.calls: list[dict[str, Any]] = []
        self.numbers: dict[Any, Any] = {}
        """By node: a tensor's number, or a list of them."""

    def _new(self, value: Any, **more: Any) -> int:
        shape = [int(size) if isinstance(size, int) else size.node.hint or 2 for size in value.shape]
        dynamic = [axis for axis, size in enumerate(value.shape) if not str(size).isdigit()]
        self.tensors.append({"shape": shape, "dtype": str(value.dtype).split(".")[1], "dynamic": dynamic, **more})
        return len(self.tensors) - 1

    def _size(self, size: Any, near: Any) -> str:
        """Spell a size by the tensors that the call reads if they have it, and else by the first that does."""
        holders = [*near.all_input_nodes, *self.numbers]
        shapes = ((node, value.shape) for node in holders if isinstance(value := node.meta.get("val"), torch.Tensor))
        known: dict[str, str] = {}
        for node, shape in shapes:
            for axis, each in enumerate(shape):
                known.setdefault(str(each), f"${self.numbers.get(node)}.shape[{axis}]")
        if str(size).isdigit():
            return str(size)
        text = known.get(str(size)) or re.sub(r"\b[su]\d+\b", lambda name: known.get(name[0], name[0]), str(size))
        if re.search(r"[A-Za-z]", text.replace(".shape", "")):
            raise Unprintable
        return text

    def _text(self, value: Any, near: Any) -> str:
        if isinstance(value, torch.fx.Node):
            if isinstance(self.numbers.get(value), int):
                return f"${self.numbers[value]}"
            if isinstance(value.meta.get("val"), int | torch.SymInt):
                return self._size(value.meta["val"], near)
            raise Unprintable
        if isinstance(value, list | tuple):
            return f"[{', '.join(self._text(each, near) for each in value)}]"
        return literal(value)

    def _add_call(self, node: Any) -> None:
        value = node.meta.get("val")
        parts = value if isinstance(value, list | tuple) else [value]
        made = [self._new(each) if isinstance(each, torch.Tensor) else None for each in parts]
        if all(each is None for each in made):
            return
        # What cannot be written down becomes an input of those that read it.
        with contextlib.suppress(Unprintable):
            if not isinstance(node.target, torch._ops.OpOverload):
                raise Unprintable
            words = [self._text(each, node) for each in node.args]
            words += [f"{key}={self._text(each, node)}" for key, each in node.kwargs.items()]
            names = ", ".join("_" if each is None else f"${each}" for each in made) + "," * (
                parts is value and len(made) == 1
            )
            modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
            lines = re.findall(r'File "(.*?)", line (\d+)', node.meta.get("stack_trace") or "")
            lines = [line for line in lines if "/torch/nn/" not in line[0]] or lines
            self.calls.append(
                {
                    "name": op_of(node),
                    "code": f"{names} = torch.ops.{node.target!s}({', '.join(words)})",
                    "module": re.sub(r"^inner\.?", "", modules[-1]) if modules else "",
                    "source": ":".join(lines[-1]) if lines else "",
                }
            )
        self.numbers[node] = made if parts is value else made[0]

    def read(self) -> None:
        specs = {spec.arg.name: spec for spec in self.program.graph_signature.input_specs}
        for node in self.program.graph.nodes:
            if node.op == "placeholder" and isinstance(node.meta.get("val"), torch.Tensor):
                spec = specs[node.name]
                held = "hidden buffer" if spec.persistent is False else _HELD_AS.get(spec.kind.name, "")
                self.numbers[node] = self._new(node.meta["val"], held=held)
            elif node.op == "call_function" and node.target is operator.getitem and node.args[0] in self.numbers:
                self.numbers[node] = self.numbers[node.args[0]][node.args[1]]
            elif node.op == "call_function":
                self._add_call(node)

    def note_values(self, inputs: list[Any]) -> None:
        """Note the range of each tensor on these inputs, so that a cut can be given values like them."""
        graph, program = self, self.program

        class Noting(torch.fx.Interpreter):  # type: ignore[misc]
            def run_node(self, node: Any) -> Any:
                value = super().run_node(node)
                if isinstance(number := graph.numbers.get(node), int):
                    graph.tensors[number] |= _range_of(value) | {"shape": list(value.shape)}
                return value

        held, given = {**program.constants, **program.state_dict}, iter(inputs)
        specs = program.graph_signature.input_specs
        with torch.no_grad(), contextlib.suppress(Exception):
            Noting(program.graph_module).run(*(held[spec.target] if spec.target else next(given) for spec in specs))


def _range_of(tensor: Any) -> dict[str, Any]:
    if tensor.is_complex() or not (values := tensor[tensor.double().isfinite()].double()).numel():
        return {}
    low, high = float(values.min()), float(values.max())
    if tensor.is_floating_point():
        # One digit says nothing of the user's own values.
        return {"between": [float(f"{max(low, -1e30):.0e}"), float(f"{min(high, 1e30):.0e}")]}
    values = {"literal": repr(tensor.tolist())} if tensor.numel() <= _LITERAL_UP_TO else {}
    return {"low": int(tensor.min()), "high": int(tensor.max()), **values}


def record(job: dict[str, Any], failing_inputs: Sequence[str]) -> str:
    """Export the model, and return its graph's tensors and calls as JSON. The values are noted on these files."""
    loaded = load(job, given_inputs(job))
    inputs = [read_tensor(Path(file)) for file in failing_inputs] or loaded.inputs
    graph = _Graph(program_of(loaded, job))
    graph.read()
    graph.note_values(inputs)
    return json.dumps({"tensors": graph.tensors, "calls": graph.calls})
