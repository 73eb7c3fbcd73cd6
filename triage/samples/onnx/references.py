"""ONNX's two implementations: onnxruntime, and onnx.reference for what that lacks or gets wrong."""

import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import NodeProto
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from triage.programs import tensor_files
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import SUMMING
from triage.programs.tensor_files import Array, is_float
from triage.samples import review
from triage.samples.onnx import noise as onnx_noise
from triage.samples.onnx import randomness
from triage.samples.onnx.session import session_for
from triage.samples.onnx.signature import OTHER_RANK, may_have_ranks, misfits, signature_of
from triage.samples.onnx.undefined import why_undefined
from triage.samples.search import Refused
from triage.samples.signature import Role, Signature

Watch = Callable[[Sequence[NodeProto], Mapping[str, Any], Sequence[str]], None]
"""Is shown the nodes, the values and the names of the outputs of each graph that has run."""

Evaluator = Callable[[dict[str, Any]], list[Any]]

_SECONDS_FOR_A_SECOND = 20
"""onnx.reference loops in Python, and would take hours on a large model. A repro is always small enough for it."""
_RUNS, _RUNS_WITH_STEPS = 6, 32
_USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}


def _is_narrow(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value.dtype) and value.itemsize < 4


def _in_float32(run: Callable[..., Any]) -> Callable[..., Any]:
    """Have an op sum in float32. NumPy adds bfloat16 up in bfloat16, where 256 + 1 is 256."""

    def wide(*operands: Any, **more: Any) -> Any:
        if not _is_narrow(operands[0]):
            return run(*operands, **more)
        first, *others = run(*(each.astype(np.float32) if _is_narrow(each) else each for each in operands), **more)
        return (np.asarray(first).astype(operands[0].dtype), *others)

    return wide


def _only_if_modelled(node: NodeProto, run: Callable[..., Any]) -> Callable[..., Any]:
    """Have a recurrent op refuse what onnx.reference takes and then ignores. IREE ignores some of the same."""
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    ignored = [name for name in ("clip", "input_forget") if given.get(name)]
    usual = _USUAL_ACTIVATIONS[node.op_type]
    if [name.decode().lower() for name in given.get("activations", ())] not in ([], usual, usual * 2):
        ignored.append("activations")

    def checked(*operands: Any, **more: Any) -> Any:
        lengths = operands[4] if len(operands) > 4 else None
        is_padded = lengths is not None and (lengths != operands[0].shape[given.get("layout", 0)]).any()
        if names := ignored + ["sequence_lens"] * bool(is_padded):
            raise NotImplementedError(f"its {node.op_type} ignores {names[0]}")
        return run(*operands, **more)

    return checked


class WideEvaluator(ReferenceEvaluator):
    """onnx.reference makes the evaluators of bodies and functions from the same class."""

    watch: ClassVar[Watch | None] = None

    def __init__(self, *args: Any, **more: Any) -> None:
        super().__init__(*args, **more)
        for node in self.rt_nodes_:
            if node.op_type in SUMMING:
                node.run = _in_float32(node.run)
            if node.op_type in _USUAL_ACTIVATIONS:
                node.run = _only_if_modelled(node.onnx_node, node.run)

    def run(self, output_names: Any, feed_inputs: Any, *args: Any, **more: Any) -> Any:
        if (watch := type(self).watch) is None or more.get("intermediate"):
            return super().run(output_names, feed_inputs, *args, **more)
        more["intermediate"] = True
        values: Any = super().run(None, feed_inputs, *args, **more)
        watch(self.nodes_, values, self.output_names)
        return [values[name] for name in output_names or self.output_names]


def watching(watch: Watch) -> type[WideEvaluator]:
    """An evaluator class that shows each graph to `watch`."""
    return type("WatchingEvaluator", (WideEvaluator,), {"watch": staticmethod(watch)})


class InvalidInputs(Refused):
    """The reference takes the model, but not these tensors."""


def _onnxruntime(model: onnx.ModelProto, folder: Path) -> Evaluator:
    # It hands back the types that NumPy lacks as plain integers, and does not take them.
    for value in (*model.graph.output, *onnx_graphs.real_inputs(model.graph)):
        element = value.type.tensor_type.elem_type
        if element and onnx.helper.tensor_dtype_to_np_dtype(element).name in tensor_files.RAW_TYPES:
            raise TypeError(f"cannot pass the type of {value.name}")
    return partial(session_for(model, folder).run, None)


