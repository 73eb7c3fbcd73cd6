"""PyTorch's own outputs, as the exported module should give them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from .exporting.containers import names_in, tensors_in
from .exporting.loaded import Flat, Loaded
from .exporting.state import on_a_copy_of_the_state


def _one_branch(pred: Any, true_fn: Any, false_fn: Any, operands: Sequence[Any] = ()) -> Any:
    """Stand in for torch.cond, which goes through Dynamo and so cannot run while each op is watched."""
    return (true_fn if pred else false_fn)(*operands)


def _result(loaded: Loaded, inputs: list[Any]) -> Any:
    if isinstance(loaded.model, Flat):
        return loaded.model.result(*inputs)
    # The user's own export gives numbers as results too.
    return pytree.tree_map(
        lambda each: torch.tensor(each) if type(each) in (bool, int, float) else each, loaded.call(inputs)
    )


def written_by(program: Any) -> list[str | int]:
    """The buffers and the inputs that a program writes to. The FX importer gives them as its first results."""
    signature = program.graph_signature
    specs = (spec for spec in signature.output_specs if spec.kind.name.endswith("MUTATION"))
    given = list(signature.user_inputs)
    return [given.index(spec.target) if spec.kind.name == "USER_INPUT_MUTATION" else spec.target for spec in specs]


@dataclass(frozen=True)
class EagerModel:
    loaded: Loaded
    written: Sequence[str | int] = ()

    def call(self, inputs: Sequence[Any], mode: Any = None) -> list[Any]:
        """Call the model, which keeps the state that this leaves."""
        copies = [tensor.detach().clone() for tensor in inputs]
        with torch.no_grad():
            with mock.patch("torch.cond", _one_branch, create=True), mode or contextlib.nullcontext():
                outputs = tensors_in(_result(self.loaded, copies))
            model = self.loaded.model
            written = (copies[each] if isinstance(each, int) else attrgetter(each)(model) for each in self.written)
            return [tensor.clone() for tensor in (*written, *outputs)]

    def outputs(self, inputs: Sequence[Any], mode: Any = None) -> list[Any]:
        """Call the model, and leave its state as it was."""
        with on_a_copy_of_the_state(self.loaded.model):
            return self.call(inputs, mode)


class FirstCall(NamedTuple):
    names: list[str]
    """The names of the outputs."""
    state: list[str]
    """What it changed in the model."""
    random: list[int]
    """The outputs that differ from one time to the next."""


def first_call(loaded: Loaded) -> FirstCall:
    seed = torch.get_rng_state()
    with torch.no_grad(), on_a_copy_of_the_state(loaded.model) as snapshot:
        result = _result(loaded, [tensor.detach().clone() for tensor in loaded.inputs])
        names, outputs = names_in(result, "output"), [tensor.clone() for tensor in tensors_in(result)]
        state = [slot.name for slot in snapshot.changes()]
    random: set[int] = set()
    for _ in range(0 if torch.equal(seed, torch.get_rng_state()) else 4):
        again = enumerate(zip(outputs, EagerModel(loaded).outputs(loaded.inputs), strict=False))
        random |= {index for index, (one, other) in again if not torch.equal(one, other)}
    return FirstCall(names, state, sorted(random))


def has_attention(model: Any) -> bool:
    """Tell whether transformers computes the model's attention in another way than the eager one."""
    configs = (getattr(each, "config", None) for each in model.modules())
    return any(getattr(each, "_attn_implementation", None) not in ("eager", None) for each in configs)


def has_experts(model: Any) -> bool:
    """Tell whether the model has a mixture of experts that transformers could compute in another way."""
    return any(type(each).__name__.endswith("Experts") and hasattr(each, "config") for each in model.modules())
