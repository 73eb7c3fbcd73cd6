"""ONNX for the engine: the order of its passes, its size, and its validity."""

import hashlib
import math
import shutil
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import onnx

from triage.case import Case, Options
from triage.examiner import Examiner
from triage.failures import Failure
from triage.oracles import reference
from triage.programs import tensors
from triage.programs.data import Data
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx import graphs as onnx_graphs
from triage.programs.onnx.graphs import op_name, place_of
from triage.reducers.engine import Pass, all_at_once, followed_by
from triage.reducers.language import AskAbout, DrawnOp, Feeds, Hints, Language, Own, Size, content_of
from triage.reducers.mlir.tidy import write_tidied
from triage.reducers.onnx import cut, shapes, subgraphs, tidy, weights
from triage.reducers.onnx.divergence import UP_TO_THE_WRONG_OP, PrefixSearch
from triage.reducers.onnx.program import OnnxProgram
from triage.reducers.reasons import onnx_op as vary_op
from triage.reducers.reasons import onnx_shapes as vary_shapes
from triage.reducers.reasons import onnx_types as vary_types
from triage.reducers.reasons.contrast import Variations
from triage.reducers.reasons.onnx_shapes import is_shapeless, stale_shapes
from triage.samples.compare import Tolerance, worst_mismatch
from triage.system.files import digest, scratch_folder, write_text
from triage.toolchains import Toolchain
from triage.trials.mlir_tool import MlirTool
from triage.trials.records import Run

VARIATIONS = (
    vary_shapes.unknown_shapes,
    vary_op.opsets,
    vary_shapes.static_shapes,
    vary_op.constant_operands,
    vary_op.attributes,
    vary_op.optional_values,
    vary_types.element_types,
    vary_shapes.ranks,
    vary_shapes.sizes,
)
KEEPING_THE_DATA = (vary_types.accumulators, vary_op.attributes, vary_shapes.static_shapes)
"""For a program that fails when it runs, whose inputs must still fit."""

PASSES = (
    all_at_once(weights.WEIGHTS_TO_INPUTS),
    subgraphs.ENTER_THE_FAILING_BODY,
    cut.AROUND_THE_FAILING_OP,
    all_at_once(weights.FOLD),
    cut.WITH_ITS_USERS,
    cut.DROP_NODES,
    cut.DROP_OUTPUTS,
    weights.WEIGHTS_TO_INPUTS,
    subgraphs.INLINE_FUNCTIONS,
    subgraphs.ENTER_BODIES,
    subgraphs.INLINE_BODIES,
    weights.FOLD,
    cut.BYPASS,
    subgraphs.BYPASS_INSIDE,
    tidy.TIDY,
    tidy.DROP_OPTIONAL_INPUTS,
    tidy.DROP_ATTRIBUTES,
    shapes.SHRINK_DIMENSIONS,
    shapes.DROP_AXES,
    shapes.FIX_DIMENSIONS,
    weights.CONSTANTS_TO_INPUTS,
    weights.WEIGHTS_TO_ONES,
)
FIRST_CUTS = tuple(
    followed_by(step, weights.WEIGHTS_TO_INPUTS)
    for step in (cut.THE_DISPATCH, cut.AROUND_THE_FAILING_OP, subgraphs.AROUND_THE_OP_IN_A_BODY, cut.WITH_ITS_USERS)
)
FIRST_CUTS_AT_RUN_TIME = (
    followed_by(cut.AROUND_THE_FAILING_OP, weights.WEIGHTS_TO_INPUTS),
    cut.AROUND_THE_FAILING_OP,
    UP_TO_THE_WRONG_OP,
)
_RUN_UP_TO = 16 << 20
_TEXT_UP_TO = 1 << 20


def _outputs(
    model: onnx.ModelProto, inputs: list[tensors.Array] | None, options: Options
) -> list[tensors.Array] | None:
    """The reference's outputs for the given inputs, or for examples. None if it refuses them, or the model is large."""
    declared = sum(math.prod(d or 1 for d in onnx_graphs.dims_of(value) or ()) for value in model.graph.input)
    if declared + onnx_files.weight_bytes(model) > _RUN_UP_TO:
        return None
    with scratch_folder() as folder:
        onnx_files.save(model, folder / "model.onnx")
        try:
            data = tensors.store(folder, "input", inputs or reference.example_inputs(folder / "model.onnx", ()))
            outputs, _ = reference.outputs_of(folder / "model.onnx", data, folder, options)
        except reference.NoReference:
            return None
        return list(map(tensors.load, outputs))


def can_run(model: onnx.ModelProto, inputs: list[tensors.Array] | None, options: Options) -> bool:
    """Whether the reference runs a model on the given inputs, or on examples, to the declared shapes."""
    if (outputs := _outputs(model, inputs, options)) is None:
        return False
    return all(
        size in (None, found)
        for value, output in zip(model.graph.output, outputs, strict=True)
        for size, found in zip(onnx_graphs.dims_of(value) or (), output.shape, strict=False)
    )