def _onnx_reference(model: onnx.ModelProto, folder: Path, watch: Watch | None = None) -> Evaluator:
    onnx.load_external_data_for_model(model := onnx_files.copied(model), str(folder))
    evaluator = watching(watch)(model) if watch else WideEvaluator(model)

    def run(feeds: dict[str, Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return list(evaluator.run(None, feeds))

    return run


EVALUATORS = {"onnxruntime": _onnxruntime, "onnx.reference": _onnx_reference}


def _said(name: str, error: Exception) -> str:
    return f"{name}: {' '.join(str(error).split())[:200]}"


@contextmanager
def _at_most(seconds: int) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise TimeoutError(f"it did not end within {seconds} s")

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


class References:
    """For one model. The first that runs it, and gives the shapes that it declares, is its reference."""

    def __init__(self, path: Path, first: str) -> None:
        self.path, self.model = path, onnx.load(path, load_external_data=False)
        self.order = sorted(EVALUATORS, key=lambda name: name != first)
        self.inputs = onnx_graphs.real_inputs(self.model.graph)
        self.name: str | None = None
        """Set once one of them has given outputs."""
        self._made: dict[tuple[str, object], Evaluator | Exception] = {}
        self._misnamed: set[int | str] = set()
        self._scalars: set[int] = set()
        """The outputs that are declared as scalars, and were seen to be. Others only have no rank written down."""

    @cached_property
    def _skimmed(self) -> onnx.ModelProto:
        return onnx_files.load(self.path)

    @cached_property
    def signature(self) -> Signature:
        return signature_of(self._skimmed)

    @cached_property
    def has_random_ops(self) -> bool:
        return bool(onnx_graphs.random_values(self._skimmed.graph.node))

    def repeats(self, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """Tell whether a model with random ops gives these outputs again. Only onnxruntime draws new numbers."""
        with suppress(Refused):
            if self.has_random_ops and self.name == "onnxruntime":
                return randomness.is_repeated(outputs, self.outputs(inputs))
        return False

    @property
    def is_measurable(self) -> bool:
        return onnx_noise.is_measurable(self._skimmed)

    def _run(self, name: str, inputs: Sequence[Array], variant: object = None, make: Any = None) -> list[Any]:
        """Run one reference on a `variant` of the model, which `make` gives."""
        if (name, variant) not in self._made:
            try:
                self._made[name, variant] = EVALUATORS[name](
                    make() if make else self.model, self.path.absolute().parent
                )
            except Exception as error:
                self._made[name, variant] = error
        if isinstance(evaluator := self._made[name, variant], Exception):
            raise NotImplementedError(str(evaluator))
        return evaluator({value.name: array for value, array in zip(self.inputs, inputs, strict=True)})

    def _tensors(self, name: str, inputs: Sequence[Array]) -> list[Array]:
        outputs = self._run(name, inputs)
        if not all(map(tensor_files.can_store, outputs)):
            raise TypeError("an output is not a tensor of numbers")
        declared = (value.type.tensor_type.elem_type for value in self.model.graph.output)
        # onnx.reference computes some ops in a wider type than they have.
        types = [onnx.helper.tensor_dtype_to_np_dtype(element) if element else None for element in declared]
        return [np.asarray(array, dtype) for array, dtype in zip(outputs, types, strict=True)]

    def as_declared(self, inputs: Sequence[Array]) -> list[Array]:
        """View inputs in their declared types. IREE spells integers without their sign."""
        if len(inputs) != len(self.inputs):
            raise InvalidInputs(f"the model takes {len(self.inputs)} inputs, and was given {len(inputs)}")
        types = [onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type or 1) for value in self.inputs]
        return [
            array.view(dtype)
            if array.itemsize == dtype.itemsize and not (is_float(array.dtype) or is_float(dtype))
            else array
            for array, dtype in zip(inputs, types, strict=True)
        ]

    def _is_misdeclared(self, wrong: set[int | str], outputs: Sequence[Array], is_given: bool) -> bool:
        """Tell whether the declarations are at fault. Exporters give one name to sizes that differ, or a wrong rank."""
        if OTHER_RANK in wrong:
            # Made-up axes can give another rank too.
            settings = (each for each in self.signature.inputs if each.role is Role.SETTING and each.example is None)
            has_axes = not is_given and any(each.dtype.kind in "iu" for each in settings)
            if has_axes or not may_have_ranks(self._skimmed, outputs):
                return False
        return all(isinstance(dim, str) or dim == OTHER_RANK for dim in wrong)

    def _keeps_its_scalars(self, outputs: Sequence[Array]) -> bool:
        """Tell whether the scalars are still scalars. A Squeeze without axes gives another rank for another batch."""
        declared = zip(map(onnx_graphs.dims_of, self.model.graph.output), outputs, strict=True)
        self._scalars |= {index for index, (dims, array) in enumerate(declared) if dims == array.shape == ()}
        return all(outputs[index].ndim == 0 for index in self._scalars)

    def outputs(self, inputs: Sequence[Array], is_given: bool = False) -> list[Array]:
        """Compute the model's outputs. Raises Refused.

        onnx.reference checks little, so it gets no made-up inputs that the other refuses.
        """
        problems, error_type, seconds = [], Refused, 0
        for name in [self.name] if self.name else self.order:
            try:
                with _at_most(seconds):
                    outputs = self._tensors(name, inputs)
            except Exception as error:
                problems.append(_said(name, error))
                error_type = InvalidInputs if isinstance(error, errors.InvalidArgument) else error_type
                if is_given or isinstance(error, NotImplementedError | errors.NotImplemented):
                    continue
                break
            wrong = misfits(self.model, inputs, outputs) - self._misnamed
            if self.name is None and self._is_misdeclared(wrong, outputs, is_given):
                self.name, self._misnamed, wrong = name, wrong, set()
            if not wrong and (is_given or self._keeps_its_scalars(outputs)):
                return outputs
            problems.append(f"{name} gives other shapes than the model declares")
            seconds = _SECONDS_FOR_A_SECOND
        raise error_type("; ".join(problems))

    def whatever_is_declared(self, inputs: Sequence[Array]) -> list[Array]:
        """Compute the outputs without holding them to their declared shapes. Raises Refused."""
        try:
            return self._tensors("onnxruntime", inputs)
        except Exception as error:
            raise Refused(_said("onnxruntime", error)) from None

    def values(self, inputs: Sequence[Array]) -> dict[str, Array]:
        """Every tensor that the main graph computes. Raises Refused."""

        def with_all_outputs() -> onnx.ModelProto:
            model = onnx_files.copied(self.model)
            types = {value.name: value for value in model.graph.value_info}
            model.graph.output.extend(types.get(name, onnx.ValueInfoProto(name=name)) for name in inner)
            return model

        graph, problems = self.model.graph, []
        outer = [value.name for value in graph.output]
        inner = [name for node in graph.node for name in node.output if name and name not in outer]
        for name in self.order:
            try:
                found = zip([*outer, *inner], self._run(name, inputs, "values", with_all_outputs), strict=True)
                return {key: np.asarray(value) for key, value in found if tensor_files.can_store(value)}
            except Exception as error:
                problems.append(_said(name, error))
        raise Refused("; ".join(problems))

    def _moves(self, inputs: Sequence[Array]) -> Iterator[list[Array | None]]:
        try:
            exact = self.outputs(inputs, is_given=True)
        except Refused:
            return
        assert self.name
        data = [each.name for each in self.signature.inputs if each.role is Role.DATA]
        for number in range(_RUNS_WITH_STEPS if onnx_noise.has_steps(self._skimmed, data) else _RUNS):
            # onnxruntime draws new numbers on each run, and onnx.reference the same ones.
            seed = 0 if self.name == "onnxruntime" else number
            with suppress(Exception):
                outputs = self._run(
                    self.name, inputs, seed, partial(onnx_noise.nudged, self.model, self._skimmed, data, seed)
                )
                yield review.noise_per_output(exact, list(map(np.asarray, outputs)))

    def _undefined(self, inputs: Sequence[Array], is_made_up: bool) -> str:
        graph, why = self._skimmed.graph, ""
        feeds = {value.name: array for value, array in zip(self.inputs, inputs, strict=False)}
        with suppress(Refused):
            stored = {tensor.name: onnx_files.to_array(tensor) for tensor in graph.initializer}
            why = why_undefined(graph.node, self.values(inputs) | feeds | stored, is_made_up)
        has_inner_graphs = self.model.functions or len(onnx_files.all_graphs(self.model)) > 1
        return why or (self._undefined_inside(feeds, is_made_up) if has_inner_graphs else "")

    def _undefined_inside(self, feeds: dict[str, Array], is_made_up: bool) -> str:
        """Say why a value in a branch, a turn of a loop or a function is undefined, if one is.

        Only onnx.reference shows the values in a branch, a turn of a loop, or a function.
        """
        found: list[str] = []

        def watch(nodes: Sequence[onnx.NodeProto], values: Mapping[str, Any], outputs: Sequence[str]) -> None:
            arrays = {name: np.asarray(value) for name, value in values.items() if tensor_files.can_store(value)}
            is_inner = list(outputs) != [value.name for value in self.model.graph.output]
            if why := why_undefined(nodes, arrays, is_made_up, outputs if is_inner else ()):
                found.append(why)
                raise Refused(why)

        # It wraps what a body raises, and may fail on an op of its own.
        with suppress(Exception), _at_most(_SECONDS_FOR_A_SECOND):
            _onnx_reference(self.model, self.path.absolute().parent, watch)(feeds)
        return found[0] if found else ""

    def _second(self, inputs: Sequence[Array]) -> tuple[str, list[Array]] | None:
        with suppress(Exception):
            self.outputs(inputs, is_given=True)
            name = next(name for name in self.order if name != self.name)
            with _at_most(_SECONDS_FOR_A_SECOND):
                outputs = self._tensors(name, inputs)
            return None if misfits(self.model, inputs, outputs) - self._misnamed else (name, outputs)
        return None

    def second_opinion(self, inputs: Sequence[Array], is_made_up: bool, is_the_source: bool) -> review.SecondOpinion:
        """Return what the references can say about one set of inputs.

        Expected outputs that came from elsewhere stand, whatever ONNX's implementations make of the inputs.
        """
        moves = partial(self._moves, inputs)
        if not (is_made_up or is_the_source):
            return review.SecondOpinion(moves)
        undefined = partial(self._undefined, inputs, is_made_up)
        return review.SecondOpinion(moves, undefined, partial(self._second, inputs) if is_the_source else lambda: None)
