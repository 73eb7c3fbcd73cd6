"""Find the first node whose result is wrong, by a search over prefixes of the graph.

A prefix returns only the values that later nodes need, so all before its end is fused as in the whole model. Its
large weights are inputs, which makes it as cheap to import and compile as a model without any, and changes no value.
"""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from triage.case import Case
from triage.narrowing import Boundary, narrow
from triage.programs import tensor_files
from triage.programs.data import Data
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.reducers.engine import Pass
from triage.reducers.language import AskAbout
from triage.reducers.onnx import weights
from triage.reducers.onnx.program import OnnxProgram, constants, refill, sweep
from triage.system.files import scratch_folder
from triage.verdicts import Outcome

_LARGE_BYTES = 16 << 10
_MOST_SKIPS = 6
"""Prefixes that do not compile, or fail in another way, before the search gives up."""
_SEEN_BEFORE = 0.03
"""How likely a node is to be the first wrong one if an earlier node has its form, beside one whose form is new."""
_NODES_FOR_A_TEST = 100
"""So many nodes cost as much to compile as the rest of a test."""


class _GivenUp(Exception):
    pass


def _frontier(program: OnnxProgram, last: int) -> list[str]:
    """The values of the nodes up to `last` that the rest needs, and that can be returned and compared."""
    assert program.feeds
    nodes = program.graph.node
    needed = {name for node in nodes[last + 1 :] for name in onnx_graphs.reads(node)}
    needed.update(value.name for value in program.graph.output)
    made = (name for node in nodes[: last + 1] if node.op_type != "Constant" for name in node.output)
    wanted = (name for name in made if name in needed and name not in program.known)
    return [name for name in wanted if name in program.feeds.values and program.dims(name) is not None]


def _returning(program: OnnxProgram, outputs: Sequence[str]) -> OnnxProgram:
    model = program.copy()
    refill(model.graph.output, [program.types[name] for name in outputs])
    sweep(model.graph)
    return program.with_model(model)


def _ends(program: OnnxProgram) -> list[int]:
    """The nodes at which a prefix may end: those with a result that can be compared."""
    assert program.feeds
    used = {name for node in program.graph.node for name in onnx_graphs.reads(node)}
    used.update(value.name for value in program.graph.output)
    comparable = (used & program.feeds.values.keys()) - program.known
    nodes = ((index, node) for index, node in enumerate(program.graph.node) if node.op_type != "Constant")
    return [at for at, node in nodes if any(n in comparable and program.dims(n) is not None for n in node.output)]


def _likelihoods(program: OnnxProgram, ends: Sequence[int]) -> list[float]:
    """A model repeats its layers, and a wrong lowering is nearly always wrong in the first of them."""
    seen, found = set[Hashable](), []
    for node in (program.graph.node[index] for index in ends):
        form = (node.op_type, *map(program.dims, (*node.input, *node.output)))
        found.append(_SEEN_BEFORE if form in seen else 1.0)
        seen.add(form)
    return found


@dataclass
class PrefixSearch:
    program: OnnxProgram
    """With the reference's value for each result."""
    case: Case
    scratch: Path
    ask: AskAbout

    def __post_init__(self) -> None:
        self.ends = _ends(self.program)
        self.stored = constants(self.program.graph)

    @cached_property
    def _cheap(self) -> OnnxProgram:
        places = ((name, onnx_files.on_disk(tensor)) for name, tensor in self.stored.items())
        large = [name for name, place in places if place and place[2] > _LARGE_BYTES]
        return weights.to_inputs(replace(self.program, feeds=None), large) if large else self.program

    def _data(self, name: str) -> Data:
        assert self.program.feeds
        if name not in self.stored:
            value = self.program.feeds.values[name]
            assert isinstance(value, Data)
            return value
        folder = self.scratch / f"weight.{list(self.stored).index(name)}"
        if not folder.exists():
            tensor_files.save(folder, "value", 0, onnx_files.to_array(self.stored[name]))
        return Data.stored(tensor_files.listed(folder, "value")[0])

    def _outcome(self, source: OnnxProgram, last: int) -> Outcome:
        outputs = _frontier(self.program, last)
        with scratch_folder(self.scratch) as folder:

            def written() -> Case:
                model, path = _returning(source, outputs).model, folder / "prefix.onnx"
                onnx_files.save(model, path)
                inputs = (self._data(value.name) for value in onnx_graphs.real_inputs(model.graph))
                case = self.case.with_options(input_shapes=(), function=None, is_a_probe=True)
                return case.on_file(path, tuple(inputs), tuple(map(self._data, outputs)))

            return self.ask(("prefix", last, source is self.program), written).outcome

    def _search(self, source: OnnxProgram) -> int | None:
        """The node at which the shortest wrong prefix ends. Prefix 0 is empty, and prefix N ends at `ends[N - 1]`."""
        outcomes: dict[int, Outcome] = {}

        def probe(prefix: int) -> Outcome:
            if list(outcomes.values()).count(Outcome.DIFFERENT) >= _MOST_SKIPS:
                raise _GivenUp
            outcomes[prefix] = self._outcome(source, self.ends[prefix - 1])
            return outcomes[prefix]

        whole, chances = len(self.ends), [0.0, *_likelihoods(self.program, self.ends)]
        with suppress(_GivenUp):
            found = narrow(Boundary(0, whole), probe, lambda prefix: prefix / _NODES_FOR_A_TEST, weights=chances)
            if found.failing == whole:
                outcomes[whole] = Outcome.SAME if source is self.program else probe(whole)
        wrong = [prefix for prefix, outcome in outcomes.items() if outcome is Outcome.SAME]
        return self.ends[min(wrong) - 1] if wrong else None

    def first_wrong_value(self) -> str | None:
        """The first result of the first wrong node. The weights stay constants only if the failure needs that."""
        for source in [self._cheap, self.program][self._cheap is self.program :] if self.ends else ():
            if (node := self._search(source)) is not None:
                return str(next(filter(None, self.program.graph.node[node].output)))
        return None


def _wrong_node(program: OnnxProgram) -> list[int]:
    return [program.producers[str(program.hints.place)]] if program.hints.place in program.producers else []


def _prefix(program: OnnxProgram, nodes: Sequence[int]) -> OnnxProgram | None:
    return _returning(program, outputs) if (outputs := _frontier(program, nodes[0])) else None


UP_TO_THE_WRONG_OP: Pass[OnnxProgram] = Pass("cut off what follows the wrong op", _wrong_node, _prefix)
