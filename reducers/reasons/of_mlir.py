"""Variants of an MLIR op of any dialect, made by editing its types, constants and attributes as text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir.ir import Attributes, Op, Shaped, Value
from triage.reducers.mlir import shapes, tidy
from triage.reducers.mlir.program import MlirProgram
from triage.reducers.reasons.contrast import Variation, size_changes

_OPSET = "torch.onnx_meta.opset_version"
_RECENT_OPSET = 21
_NEAREST = (
    (re.compile(r"f32|si64|i1|index"), ()),
    (re.compile(r"b?f\d+\w*|complex<\w+>"), ("f32",)),
    (re.compile(r"ui\d+"), ("ui8", "si32", "f32")),
    (re.compile(r"si\d+"), ("si64", "f32")),
    (re.compile(r"i\d+"), ("i32", "i64")),
)
_SCALARS: dict[str, tuple[str, tuple[str, ...]]] = {
    "!torch.int": ("torch.constant.int", ("0 : i64", "1 : i64")),
    "!torch.bool": ("torch.constant.bool", ("false", "true")),
    "!torch.float": ("torch.constant.float", ("1.000000e+00 : f64", "0.000000e+00 : f64")),
}


def _suspect(program: MlirProgram) -> Op | None:
    ops = [op for op in program.module.root.walk() if op.is_computation]
    return next((op for op in ops if op.label == program.hints.op), ops[-1] if ops else None)


def _shapes(op: Op | None) -> list[Shaped]:
    return [shape for value in (*op.operands, *op.results) if (shape := Shaped.of(value.type))] if op else []


def _if_changed(program: MlirProgram, changed: MlirProgram) -> MlirProgram | None:
    return changed if changed.text != program.text else None


def _retyped(program: MlirProgram, change: Callable[[str], str]) -> MlirProgram | None:
    """Change the text of each type, also where an attribute spells one."""

    def values(old: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(Value(value.id, change(value.type)) for value in old)

    def pairs(old: Attributes) -> Attributes:
        return tuple((key, change(text)) for key, text in old)

    def edited(op: Op) -> list[Op]:
        regions = tuple(tuple(replace(block, args=values(block.args)) for block in region) for region in op.regions)
        op = replace(op, results=values(op.results), operands=values(op.operands), regions=regions)
        return [replace(op, properties=pairs(op.properties), attributes=pairs(op.attributes))]

    return _if_changed(program, replace(program, module=program.module.rewritten(edited)))


def opsets(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    stated = next(filter(None, (function.get(_OPSET) for function in program.functions)), None)
    now = int(stated.split()[0]) if stated else _RECENT_OPSET

    def change(version: int) -> Variation[MlirProgram]:
        def edit(other: MlirProgram) -> MlirProgram:
            return replace(other, module=other.module.rewritten(lambda op: [op.with_(_OPSET, f"{version} : si64")]))

        return Variation("opset", str(now), f"at opset {now}", f"at opset {version}", edit)

    if now < _RECENT_OPSET:
        yield replace(change(_RECENT_OPSET), nearer=list(map(change, range(now + 1, _RECENT_OPSET))))


def unknown_shapes(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    op = _suspect(program)
    unknown = [v.type for v in (*op.operands, *op.results) if re.match(r"(!torch\.v)?tensor<\*", v.type)] if op else []
    if unknown:
        dims = next((shape.dims for shape in _shapes(op)), (2, 2))
        sizes = ["?" if size is None else str(size) for size in dims]

        def ranked(text: str) -> str:
            return text.replace("vtensor<*", f"vtensor<[{','.join(sizes)}]").replace(
                "<*x", "<" + "x".join([*sizes, ""])
            )

        edit = partial(_retyped, change=ranked)
        yield Variation("unknown-shape", None, "on a tensor of unknown rank", "once its shape is declared", edit)


def static_shapes(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    edit = partial(_retyped, change=lambda text: re.sub(r"(?<=[<\[,x])\?(?=[,\]x])", "2", text))
    yield Variation("dynamic-shape", None, "with dynamic dimensions", "with static shapes", edit)


@cache
def _operand_names(label: str) -> list[str]:
    """Name an op's operands from the table that torch ships, which can be read without importing torch."""
    spec = find_spec("torchgen") if label.startswith("torch.aten.") else None
    table = Path(spec.origin).parent / "packaged/ATen/native/native_functions.yaml" if spec and spec.origin else None
    text = table.read_text("utf-8") if table and table.exists() else ""
    found = re.search(rf"^- func: {re.escape(label.removeprefix('torch.aten.'))}\((.*)\) ->", text, re.MULTILINE)
    return re.findall(r"[\w)?\]] (\w+)(?:=(?:\[.*?\]|[^,]*))?(?:,|$)", found[1]) if found else []


