"""Drop functions, globals and whatever else stands outside a function."""

from collections.abc import Collection, Sequence

from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir.ir import Op
from triage.reducers.engine import Pass
from triage.reducers.mlir.program import MlirProgram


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
    """Without private symbols that nothing refers to, and without empty functions."""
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


def _only(program: MlirProgram, sites: Sequence[int]) -> MlirProgram:
    """One called function as the only entry point."""
    module = program.module.rewritten(
        lambda op: [op.with_("sym_visibility", None if op.id == sites[0] else '"private"') if op.is_function else op]
    )
    others = {function.id for function in program.entry_points}
    return without_unused(_without(program.with_module(module), others, expose=False))


DROP_SYMBOLS: Pass[MlirProgram] = Pass(
    "drop functions and globals", _unreferenced, lambda p, sites: _without(p, set(sites), True)
)
ENTER_CALLEES = Pass("keep one called function", _callees, _only, together=False)
