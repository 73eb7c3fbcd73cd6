"""Changes to a whole export, for what the FX importer cannot take."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree


def _both_branches(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
    pairs = zip(*(pytree.tree_flatten(branch(*operands)) for branch in (true_fn, false_fn)), strict=True)
    (ones, others), (structure, _) = pairs
    chosen = [torch.where(torch.as_tensor(pred).reshape(()), *pair) for pair in zip(ones, others, strict=True)]
    return pytree.tree_unflatten(chosen, structure)


@contextlib.contextmanager
def while_tracing(changes: Sequence[str]) -> Iterator[None]:
    with mock.patch("torch.cond", _both_branches) if "both-branches" in changes else contextlib.nullcontext():
        yield


def _persistent_buffers(program: Any) -> None:
    """The importer looks for every buffer in the state dict."""
    for spec in program.graph_signature.input_specs:
        if spec.kind.name == "BUFFER" and spec.persistent is False:
            spec.persistent = True
            program.state_dict[spec.target] = program.constants.pop(spec.target)


def _copied_constants(program: Any) -> None:
    """The importer cannot put a stored tensor in a list, but it can put a copy of one there."""
    graph, given = program.graph, program.graph_signature.user_inputs
    for node in [node for node in graph.nodes if node.op == "call_function"]:
        listed = [each for arg in node.args if isinstance(arg, list | tuple) for each in arg]
        for stored in node.all_input_nodes:
            if stored in listed and stored.op == "placeholder" and stored.name not in given:
                with graph.inserting_before(node):
                    copy = graph.call_function(torch.ops.aten.clone.default, (stored,))
                copy.meta = dict(stored.meta)
                node.replace_input_with(stored, copy)
    program.graph_module.recompile()


GRAPH_CHANGES: dict[str, Callable[[Any], None]] = {
    "persistent-buffers": _persistent_buffers,
    "copied-constants": _copied_constants,
}