def _operand_name(op: Op, index: int) -> str:
    names = _operand_names(op.label)
    return names[index] if len(names) == len(op.operands) else f"operand {index}"


def _with_operand(program: MlirProgram, label: str, index: int, name: str, value: str) -> MlirProgram | None:
    """The op's operand replaced by a new constant, which comes just before it."""
    op = next((op for op in program.module.root.walk() if op.label == label and op.operands[index:]), None)
    if op is None:
        return None
    new = Value(program.module.unused_id(), op.operands[index].type)
    constant = Op(new.id + 1, name, (new,), properties=(("value", value),))
    user = replace(op, operands=(*op.operands[:index], new, *op.operands[index + 1 :]))
    return replace(
        program, module=program.module.rewritten(lambda each: [constant, user] if each.id == op.id else [each])
    )


def torch_operands(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    """Make each operand of a torch op a constant, or another constant. That dialect has its settings as operands."""
    op = _suspect(program)
    if op is None or not op.name.startswith("torch."):
        return
    makers = {value.id: each for each in program.module.root.walk() for value in each.results}
    known = {value for function in program.functions for value in mlir_cuts.known_values(function)}
    for index, operand in enumerate(op.operands):
        name, shape = _operand_name(op, index), Shaped.of(operand.type)
        constant, values = _SCALARS.get(operand.type, ("", ()))
        if index and shape and shape.elements is not None and mlir_cuts.is_small(shape) and shape.element[0] in "sf":
            type_ = "x".join([*map(str, shape.dims), shape.element])
            constant, values = (
                "torch.vtensor.literal",
                (f"dense<{'1.0' if 'f' in shape.element else '1'}> : tensor<{type_}>",),
            )
        now = makers[operand.id].get("value") if operand.id in makers and operand.id in known else None
        for value in (value for value in values if value != now):
            edit = partial(_with_operand, label=op.label, index=index, name=constant, value=value)
            if operand.id not in known:
                yield Variation(
                    "operand-not-constant",
                    name,
                    f"when `{name}` is known only at run time",
                    f"with a constant `{name}`",
                    edit,
                )
            elif now and not shape:
                before, after = (f"with `{name}` = {text.partition(' :')[0]}" for text in (now, value))
                yield Variation("attribute", name, before, after, edit, simplifies=False)


def dropped_attributes(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    op = _suspect(program)
    for site in (site for site in tidy.attribute_names(program) if op and site[0] == op.label):
        name = site[1].removeprefix("torch.onnx.")
        edit = partial(tidy.drop_attributes, sites=[site])
        yield Variation("attribute", name, f"with `{name}`", f"without `{name}`", edit)


def element_types(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    for old in dict.fromkeys(shape.element for shape in _shapes(_suspect(program))):
        for new in next((others for pattern, others in _NEAREST if pattern.fullmatch(old)), ()):
            change = partial(re.compile(rf"(?<![a-wyzA-Z_.\"]){re.escape(old)}(?!\w)").sub, new)
            yield Variation("element-type", old, f"on {old}", f"on {new}", partial(_retyped, change=change))


def ranks(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    """Vary the rank of all tensors.

    Only where all tensors have one rank and no list describes them, since no verifier checks a torch op's shapes.
    """
    op = _suspect(program)
    found = {len(shape.dims) for shape in _shapes(op)}
    if op and len(found) == 1 and (rank := found.pop()) > 1 and not any("list" in value.type for value in op.operands):
        change = partial(re.compile(r"(?<=vtensor<\[)[\d?]+,|(?<=\btensor<)[\d?]+x").sub, "")
        edit = partial(_retyped, change=change)
        yield Variation("rank", None, f"on tensors of rank {rank}", f"at rank {rank - 1}", edit, simplifies=False)


def sizes(program: MlirProgram) -> Iterator[Variation[MlirProgram]]:
    found = {
        size for op in program.module.root.walk() for shape in _shapes(op) for size in shape.dims if size is not None
    }
    # Zeros and ones inside attributes are seldom sizes.
    return size_changes(found, lambda other, old: _if_changed(other, shapes.resized(other, {old: 2}, old > 1)))


VARIATIONS = (opsets, unknown_shapes, static_shapes, torch_operands, dropped_attributes, element_types, ranks, sizes)
