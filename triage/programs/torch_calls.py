"""A PyTorch model as the straight line of torch calls that it made, and that line as a script."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

_TENSOR = re.compile(r"\$(\d+)")
_ENDINGS = {
    "run": "model(*inputs)",
    "direct": "torch.export.export(model, inputs).run_decompositions({{}})",
    "onnx": 'torch.onnx.export(model, inputs, "repro.onnx"{keywords})',
}


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    low: int = 0
    high: int = 1
    literal: str | None = None
    """The values of a few integers, which may be sizes or indices."""

    def expression(self) -> str:
        dtype = "" if self.dtype == "float32" else f", dtype=torch.{self.dtype}"
        if self.literal is not None:
            return f"torch.tensor({self.literal}{dtype})"
        if "float" in self.dtype or "complex" in self.dtype:
            return f"torch.rand({self.shape}{dtype})"
        return f"torch.randint({self.low}, {min(self.high + 1, 2**63 - 1)}, {self.shape}{dtype})"


@dataclass(frozen=True)
class Call:
    name: str
    code: str
    """A statement, with `$N` for tensor N."""
    module: str
    source: str

    @cached_property
    def makes(self) -> list[int]:
        return [int(number) for number in _TENSOR.findall(self.code.partition(" = ")[0])]

    @cached_property
    def reads(self) -> list[int]:
        return [int(number) for number in _TENSOR.findall(self.code) if int(number) not in self.makes]


def short_source(source: str) -> str:
    """A source line by its package, or by its file's name alone."""
    inside = re.search(r"(?:site-packages|/toolchains/torch-extras-\w+)/(.*)", source)
    return inside[1] if inside else source.rpartition("/")[2]


@dataclass(frozen=True)
class Calls:
    calls: tuple[Call, ...]
    tensors: Mapping[int, Tensor]
    ending: str

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> "Calls":
        tensors = {
            n: Tensor(**(entry | {"shape": tuple(entry["shape"])})) for n, entry in enumerate(document["tensors"])
        }
        ending = _ENDINGS[document["call"]].format(keywords=document["keywords"])
        return cls(tuple(Call(**entry) for entry in document["calls"]), tensors, ending)

    @property
    def inputs(self) -> list[int]:
        made = {number for call in self.calls for number in call.makes}
        return list(dict.fromkeys(number for call in self.calls for number in call.reads if number not in made))

    def only(self, calls: Sequence[Call]) -> "Calls":
        """These calls alone. A tensor that none of them makes becomes an input."""
        return Calls(tuple(calls), self.tensors, self.ending)

    def apart(self, calls: Sequence[Call]) -> "Calls":
        """These calls, each on inputs alone, so that none is folded away for what another computes."""
        unused = max(self.tensors) + 1

        def renumbered(call: Call) -> Call:
            code = _TENSOR.sub(lambda n: f"${int(n[1]) + unused}" if int(n[1]) in call.makes else n[0], call.code)
            return replace(call, code=code)

        return self.only(list(map(renumbered, calls)))

    def script(self) -> str:
        """Python that needs only torch."""
        inputs, read = self.inputs, {number for call in self.calls for number in call.reads}
        made = [number for call in self.calls for number in call.makes]
        names = {n: f"x{i}" for i, n in enumerate(inputs)} | {n: f"y{i}" for i, n in enumerate(made)}
        body = [part for call in self.calls for part in _TENSOR.sub(lambda n: names[int(n[1])], call.code).split("; ")]
        lines = [
            "import torch\n\n",
            "class Repro(torch.nn.Module):",
            f"    def forward({', '.join(['self', *(names[number] for number in inputs)])}):",
            *(f"        {statement}" for statement in body),
            f"        return {', '.join(names[number] for number in made if number not in read)}\n\n",
            "torch.manual_seed(0)",
            "model = Repro().eval()",
            "inputs = (",
            *(f"    {self.tensors[number].expression()}," for number in inputs),
            ")",
            self.ending,
        ]
        return "\n".join(lines) + "\n"