class OnnxLanguage(Language[OnnxProgram]):
    passes: Sequence[Pass[OnnxProgram]] = PASSES
    first_cuts: Sequence[Pass[OnnxProgram]] = FIRST_CUTS

    def __init__(
        self, case: Case, toolchain: Toolchain, failure: Failure, scratch: Path, mlir: Path | None = None
    ) -> None:
        self.case, self.toolchain, self.failure, self.mlir, self.scratch = case, toolchain, failure, mlir, scratch
        keep_known = failure.hides_its_cause or failure.is_slow
        program = OnnxProgram(onnx_files.load(case.path), Hints(failure.op, keep_known=keep_known))
        self.was_valid = onnx_graphs.why_invalid(program.model) is None
        # Ops inside bodies and functions have no view yet, so they may come out as they are.
        inner = [node for outer in program.graph.node for body in onnx_files.subgraphs(outer) for node in body.node]
        inner += [node for function in program.model.functions for node in function.node]
        self.unviewed = {"Constant", *(node.op_type for node in onnx_files.all_nodes(inner))}
        self.unviewed |= {"Identity"} if inner else set()
        node = onnx_graphs.failing_node(program.graph, failure.op, mlir, failure.line)
        place = node.output[0] if node is not None and node.output else None
        # The checker is silent about all that follows an op which it does not know. What it would have said of the
        # failing op must not count against a cut that has lost the unknown one.
        self.complaints: set[str | None] = {None}
        if place and self.was_valid and any(each.domain not in ("", "ai.onnx") for each in program.graph.node):
            self.complaints.add(onnx_graphs.complaint_about(cut.keep(program, {program.producers[place]}).model))
        if failure.stage == "inference" and not case.has_own_command:
            names = [value.name for value in onnx_graphs.real_inputs(program.graph)]
            try:
                values = reference.values_of(case.path, case.inputs, scratch / "values", case.options)
            except reference.NoReference:
                values = {}
            given = Feeds.given(dict(zip(names, case.inputs, strict=False)))
            known: dict[Hashable, Data] = {name: data for name, data in values.items() if name not in given.values}
            origins = weights.origins_in(program, given.origins)
            program = replace(program, feeds=given.with_values(known, {k: origins[k] for k in origins.keys() & known}))
            if not failure.is_slow:
                self.first_cuts = FIRST_CUTS_AT_RUN_TIME
        hints = replace(program.hints, place=place, plain_values=weights.plain_values(program.model))
        self.start = replace(program, hints=hints)

    def size(self, program: OnnxProgram) -> Size:
        data = sum(array.nbytes for array in program.inputs.values())
        total = program.model.ByteSize() + onnx_files.weight_bytes(program.model) + data
        dims = [onnx_graphs.dims_of(value) or () for value in program.graph.input]
        elements = sum(math.prod(1 << 20 if size is None else size + 1 for size in each) for each in dims)
        return Size(onnx_graphs.count_ops(program.model), total, weights.weight_bytes(program), elements)

    def original_size(self) -> Size:
        files = {self.case.path, *onnx_files.external_files(self.case.path)}
        return Size(onnx_graphs.count_ops(self.start.model), sum(file.stat().st_size for file in files))

    def content(self, program: OnnxProgram) -> str:
        return digest(
            hashlib.sha256(program.model.SerializeToString()).hexdigest(), content_of(list(program.inputs.values()))
        )

    def write(self, program: OnnxProgram, folder: Path, readable: bool = False) -> Case:
        onnx_files.save(program.model, folder / "repro.onnx")
        case = self.case.with_options(input_shapes=())
        return case.on_file(folder / "repro.onnx", tensors.store(folder, "input", program.inputs.values()))

    def own_values(self, program: OnnxProgram) -> Mapping[Hashable, Own]:
        return weights.own_values(program)

    def with_values(self, program: OnnxProgram, arrays: Mapping[Hashable, tensors.Array]) -> OnnxProgram:
        return weights.with_values(program, arrays)

    def is_valid(self, program: OnnxProgram) -> bool:
        return not self.was_valid or onnx_graphs.complaint_about(program.model) in self.complaints

    def runs(self, program: OnnxProgram) -> bool:
        return can_run(program.model, list(program.inputs.values()), self.case.options)

    def ops(self, program: OnnxProgram) -> list[str]:
        nodes = [*program.graph.node, *(node for function in program.model.functions for node in function.node)]
        return [op_name(node) for node in onnx_files.all_nodes(nodes) if node.op_type != "Constant"]

    def views(self, program: OnnxProgram) -> set[tuple[Hashable, Hashable]]:
        def operand(name: str) -> Hashable:
            element = program.types[name].type.tensor_type.elem_type if name in program.types else None
            dims = program.dims(name)
            # What is known is as good as static, whatever inference made of it.
            return (
                (True, element) if name in program.known else (False, element, dims and tuple(d is None for d in dims))
            )

        def result(name: str) -> Hashable:
            """A lowering refuses a result whose type or rank the importer does not know."""
            return name in program.types and bool(program.types[name].type.WhichOneof("value")), program.dims(
                name
            ) is None

        def settings(node: onnx.NodeProto) -> Hashable:
            return tuple(
                sorted(
                    (a.name, repr(onnx.helper.get_attribute_value(a)))
                    for a in node.attribute
                    if not (a.HasField("g") or a.HasField("t"))
                )
            )

        nodes = (node for node in program.graph.node if node.op_type not in self.unviewed)
        return {
            ((node.op_type, *map(operand, node.input), *map(result, node.output)), settings(node)) for node in nodes
        }

    def variations(self, program: OnnxProgram) -> Sequence[Variations[OnnxProgram]]:
        stale = partial(stale_shapes, lambda: self._stale_output)
        return KEEPING_THE_DATA if program.feeds else (stale, *VARIATIONS)

    @cached_property
    def _stale_output(self) -> str | None:
        return reference.stale_output(self.case.path, self.case.options)

    @cached_property
    def _constant_operands(self) -> frozenset[tuple[str, int]]:
        return vary_op.always_constant(self.start.model)

    def with_dispatch(self, program: OnnxProgram, lines: Collection[int]) -> OnnxProgram:
        nodes = list(onnx_graphs.nodes_by_line(program.graph, self.mlir, lines).values()) if self.mlir else []
        return replace(program, hints=replace(program.hints, dispatch=frozenset(node.output[0] for node in nodes)))

    def with_the_first_wrong_op(self, program: OnnxProgram, ask: AskAbout) -> OnnxProgram | None:
        has_data = program.feeds and len(self.case.inputs) == len(onnx_graphs.real_inputs(program.graph))
        place = PrefixSearch(program, self.case, self.scratch, ask).first_wrong_value() if has_data else None
        return replace(program, hints=replace(program.hints, place=place)) if place else None

    def op_at_its_place(self, program: OnnxProgram) -> str | None:
        index = program.producers.get(str(program.hints.place)) if program.feeds else None
        return None if index is None else op_name(program.graph.node[index])

    def input_numbers(self, program: OnnxProgram) -> list[int | None]:
        return [program.feeds.numbers.get(name) for name in program.inputs] if program.feeds else []

    def computes_otherwise(self, program: OnnxProgram, variant: OnnxProgram) -> bool:
        one, other = (
            _outputs(each.model, list(each.inputs.values()), self.case.options) for each in (program, variant)
        )
        return one is not None and other is not None and worst_mismatch(one, other, Tolerance()) is not None

    def with_culprit(self, program: OnnxProgram, op: str | None) -> OnnxProgram:
        return replace(program, hints=replace(program.hints, op=op, constant_operands=self._constant_operands))

    def is_lowered_by_torch_mlir(self, program: OnnxProgram, op: str) -> bool:
        nodes = [node for node in program.graph.node if op_name(node) == op]
        # An operand without a shape keeps its producers in the program, and they rule out most variants.
        is_tied = any(is_shapeless(program, name) for node in nodes for name in node.input if name in program.producers)
        return not is_tied and not any(map(onnx_files.subgraphs, nodes))

    def write_as_text(self, program: OnnxProgram, stem: Path) -> Path | None:
        if self.size(program).bytes > _TEXT_UP_TO:
            return None
        with scratch_folder() as folder:
            onnx_files.save(program.model, folder / "model.onnx")
            text = onnx.printer.to_text(onnx.load(folder / "model.onnx", load_external_data=False))
        write_text(stem.with_suffix(".onnxtxt"), text + "\n")
        return stem.with_suffix(".onnxtxt")

    def steps(self, program: OnnxProgram) -> list[DrawnOp]:
        graph = program.graph
        inputs = [
            DrawnOp(f"input {list(onnx_graphs.dims_of(v) or ())}".replace("None", "?"), [v.name]) for v in graph.input
        ]
        nodes = (node for node in graph.node if node.op_type != "Constant")
        return inputs + [DrawnOp(op_name(node), list(node.output), onnx_graphs.reads(node)) for node in nodes]

    def details(self, program: OnnxProgram) -> dict[str, Any]:
        """Where the failing node is in the user's model, as long as the program has one such node, with its names."""
        nodes = [node for node in program.graph.node if op_name(node) == self.failure.op]
        if self.failure.op is None and program.hints.place in program.producers:
            nodes = [program.graph.node[program.producers[str(program.hints.place)]]]
        places = zip(("module", "source"), place_of(nodes[0]), strict=True) if len(nodes) == 1 else ()
        return {name: place for name, place in places if place}

    def other_forms(self, program: OnnxProgram, case: Case, run: Run) -> list[Path]:
        forms = list(filter(None, [self.write_as_text(program, case.path)]))
        if run.mlir and run.mlir.exists():
            forms.append(case.path.with_suffix(".mlir"))
            self.write_as_mlir(case.on_file(forms[-1], run.inputs, run.expected), run.mlir)
        return forms

    def write_as_mlir(self, case: Case, imported: Path) -> None:
        """Write the case's file from the importer's: tidied if it then fails alike, and else as it is."""
        # MLIR alone has no reference to be slower than.
        if self.failure.is_slow or not (
            write_tidied(imported, case.path, MlirTool.of(case, self.toolchain))
            and Examiner(self.failure).ask(case, self.toolchain).same
        ):
            shutil.copyfile(imported, case.path)
