"""Take ops out of a function and leave it well formed."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from triage.programs import SMALL_FLOATS, SMALL_INTEGERS
from triage.programs.mlir.files import type_list
from triage.programs.mlir.ir import Module, Op, Shaped, Value, rewrite
from triage.programs.mlir.parser import split_list

_SCALAR = re.compile(r"index|[su]?i\d+|b?f\d+\w*")
_SYMBOL = re.compile(r'@("[^"]*"|[\w$.-]+)')
_READS_SHAPE = ("onnx.Shape", "onnx.Size", "torch.aten.size.int", "torch.aten.size", "tensor.dim")


def is_tensor(value: Value) -> bool:
    return value.type.startswith(("tensor<", "!torch.vtensor"))


def is_small(shape: Shaped) -> bool:
    return (shape.elements or 0) <= (SMALL_FLOATS if "f" in shape.element else SMALL_INTEGERS)


def can_be_argument(value: Value) -> bool:
    return is_tensor(value) or value.type.startswith("memref<") or bool(_SCALAR.fullmatch(value.type))


def referenced_symbols(ops: Iterable[Op]) -> set[str]:
    texts = (value for op in ops for inner in op.walk() for _, value in inner.properties + inner.attributes)
    return {name.strip('"') for text in texts if "@" in text for name in _SYMBOL.findall(text)}


def entry_points(module: Module) -> list[Op]:
    """The functions that nothing calls, whose signatures are therefore free to change."""
    ops = module.top
    while len(ops) == 1 and ops[0].name == "builtin.module" and ops[0].blocks:
        ops = ops[0].blocks[0].ops
    called = referenced_symbols(ops)
    return [op for op in ops if op.is_function and op.symbol not in called]


def known_values(function: Op) -> set[int]:
    """The small values that the compiler can work out: constants, static shapes, and what follows from them."""
    known: set[int] = set()
    for op in function.walk():
        shapes = [Shaped.of(value.type) for value in op.operands[:1] if op.label in _READS_SHAPE]
        from_shape = any(shape and shape.elements is not None for shape in shapes)
        if op.is_constant or from_shape or (op.operands and not op.regions and all(v.id in known for v in op.operands)):
            for result in op.results:
                shape = Shaped.of(result.type)
                if shape is None or is_small(shape):
                    known.add(result.id)
    return known


def returned(function: Op) -> tuple[Value, ...]:
    last = function.blocks[-1].ops
    return last[-1].operands if last else ()


def with_signature(function: Op, args: Sequence[Value], results: Sequence[Value] | None = None) -> Op:
    """A function with other arguments and, if it has one block, other results."""
    blocks = list(function.regions[0])
    old_args = blocks[0].args
    blocks[0] = replace(blocks[0], args=tuple(args))
    if results is not None and len(blocks) == 1:
        if tuple(results) != returned(function):
            function = function.with_("res_attrs", None).with_("tied_operands", None)
        *body, last = blocks[0].ops
        blocks[0] = replace(blocks[0], ops=(*body, replace(last, operands=tuple(results))))
    if (listed := function.get("arg_attrs")) is not None:
        attributes = dict(zip((arg.id for arg in old_args), split_list(listed), strict=False))
        function = function.with_(
            "arg_attrs", f"[{', '.join(attributes.get(a.id, '{}') for a in args)}]" if args else None
        )
    function = replace(function, regions=(tuple(blocks),))
    exits = [b.ops[-1].operands for b in blocks if b.ops and b.ops[-1].name.endswith("return")]
    return function.with_("function_type", f"{type_list(tuple(args))} -> {type_list(exits[0] if exits else ())}")


def swept(function: Op, were_used: Collection[int], arguments: bool = True) -> Op:
    """Drop the ops and arguments that an edit left unused. What never had a user stays."""
    dead, used = set[int](), set[int]()

    def visit(op: Op) -> None:
        for block in reversed(op.blocks):
            for inner in reversed(block.ops):
                ids = [value.id for value in inner.results]
                if any(i in were_used for i in ids) and not used.intersection(ids):
                    dead.add(inner.id)
                else:
                    used.update(value.id for value in inner.operands)
                    visit(inner)

    # Blocks need not be in the order of their dominance, so with branches every use counts from the start.
    if len(function.blocks) > 1:
        used.update(value.id for value in function.reads())
    visit(function)
    function = rewrite(function, lambda op: [] if op.id in dead else [op])
    args = function.blocks[0].args
    kept = [arg for arg in args if arg.id in used or arg.id not in were_used]
    return function if len(kept) == len(args) or not arguments else with_signature(function, kept)


def used_ids(function: Op) -> set[int]:
    return {value.id for value in function.reads()}


def cut(function: Op, removed: Collection[int], pinned: Collection[int] = ()) -> Op:
    """Remove ops. A result that is still used becomes an argument, and a value that lost its users a result.

    An op stays if a result that is still used is `pinned`, or of a type that no argument can have.
    """
    producers = {value.id: op for op in function.walk() for value in op.results}
    single = len(function.blocks) == 1
    gone = set(removed)
    exit_ = function.blocks[0].ops[-1] if single else None

    def remaining(op: Op) -> list[Op]:
        inner = (child for block in op.blocks for child in block.ops if child.id not in gone and child is not exit_)
        return [each for child in inner for each in (child, *remaining(child))]

    queue, incoming = remaining(function), dict[int, Value]()
    for op in queue:
        for value in op.operands:
            if (producer := producers.get(value.id)) is None or producer.id not in gone:
                continue
            if can_be_argument(value) and value.id not in pinned:
                incoming[value.id] = value
            else:
                gone.discard(producer.id)
                queue += [producer, *remaining(producer)]

    were_used = used_ids(function)
    args = [*function.blocks[0].args, *(value for value in incoming.values() if producers[value.id].id in gone)]
    results = None
    if single:
        still_used = {value.id for op in queue for value in op.operands}
        results = [v for v in returned(function) if v.id not in producers or producers[v.id].id not in gone]
        for op in function.blocks[0].ops:
            ids = [value.id for value in op.results]
            orphaned = not still_used.intersection(ids) and not set(op.results).intersection(results)
            if orphaned and op.id not in gone and not op.is_constant:
                results += [v for v in op.results if v.id in were_used and is_tensor(v)]
    function = rewrite(function, lambda op: [] if op.id in gone else [op])
    return swept(with_signature(function, args, results), were_used)


def with_function(module: Module, function: Op) -> Module:
    return module.rewritten(lambda op: [function if op.id == function.id else op])
