"""Drop nodes: what one fed becomes an input, and what fed only it an output.

Or bypass one, so that its users read one of its inputs. That helps when both ends of a chain matter.
"""

from collections.abc import Collection, Hashable, Sequence

from triage.programs.onnx.graphs import op_name, reads
from triage.reducers.engine import Pass
from triage.reducers.language import DEPTHS, ancestors
from triage.reducers.onnx.program import OnnxProgram, refill, rename, sweep

_MOST_SUSPECTS, _FEW_NODES = 8, 8
_DISPATCH_DEPTHS, _WITH_USERS_FROM = (0, 1, 2, 4, 8, 16, 32), 4


def keep(program: OnnxProgram, wanted: Collection[Hashable]) -> OnnxProgram:
    nodes, producers = program.graph.node, program.producers
    pinned = program.known if program.hints.keep_known else set()
    kept, incoming = {index for index in range(len(nodes)) if index in wanted}, []
    for index in (queue := sorted(kept)):
        for name in reads(nodes[index]):
            if (source := producers.get(name)) is None or source in kept:
                continue
            if nodes[source].op_type != "Constant" and name not in pinned and program.can_cross_boundary(name):
                incoming.append(name)
            else:
                kept.add(source)
                queue.append(source)

    used = {name for index in kept for name in reads(nodes[index])}
    were_used = {name for node in nodes for name in reads(node)}
    outputs = [value for value in program.graph.output if producers.get(value.name) in kept]
    taken = used | {value.name for value in outputs}
    for node in (nodes[index] for index in sorted(kept)):
        if not taken.intersection(node.output):
            orphans = [name for name in node.output if name in were_used] or list(node.output[:1])
            outputs += [program.types[name] for name in orphans if program.can_cross_boundary(name)]

    model = program.copy()
    graph = model.graph
    refill(graph.node, [nodes[index] for index in sorted(kept)])
    graph.input.extend(program.types[name] for name in dict.fromkeys(incoming) if producers[name] not in kept)
    refill(graph.output, outputs)
    # Inference may not find these types again once a shape is an input. Nor may it find that of a result which
    # cannot be an output, for lack of a shape.
    inner = [name for name in producers if name in used or not program.can_cross_boundary(name)]
    refill(graph.value_info, [program.types[name] for name in inner if name in program.types])
    sweep(graph, only=())
    return program.with_model(model)


def _working_nodes(program: OnnxProgram) -> list[int]:
    return [index for index, node in enumerate(program.graph.node) if node.op_type != "Constant"]


def _drop(program: OnnxProgram, sites: Sequence[int]) -> OnnxProgram | None:
    rest = set(_working_nodes(program)) - set(sites)
    return keep(program, rest) if rest else None


def _guesses(program: OnnxProgram) -> list[tuple[int, int]]:
    hints = program.hints
    if hints.place in program.producers:
        return [(program.producers[str(hints.place)], depth) for depth in DEPTHS]
    suspects = [index for index, node in enumerate(program.graph.node) if op_name(node) == hints.op]
    return [(index, depth) for depth in DEPTHS[:2] for index in suspects[:_MOST_SUSPECTS]]


def _ancestors(program: OnnxProgram, start: Collection[int], depth: int) -> set[Hashable]:
    def parents(index: Hashable) -> list[int]:
        assert isinstance(index, int)
        return [program.producers[name] for name in reads(program.graph.node[index]) if name in program.producers]

    return ancestors(start, parents, depth)


def around(program: OnnxProgram, sites: Sequence[tuple[int, int]]) -> OnnxProgram:
    index, depth = sites[0]
    return keep(program, _ancestors(program, [index], depth))


def _of_the_dispatch(program: OnnxProgram) -> set[int]:
    return {index for name, index in program.producers.items() if name in program.hints.dispatch}


def _the_dispatch(program: OnnxProgram, depths: Sequence[int]) -> OnnxProgram:
    """Keep the ops of the failing dispatch, and what feeds them within some steps.

    Further out, their other users come too: those decide what is fused, and what is known of dynamic sizes.
    """
    kept, nodes = _ancestors(program, _of_the_dispatch(program), depths[0]), program.graph.node
    if depths[0] >= _WITH_USERS_FROM:
        made = {
            name for name, index in program.producers.items() if index in kept and nodes[index].op_type != "Constant"
        }
        kept |= {index for index, node in enumerate(nodes) if made.intersection(reads(node))}
    return keep(program, kept)


def _with_users(program: OnnxProgram, sites: Sequence[tuple[int, int]]) -> OnnxProgram:
    """Keep an op and its users, for a failure that needs it to be fused with what follows."""
    nodes = program.graph.node
    users: dict[str, list[int]] = {}
    for at, node in enumerate(nodes):
        for name in reads(node):
            users.setdefault(name, []).append(at)

    def children(index: Hashable) -> list[int]:
        assert isinstance(index, int)
        return [user for name in nodes[index].output for user in users.get(name, ())]

    index, depth = sites[0]
    return keep(program, ancestors([index], children, depth))


def _first_steps(program: OnnxProgram) -> list[tuple[int, int]]:
    if len(_working_nodes(program)) <= _FEW_NODES:
        return []  # dropping nodes finds these cuts as soon
    return [(index, depth) for depth in DEPTHS[1:4] for index, up in _guesses(program) if up == 0][:_MOST_SUSPECTS]


def _drop_outputs(program: OnnxProgram, sites: Sequence[int]) -> OnnxProgram | None:
    if len(sites) == len(program.graph.output):
        return None
    model = program.copy()
    refill(model.graph.output, [value for index, value in enumerate(program.graph.output) if index not in sites])
    sweep(model.graph)
    return program.with_model(model)


AROUND_THE_FAILING_OP = Pass("cut around the failing op", _guesses, around, together=False)
WITH_ITS_USERS = Pass("cut out the failing op and its users", _first_steps, _with_users, together=False)
THE_DISPATCH: Pass[OnnxProgram] = Pass(
    "cut out the ops of the failing dispatch",
    lambda program: _DISPATCH_DEPTHS if _of_the_dispatch(program) else (),
    _the_dispatch,
    together=False,
)
DROP_NODES = Pass("drop nodes", _working_nodes, _drop)
DROP_OUTPUTS: Pass[OnnxProgram] = Pass("drop outputs", lambda program: range(len(program.graph.output)), _drop_outputs)


def _type(program: OnnxProgram, name: str) -> object:
    return (
        (program.dims(name), program.types[name].type.tensor_type.elem_type) if program.dims(name) is not None else name
    )


def _sites(program: OnnxProgram) -> list[tuple[str, str]]:
    used = {name for node in program.graph.node for name in reads(node)}
    found = []
    for node in program.graph.node:
        for output in used.intersection(node.output[:1]):
            alike = [name for name in node.input if name and _type(program, name) == _type(program, output)]
            # The longest path is the likeliest to hold the other end.
            found += [(output, name) for name in sorted(alike, key=lambda n: -program.producers.get(n, -1))[:1]]
    return found


def _bypass(program: OnnxProgram, sites: Sequence[tuple[str, str]]) -> OnnxProgram:
    names: dict[str, str] = {}
    for output, source in sites:
        names[output] = names.get(source, source)
    model = program.copy()
    rename(model.graph, names, definitions=False)
    sweep(model.graph)
    return program.with_model(model)


BYPASS = Pass("bypass nodes", _sites, _bypass)
