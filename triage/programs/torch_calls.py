"""A PyTorch model as the straight line of torch calls that it made, and that line as a script."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

_TENSOR = re.compile(r"\$(\d+)")
_ENDINGS = {
    "run": "model(*inputs)",
    "direct": "torch.export.export(model, inputs).run_decompositions({{}})",
    "strict": "torch.export.export(model, inputs, strict=True).run_decompositions({{}})",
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
    between: Sequence[float] = ()
    """Roughly, the range of a float."""
    dynamic: Sequence[int] = ()
    held: str = ""
    """parameter, buffer or hidden buffer, if the model has it and the caller does not."""

    def expression(self) -> str:
        dtype = "" if self.dtype == "float32" else f", dtype=torch.{self.dtype}"
        if self.literal is not None:
            return f"torch.tensor({self.literal}{dtype})"
        if self.between:
            return f"torch.empty({self.shape}{dtype}).uniform_({self.between[0]:g}, {self.between[1]:g})"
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
    """`{shapes}` stands for the argument that makes sizes dynamic."""
    returns_all: bool = False

    @classmethod
    def from_json(cls, document: Mapping[str, Any], ending: str = "") -> "Calls":
        tensors = {
            n: Tensor(**(entry | {"shape": tuple(entry["shape"])})) for n, entry in enumerate(document["tensors"])
        }
        ending = ending or _ENDINGS[document["call"]].format(keywords=document["keywords"])
        return cls(tuple(Call(**entry) for entry in document["calls"]), tensors, ending)

    @property
    def inputs(self) -> list[int]:
        made = {number for call in self.calls for number in call.makes}
        return list(dict.fromkeys(number for call in self.calls for number in call.reads if number not in made))

    def only(self, calls: Sequence[Call]) -> "Calls":
        """Keep only these calls. A tensor that none of them makes becomes an input."""
        return replace(self, calls=tuple(calls))

    def apart(self, calls: Sequence[Call]) -> "Calls":
        """Keep these calls, each on inputs alone, so that none is folded away for what another computes."""
        unused = max(self.tensors) + 1

        def renumbered(call: Call) -> Call:
            code = _TENSOR.sub(lambda n: f"${int(n[1]) + unused}" if int(n[1]) in call.makes else n[0], call.code)
            return replace(call, code=code)

        return self.only(list(map(renumbered, calls)))

    @property
    def results(self) -> list[int]:
        read = set() if self.returns_all else {number for call in self.calls for number in call.reads}
        return [number for call in self.calls for number in call.makes if number not in read]

    @property
    def arguments(self) -> list[int]:
        return [number for number in self.inputs if not self.tensors[number].held]

    def _holding(self, held: Sequence[int]) -> Iterator[str]:
        yield from ("    def __init__(self):", "        super().__init__()")
        for index, tensor in enumerate(self.tensors[number] for number in held):
            if tensor.held == "parameter" and "float" in tensor.dtype:
                yield f"        self.w{index} = torch.nn.Parameter({tensor.expression()})"
            else:
                hidden = ", persistent=False" * (tensor.held == "hidden buffer")
                yield f'        self.register_buffer("w{index}", {tensor.expression()}{hidden})'
        yield ""

    def _shapes(self) -> str:
        axes = [self.tensors[number].dynamic for number in self.arguments]
        each = ("{" + ", ".join(f"{axis}: torch.export.Dim.AUTO" for axis in one) + "}" for one in axes)
        return f", dynamic_shapes=[{', '.join(each)}]" if any(axes) else ""

    def script(self) -> str:
        """Write Python that needs only torch, and what its ending imports."""
        inputs, held = self.arguments, [number for number in self.inputs if self.tensors[number].held]
        made = [number for call in self.calls for number in call.makes]
        groups = {"x": inputs, "self.w": held, "y": made}
        names = {number: f"{stem}{i}" for stem, numbers in groups.items() for i, number in enumerate(numbers)}
        body = [part for call in self.calls for part in _TENSOR.sub(lambda n: names[int(n[1])], call.code).split("; ")]
        imports = [line for line in self.ending.split("\n") if line.startswith(("import ", "from "))]
        lines = [
            "\n".join(["import torch", *imports]) + "\n\n",
            "class Repro(torch.nn.Module):",
            *(self._holding(held) if held else ()),
            f"    def forward({', '.join(['self', *(names[number] for number in inputs)])}):",
            *(f"        {statement}" for statement in body),
            f"        return {', '.join(names[number] for number in self.results)}\n\n",
            "torch.manual_seed(0)",
            "model = Repro().eval()",
            "inputs = (",
            *(f"    {self.tensors[number].expression()}," for number in inputs),
            ")",
            *(line.replace("{shapes}", self._shapes()) for line in self.ending.split("\n") if line not in imports),
        ]
        return "\n".join(lines) + "\n"
