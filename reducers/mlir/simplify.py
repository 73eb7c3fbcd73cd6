"""Put something simpler in the place of an op: one of its operands, a constant, its body, or one of its branches."""

import re
from collections.abc import Sequence
from dataclasses import replace

from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir.ir import Block, Op, Region, Shaped, Value, rewrite, substitute
from triage.reducers.engine import Pass
from triage.reducers.mlir.program import MlirProgram


def _sites(program: MlirProgram) -> list[tuple[int, Value]]:
    used = mlir_cuts.used_ids(program.module.root)
    sources = {value.id: op for op in program.module.root.walk() for value in op.results}

    def depth(value: Value) -> int:
        """Measure the longest path of ops that leads to a value.

        The longest path is the likeliest to hold another op that matters. An empty tensor holds none.
        """
        source = sources.get(value.id)
        if source is None:
            return 0
        return source.id if source.operands else -1

    found = []
    for op in program.module.root.walk():
        for result in (value for value in op.results if value.id in used):
            if alike := [value for value in op.operands if value.type == result.type]:
                found.append((result.id, max(alike, key=depth)))
    return found


def _bypass(program: MlirProgram, sites: Sequence[tuple[int, Value]]) -> MlirProgram:
    return program.edited(lambda function: substitute(function, dict(sites)))


def _one(type_: str) -> str | None:
    shape = Shaped.of(type_)
    element = shape.element if shape else type_
    if shape and (shape.elements is None or shape.head not in ("tensor<", "vector<")):
        return None
    if re.fullmatch(r"b?f\d+\w*", element):
        number = "1.0"
    elif re.fullmatch(r"i\d+|index", element):
        number = "1"
    else:
        number = None
    return number and (f"dense<{number}> : {type_}" if shape else f"{number} : {type_}")


def _replaceable(program: MlirProgram) -> list[int]:
    """Where the signature is fixed, as in a dispatch, a constant does the job of a new argument."""
    entries = {function.id for function in program.entry_points}
    ops = (op for function in program.functions if function.id not in entries for op in function.walk())
    return [op.id for op in ops if op.is_computation and len(op.results) == 1 and _one(op.results[0].type)]


def _to_constants(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    chosen = set(sites)

    def change(op: Op) -> list[Op]:
        if op.id not in chosen:
            return [op]
        value = (("value", _one(op.results[0].type) or ""),)
        return [replace(op, name="arith.constant", operands=(), regions=(), attributes=(), properties=value)]

    return program.edited(lambda function: rewrite(function, change))


BYPASS = Pass("bypass ops", _sites, _bypass)
OPS_TO_CONSTANTS = Pass("ops to constants", _replaceable, _to_constants)


def _bodies(program: MlirProgram) -> list[tuple[int, int]]:
    ops = (op for function in program.functions for op in function.walk() if not op.is_function)
    return [(op.id, k) for op in ops for k, region in enumerate(op.regions) if len(region) == 1 and region[0].ops]


def _inline(program: MlirProgram, sites: Sequence[tuple[int, int]]) -> MlirProgram | None:
    """One turn of a loop, or one branch. Block arguments take the op's last operands of their types."""
    target = next(op for op in program.module.root.walk() if op.id == sites[0][0])
    body = target.regions[sites[0][1]][0]
    values: dict[int, Value] = {}
    for sources, wanted in ((target.operands, body.args), (body.ops[-1].operands, target.results)):
        spare = list(sources)
        for value in reversed(wanted):
            if alike := [source for source in spare if source.type == value.type]:
                values[value.id] = alike[-1]
                spare.remove(alike[-1])

    def edit(function: Op) -> Op:
        if all(op.id != target.id for op in function.walk()):
            return function
        function = substitute(rewrite(function, lambda op: body.ops[:-1] if op.id == target.id else [op]), values)
        loose = [value for value in (*body.args, *target.results) if value.id not in values]
        if not loose or len(function.blocks) > 1:
            return function
        # What found no partner crosses the function's boundary instead.
        results = [value for value in mlir_cuts.returned(function) if value not in loose]
        inner = [
            *body.ops[-1].operands,
            *(v for op in body.ops[-1].walk() for v in op.operands if mlir_cuts.is_tensor(v)),
        ]
        made = {value.id for op in body.ops[:-1] for value in op.results}
        results += [value for value in dict.fromkeys(inner) if value.id in made and value not in results]
        function = mlir_cuts.with_signature(function, function.blocks[0].args, results)
        used = mlir_cuts.used_ids(function)
        return mlir_cuts.with_signature(function, [*function.blocks[0].args, *(v for v in loose if v.id in used)])

    return program.edited(edit)


def _branches(program: MlirProgram) -> list[tuple[int, int]]:
    return [(op.id, way) for op in program.module.root.walk() if op.name == "cf.cond_br" for way in (0, 1)]


def _reachable(region: Region) -> Region:
    blocks = {block.label: block for block in region}
    labels = [region[0].label] if region else []
    for label in labels:
        labels += [to for op in blocks[label].ops[-1:] for to in dict.fromkeys(op.successors) if to not in labels]
    return tuple(block for block in region if block.label in labels)


def _take_branch(program: MlirProgram, sites: Sequence[tuple[int, int]]) -> MlirProgram:
    branch, way = sites[0]
    labelled = {(op.id, block.label): block for op in program.module.root.walk() for block in op.blocks}

    def change(parent: Op) -> list[Op]:
        def block(old: Block) -> Block:
            if not old.ops or (last := old.ops[-1]).id != branch:
                return old
            split = 1 + len(labelled[parent.id, last.successors[0]].args)
            operands = last.operands[split:] if way else last.operands[1:split]
            return replace(old, ops=(*old.ops[:-1], Op(last.id, "cf.br", (), operands, (last.successors[way],))))

        return [replace(parent, regions=tuple(_reachable(tuple(map(block, region))) for region in parent.regions))]

    return program.edited(lambda function: _merged(change(rewrite(function, change))[0]))


def _merged(function: Op) -> Op:
    """Join a function's first block with the next while that is the only way into it."""
    while len(blocks := function.regions[0]) > 1 and (jump := blocks[0].ops[-1]).name == "cf.br":
        if sum(op.successors.count(jump.successors[0]) for block in blocks for op in block.ops[-1:]) > 1:
            break
        target = next(block for block in blocks if block.label == jump.successors[0])
        first = replace(blocks[0], ops=(*blocks[0].ops[:-1], *target.ops))
        function = replace(function, regions=((first, *(block for block in blocks[1:] if block is not target)),))
        function = substitute(function, {arg.id: value for arg, value in zip(target.args, jump.operands, strict=True)})
    return function


def _straighten(program: MlirProgram, sites: Sequence[object]) -> MlirProgram:
    return program.edited(_merged)


INLINE_REGIONS = Pass("inline a region", _bodies, _inline, together=False)
TAKE_BRANCHES = Pass("take one branch", _branches, _take_branch, together=False)
JOIN_BLOCKS: Pass[MlirProgram] = Pass(
    "join blocks", lambda p: [f.id for f in p.functions if len(f.blocks) > 1][:1], _straighten
)
