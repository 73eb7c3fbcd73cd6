"""Drop ops, results, arguments, functions and globals. What a dropped op fed becomes an argument."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir.ir import Op, rewrite
from triage.reducers.engine import Pass
from triage.reducers.language import DEPTHS, ancestors
from triage.reducers.mlir.program import MlirProgram

_MOST_SUSPECTS = 8


def _outside_functions(program: MlirProgram) -> list[Op]:
    found, parents = [], [program.module.root]
    for parent in parents:
        children = [op for block in parent.blocks for op in block.ops if not op.is_terminator and not op.results]
        found += children
        parents += [op for op in children if not op.is_function]
    return found


def _without(program: MlirProgram, ids: Collection[int], expose: bool) -> MlirProgram:
    before = mlir_cuts.referenced_symbols([program.module.root])
    module = program.module.rewritten(lambda op: [] if op.id in ids else [op])
    # A private function that lost its last caller would be removed before it could fail.
    orphans = before - mlir_cuts.referenced_symbols([module.root]) if expose else set()
    exposed = module.rewritten(
        lambda op: [op.with_("sym_visibility", None) if op.is_function and op.symbol in orphans else op]
    )
    return program.with_module(exposed)


def _unreferenced(program: MlirProgram) -> list[int]:
    used = mlir_cuts.referenced_symbols([program.module.root])
    return [op.id for op in _outside_functions(program) if op.symbol not in used]


def without_unused(program: MlirProgram) -> MlirProgram:
    """Drop the private symbols that nothing refers to, and the empty functions."""
    while True:
        unreferenced = set(_unreferenced(program))
        ids = {
            op.id
            for op in _outside_functions(program)
            if op.id in unreferenced
            and (op.get("sym_visibility") == '"private"' or (op.is_function and len(list(op.walk())) == 2))
        }
        if not ids:
            return program
        program = _without(program, ids, expose=False)


def _callees(program: MlirProgram) -> list[int]:
    entries = {function.id for function in program.entry_points}
    return [op.id for op in program.module.top if op.is_function and op.id not in entries]


def _only_symbols(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    """One called function as the only entry point."""
    module = program.module.rewritten(
        lambda op: [op.with_("sym_visibility", None if op.id == sites[0] else '"private"') if op.is_function else op]
    )
    others = {function.id for function in program.entry_points}
    return without_unused(_without(program.with_module(module), others, expose=False))


DROP_SYMBOLS: Pass[MlirProgram] = Pass(
    "drop functions and globals", _unreferenced, lambda p, sites: _without(p, set(sites), True)
)
ENTER_CALLEES = Pass("keep one called function", _callees, _only_symbols, together=False)


def cut_ops(program: MlirProgram, ids: Collection[int]) -> MlirProgram:
    def edit(function: Op) -> Op:
        if not any(op.id in ids for op in function.walk()):
            return function
        return mlir_cuts.cut(function, ids, mlir_cuts.known_values(function) if program.hints.keep_known else ())

    return program.edited(edit, entry_points_only=True)


def _outer_ops(program: MlirProgram) -> list[int]:
    return [op.id for f in program.entry_points for block in f.blocks for op in block.ops if op.is_computation]


def _inner_ops(program: MlirProgram) -> list[int]:
    outer = set(_outer_ops(program))
    return [op.id for f in program.entry_points for op in f.walk() if op.is_computation and op.id not in outer]


def _guesses(program: MlirProgram) -> list[tuple[int, int]]:
    hints, outer = program.hints, [op for f in program.entry_points for op in f.blocks[0].ops]
    for op in outer:
        if any(inner.id == hints.place for inner in op.walk()):
            return [(op.id, depth) for depth in DEPTHS]
    suspects = [op.id for op in outer if any(inner.label == hints.op for inner in op.walk())]
    return [(suspect, depth) for depth in DEPTHS[:2] for suspect in suspects[:_MOST_SUSPECTS]]


def with_ancestors(program: MlirProgram, start: Collection[Hashable], depth: int) -> set[Hashable]:
    outer: dict[Hashable, Op] = {op.id: op for f in program.entry_points for op in f.blocks[0].ops}
    producers = {value.id: op.id for op in outer.values() for value in op.results}

    def parents(op: Hashable) -> list[int]:
        return [producers[value.id] for value in outer[op].reads() if value.id in producers]

    return ancestors([op for op in start if op in outer], parents, depth)


def _only(program: MlirProgram, kept: Collection[Hashable]) -> MlirProgram | None:
    return without_unused(cut_ops(program, {op for op in _outer_ops(program) if op not in kept})) if kept else None


def _around(program: MlirProgram, sites: Sequence[tuple[int, int]]) -> MlirProgram | None:
    return _only(program, with_ancestors(program, [sites[0][0]], sites[0][1]))


def _the_dispatch(program: MlirProgram, depths: Sequence[int]) -> MlirProgram | None:
    return _only(program, with_ancestors(program, program.hints.dispatch, depths[0]))


def at_lines(program: MlirProgram, lines: Collection[int]) -> MlirProgram:
    """The program with the ops at these lines as its failing dispatch."""
    # An op without operands, such as a tensor.empty, has been merged with its like from anywhere in the program.
    outer = (
        op for function in program.entry_points for op in function.blocks[0].ops if op.is_computation and op.operands
    )
    ids = frozenset(op.id for op in outer if any(inner.line in lines for inner in op.walk()))
    return replace(program, hints=replace(program.hints, dispatch=ids))


def _results(program: MlirProgram) -> list[tuple[int, int]]:
    return [(f.id, index) for f in program.entry_points for index in range(len(mlir_cuts.returned(f)))]


def _drop_results(program: MlirProgram, sites: Sequence[tuple[int, int]]) -> MlirProgram:
    def edit(function: Op) -> Op:
        kept = [value for i, value in enumerate(mlir_cuts.returned(function)) if (function.id, i) not in sites]
        return mlir_cuts.with_signature(function, function.blocks[0].args, kept)

    return program.edited(edit, entry_points_only=True)


def _unused(program: MlirProgram) -> list[int]:
    """List the arguments and ops, in any function, that nothing reads."""
    used = mlir_cuts.used_ids(program.module.root)
    args = [arg.id for f in program.entry_points for arg in f.blocks[0].args if arg.id not in used]
    ops = (op for f in program.functions for op in f.walk() if op is not f and not op.is_terminator)
    return args + [op.id for op in ops if not any(value.id in used for value in op.results)]


def _drop_unused(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    gone = set(sites)

    def edit(function: Op) -> Op:
        function = rewrite(function, lambda op: [] if op.id in gone else [op])
        args = function.blocks[0].args
        kept = [arg for arg in args if arg.id not in gone]
        return function if len(kept) == len(args) else mlir_cuts.with_signature(function, kept)

    return program.edited(edit)


def _last_users(program: MlirProgram) -> list[int]:
    """List the last ops of a function whose signature is fixed, as in a dispatch."""
    entries, unused = {function.id for function in program.entry_points}, set(_unused(program))
    ops = (op for function in program.functions if function.id not in entries for op in function.walk())
    return [op.id for op in ops if op.id in unused and op.operands]


def _drop_alone(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    """What fed the ops stays, though nothing reads it now. An allocation can fail by itself."""
    return program.with_module(program.module.rewritten(lambda op: [] if op.id in sites else [op]))


AROUND_THE_FAILING_OP = Pass("cut around the failing op", _guesses, _around, together=False)
THE_DISPATCH: Pass[MlirProgram] = Pass(
    "cut out the ops of the failing dispatch",
    lambda program: DEPTHS if program.hints.dispatch else (),
    _the_dispatch,
    together=False,
)
DROP_OPS: Pass[MlirProgram] = Pass("drop ops", _outer_ops, lambda program, sites: cut_ops(program, set(sites)))
DROP_INNER_OPS: Pass[MlirProgram] = Pass(
    "drop ops in regions", _inner_ops, lambda program, sites: cut_ops(program, set(sites))
)
DROP_RESULTS = Pass("drop results", _results, _drop_results)
DROP_UNUSED = Pass("drop unused ops and arguments", _unused, _drop_unused)
DROP_LAST_USERS = Pass("drop the last users of a value", _last_users, _drop_alone)
