"""MLIR as immutable data, independent of dialect. Types and attributes stay as the text that was read."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

Attributes = tuple[tuple[str, str], ...]

_CONSTANT = re.compile(r"torch\.constant\.|onnx\.Constant$|torch\.v?tensor\.literal|.*\.(constant|const|const_shape)$")
_TERMINATOR = re.compile(r".*[._](return|yield|br|cond_br|condition|terminator|in_parallel|end)$")
_CONTAINER = re.compile(r".*\.(module|func)$")
_BUILTIN_SHAPED = re.compile(
    r"((?:tensor|memref|vector)<|!\w[\w.]*dispatch\.tensor<\w+:tensor<)((?:(?:\d+|\?)x)*)(complex<\w+>|\w+)(.*)"
)
_TORCH_SHAPED = re.compile(r"(!torch\.v?tensor<)\[([\d?,]*)\],(complex<\w+>|[\w.!]+)(.*)")


def unquoted(name: str) -> str:
    """A symbol's name as the runtime knows it. MLIR prints each byte that is not plain ASCII as two hex digits."""

    def byte(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if found[1] else found[2]

    return re.sub(rb"\\(?:([0-9A-Fa-f]{2})|(.))", byte, name.removeprefix('"').removesuffix('"').encode()).decode(
        errors="replace"
    )


class Value(NamedTuple):
    id: int
    type: str


@dataclass(frozen=True)
class Block:
    label: str
    args: tuple[Value, ...]
    ops: tuple["Op", ...]


Region = tuple[Block, ...]


@dataclass(frozen=True)
class Op:
    id: int
    """Names the op across edits. Ops and values draw their ids from one sequence."""
    name: str
    results: tuple[Value, ...] = ()
    operands: tuple[Value, ...] = ()
    successors: tuple[str, ...] = ()
    properties: Attributes = ()
    regions: tuple[Region, ...] = ()
    attributes: Attributes = ()
    line: int | None = None
    """Where it was in the file that the user gave."""

    def get(self, key: str) -> str | None:
        return next((value for name, value in self.properties + self.attributes if name == key), None)

    def with_(self, key: str, value: str | None) -> "Op":
        """The op with an attribute that it has changed, or with None removed."""

        def changed(pairs: Attributes) -> Attributes:
            return tuple((k, v if k != key else value or "") for k, v in pairs if k != key or value is not None)

        return replace(self, properties=changed(self.properties), attributes=changed(self.attributes))

    @property
    def label(self) -> str:
        """The name that users know, such as onnx.Add for a torch.operator."""
        return (self.get("name") or "").strip('"') if self.name == "torch.operator" else self.name

    @property
    def symbol(self) -> str | None:
        return name.strip('"') if (name := self.get("sym_name")) else None

    def is_named(self, name: str) -> bool:
        """Whether its symbol is this name, as MLIR prints it or as a user types it."""
        return name in (self.symbol, unquoted(self.get("sym_name") or ""))

    @property
    def is_constant(self) -> bool:
        return not self.operands and bool(_CONSTANT.match(self.label))

    @property
    def is_terminator(self) -> bool:
        return not self.results and bool(self.successors or _TERMINATOR.match(self.name))

    @property
    def is_function(self) -> bool:
        return self.get("function_type") is not None and bool(self.regions and self.regions[0])

    @property
    def is_computation(self) -> bool:
        return not (self.is_constant or self.is_terminator or _CONTAINER.match(self.name))

    @property
    def blocks(self) -> list[Block]:
        return [block for region in self.regions for block in region]

    def walk(self) -> Iterator["Op"]:
        """The op and all inside it, in the order of the text."""
        stack = [self]
        while stack:
            op = stack.pop()
            yield op
            stack.extend(inner for block in reversed(op.blocks) for inner in reversed(block.ops))

    def reads(self) -> list[Value]:
        """The operands of the op and of all inside it."""
        return [value for op in self.walk() for value in op.operands] if self.regions else list(self.operands)


@dataclass(frozen=True)
class Blob:
    """A long hexadecimal string that stays in its file."""

    file: Path
    offset: int
    length: int
    inline: bool = False
    """It stood in a `dense<...>`, not in the resource section."""


@dataclass(frozen=True)
class Module:
    root: Op
    resources: Mapping[str, str | Blob] = field(default_factory=dict)

    @property
    def top(self) -> tuple[Op, ...]:
        return self.root.blocks[0].ops if self.root.blocks else ()

    def count_ops(self) -> int:
        return sum(op.is_computation for op in self.root.walk())

    def unused_id(self) -> int:
        ops = list(self.root.walk())
        values = [v.id for op in ops for v in (*op.results, *(arg for b in op.blocks for arg in b.args))]
        return max(values + [op.id for op in ops]) + 1

    def rewritten(self, change: Callable[[Op], Sequence[Op]]) -> "Module":
        return replace(self, root=rewrite(self.root, change))


def rewrite(parent: Op, change: Callable[[Op], Sequence[Op]]) -> Op:
    """Replace each op inside `parent`, innermost first, by what `change` returns for it."""
    if not parent.regions:
        return parent

    def block(old: Block) -> Block:
        return replace(old, ops=tuple(new for op in old.ops for new in change(rewrite(op, change))))

    return replace(parent, regions=tuple(tuple(map(block, region)) for region in parent.regions))


def substitute(parent: Op, values: Mapping[int, Value]) -> Op:
    """Use other values inside `parent`, following chains of replacements."""

    def final(value: Value) -> Value:
        while value.id in values and values[value.id].id != value.id:
            value = values[value.id]
        return value

    return rewrite(parent, lambda op: [replace(op, operands=tuple(map(final, op.operands)))])


@dataclass(frozen=True)
class Shaped:
    """A ranked tensor, memref or vector type."""

    head: str
    dims: tuple[int | None, ...]
    element: str
    tail: str

    @classmethod
    def of(cls, text: str) -> "Shaped | None":
        found = _TORCH_SHAPED.fullmatch(text) or _BUILTIN_SHAPED.fullmatch(text)
        if not found:
            return None
        dims = tuple(None if size == "?" else int(size) for size in re.findall(r"\d+|\?", found[2]))
        return cls(found[1], dims, found[3], found[4])

    @property
    def elements(self) -> int | None:
        return None if None in self.dims else math.prod(size or 0 for size in self.dims)

    def __str__(self) -> str:
        sizes = ["?" if size is None else str(size) for size in self.dims]
        if self.head.startswith("!torch"):
            return f"{self.head}[{','.join(sizes)}],{self.element}{self.tail}"
        return self.head + "x".join([*sizes, self.element]) + self.tail
