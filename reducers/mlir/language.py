"""MLIR for the engine: the order of its passes, its size, and its validity."""

import math
import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from triage.case import Case
from triage.programs import tensors
from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Blob, Module, Op, Shaped, Value
from triage.reducers.engine import all_at_once, followed_by
from triage.reducers.language import DrawnOp, Language, Own, Size, content_of, own_data
from triage.reducers.mlir import constants, cut, shapes, simplify, tidy
from triage.reducers.mlir.program import MlirProgram
from triage.reducers.reasons import of_mlir as vary
from triage.reducers.reasons.contrast import Variations
from triage.system.files import digest
from triage.toolchains import Toolchain
from triage.trials.mlir_tool import MlirTool, entry_function

PASSES = (
    all_at_once(constants.WEIGHTS_TO_ARGUMENTS),
    all_at_once(constants.SPLAT_WEIGHTS),
    cut.AROUND_THE_FAILING_OP,
    cut.THE_DISPATCH,
    cut.DROP_SYMBOLS,
    cut.ENTER_CALLEES,
    cut.DROP_OPS,
    cut.DROP_RESULTS,
    cut.DROP_UNUSED,
    constants.WEIGHTS_TO_ARGUMENTS,
    constants.SPLAT_WEIGHTS,
    simplify.BYPASS,
    simplify.OPS_TO_CONSTANTS,
    simplify.TAKE_BRANCHES,
    simplify.JOIN_BLOCKS,
    simplify.INLINE_REGIONS,
    cut.DROP_INNER_OPS,
    cut.DROP_LAST_USERS,
    constants.INLINE_RESOURCES,
    tidy.DROP_ATTRIBUTES,
    shapes.SHRINK_DIMENSIONS,
    constants.CONSTANTS_TO_ARGUMENTS,
    tidy.SHORT_NAMES,
)
FIRST_CUTS = tuple(
    followed_by(step, constants.WEIGHTS_TO_ARGUMENTS) for step in (cut.THE_DISPATCH, cut.AROUND_THE_FAILING_OP)
)
KEEPING_VALUES = (cut.DROP_SYMBOLS, cut.DROP_RESULTS, cut.DROP_UNUSED, constants.INLINE_RESOURCES, tidy.SHORT_NAMES)
"""What is left when the expected outputs cannot be recomputed."""


_NAME_A_TARGET = ("call_target_name", "operator_name", "composite_name")
_USUAL_TYPES = re.compile(r"f32|s?i(1|32|64)|index")


class MlirLanguage(Language[MlirProgram]):
    def __init__(
        self,
        case: Case,
        start: MlirProgram,
        *,
        tool: MlirTool,
        toolchain: Toolchain,
        scratch: Path,
        verified: bool,
        fixed_outputs: bool,
    ) -> None:
        self.toolchain, self.scratch, self.fixed_outputs = toolchain, scratch, fixed_outputs
        self.case, self.tool, self.start, self.verified = case, tool, start, verified
        self.passes, self.first_cuts = (KEEPING_VALUES, ()) if fixed_outputs else (PASSES, FIRST_CUTS)
        self.garbage = reading_garbage(start.module) if case.options.recomputes_mlir else None
        entry = entry_function(start.module, start.function)
        results = mlir_cuts.returned(entry) if entry and fixed_outputs else ()
        self.expected = {value.id: data for value, data in zip(results, case.expected, strict=False)}
        self.is_onnx = '"onnx.' in start.text
        self.onnx_was_valid = self.is_onnx and self._is_valid_onnx(start)

    def size(self, program: MlirProgram) -> Size:
        module = program.module
        blobs = mlir_files.used_resources(program.text, module.resources)
        stored = sum(len(name) + (b.length if isinstance(b, Blob) else len(b)) for name, b in blobs.items())
        data = sum(array.nbytes for array in program.inputs.values() if array is not None)
        ops = list(module.root.walk())
        shaped = (Shaped.of(v.type) for op in ops for v in (*op.results, *(a for b in op.blocks for a in b.args)))
        elements = sum(math.prod((size or 0) + 1 for size in shape.dims) for shape in shaped if shape)
        weights = sum(constants.weight_bytes(op, module) for op in ops)
        return Size(module.count_ops(), len(program.text) + stored + data, weights, elements)

    def original_size(self) -> Size:
        return Size(self.start.module.count_ops(), self.case.path.stat().st_size)

    def content(self, program: MlirProgram) -> str:
        return digest(program.text, content_of([array for array in program.inputs.values() if array is not None]))

    def write(self, program: MlirProgram, folder: Path, readable: bool = False) -> Case:
        text = (self.tool.custom_text(program.module) if readable else None) or program.text
        mlir_files.write(text, program.module.resources, folder / "repro.mlir")
        inputs = tensors.store(folder, "input", (array for array in program.inputs.values() if array is not None))
        entry = entry_function(program.module, program.function)
        results = mlir_cuts.returned(entry) if entry else ()
        expected = tuple(self.expected[value.id] for value in results if value.id in self.expected)
        case = self.case.with_options(function=program.function if program.feeds else None, input_shapes=())
        if self.case.inputs and self.start.feeds is None:
            return replace(case.on_file(folder / "repro.mlir"), inputs=self.case.inputs, expected=self.case.expected)
        return case.on_file(folder / "repro.mlir", inputs, expected)

    def own_values(self, program: MlirProgram) -> Mapping[Hashable, Own]:
        own = constants.constants_in(program.text, program.module.resources, replaceable=not self.fixed_outputs)
        fed = program.feeds.own(program.inputs) if program.feeds else own_data(self.case.inputs)
        if not self.fixed_outputs:
            return own | fed
        # Other values would differ from the expected outputs with any compiler.
        return own | {key: each._replace(array=None) for key, each in fed.items()}

    def with_values(self, program: MlirProgram, arrays: Mapping[Hashable, tensors.Array]) -> MlirProgram:
        return constants.with_values(program, arrays)

    def _is_valid_onnx(self, program: MlirProgram) -> bool:
        from triage.programs.mlir.to_onnx import to_onnx
        from triage.programs.onnx.graphs import why_invalid

        models = (to_onnx(function, program.module.resources) for function in program.functions)
        return all(model is None or why_invalid(model) is None for model in models)

    def is_valid(self, program: MlirProgram) -> bool:
        if any(array is None for array in program.inputs.values()):
            return False
        if self.garbage is not None and not reading_garbage(program.module) <= self.garbage:
            return False
        return not self.onnx_was_valid or self._is_valid_onnx(program)

    def verifies(self, program: MlirProgram) -> bool:
        return not self.verified or self.tool.custom_text(program.module) is not None

    def runs(self, program: MlirProgram) -> bool:
        if not self.is_onnx or len(program.functions) != 1 or self.size(program).weights:
            return False
        from triage.programs.mlir.to_onnx import to_onnx
        from triage.reducers.onnx.language import can_run

        model = to_onnx(program.functions[0], program.module.resources)
        inputs = [array for array in program.inputs.values() if array is not None]
        return model is not None and can_run(model, inputs, self.case.options)

    def ops(self, program: MlirProgram) -> list[str]:
        return [op.label for op in program.module.root.walk() if op.is_computation]

    def views(self, program: MlirProgram) -> set[tuple[Hashable, Hashable]]:
        found: set[tuple[Hashable, Hashable]] = set()
        for function in program.functions:
            known = mlir_cuts.known_values(function)

            def operand(value: Value, known: set[int] = known) -> tuple[bool, str]:
                return value.id in known, re.sub(r"(?<![A-Za-z\d])\d+|(?<=x)\d+", "N", value.type)

            # Only torch-mlir's patterns turn an op down for an operand that is not a constant.
            for op in (op for op in function.walk() if op.is_computation and op.name.startswith("torch.")):
                settings = tuple(pair for pair in op.attributes if not pair[1].startswith("dense"))
                found.add(((op.label, *map(operand, op.operands), *(operand(v)[1] for v in op.results)), settings))
        return found

    def steps(self, program: MlirProgram) -> list[DrawnOp]:
        blocks = [function.blocks[0] for function in program.functions]
        inputs = [DrawnOp(arg.type, [arg.id]) for block in blocks for arg in block.args]
        ops = (op for block in blocks for op in block.ops if op.is_computation)
        return inputs + [DrawnOp(op.label, [v.id for v in op.results], [v.id for v in op.reads()]) for op in ops]

    def variations(self, program: MlirProgram) -> Sequence[Variations[MlirProgram]]:
        if self.expected:
            return ()
        if program.feeds:
            return (vary.dropped_attributes,)
        if not self.is_onnx:
            return vary.VARIATIONS
        from triage.reducers.reasons.mlir_as_onnx import ThroughOnnx, as_onnx

        through = ThroughOnnx(self.case, self.toolchain, self.tool, self.scratch)
        if as_onnx(program) and self._is_valid_onnx(program):
            return through.variations
        return (through.true_ranks, *vary.VARIATIONS)

    def with_dispatch(self, program: MlirProgram, lines: Collection[int]) -> MlirProgram:
        return cut.at_lines(program, lines)

    def input_numbers(self, program: MlirProgram) -> list[int | None]:
        return [program.feeds.numbers.get(key) for key in program.inputs] if program.feeds else []

    def with_culprit(self, program: MlirProgram, op: str | None) -> MlirProgram:
        return replace(program, hints=replace(program.hints, op=op))

    def is_lowered_by_torch_mlir(self, program: MlirProgram, op: str) -> bool:
        has_body = any(each.regions for each in program.module.root.walk() if each.label == op)
        return op.startswith(("onnx.", "torch.")) and not has_body

    def what_it_asks_for(self, program: MlirProgram, op: str) -> tuple[str, str] | None:
        for each in (each for each in program.module.root.walk() if each.label == op):
            if target := next(filter(None, map(each.get, _NAME_A_TARGET)), "").lstrip("@").strip('"'):
                return target, f"for the target `{target}`"
            shapes = (Shaped.of(value.type) for value in (*each.operands[:1], *each.results))
            if rare := [shape.element for shape in shapes if shape and not _USUAL_TYPES.fullmatch(shape.element)]:
                return rare[0], f"on {rare[0]}"
        return None

    def write_as_text(self, program: MlirProgram, stem: Path) -> Path | None:
        mlir_files.write(
            self.tool.custom_text(program.module) or program.text, program.module.resources, stem.with_suffix(".mlir")
        )
        return stem.with_suffix(".mlir")


def reading_garbage(module: Module) -> set[int]:
    """The ops that read a tensor.empty. Two correct compilations need not agree on what they give."""
    ops = list(module.root.walk())
    empty = {value.id for op in ops if op.name == "tensor.empty" for value in op.results}

    def reads(op: Op, index: int) -> bool:
        args = op.blocks[0].args if op.name.startswith("linalg.") and op.blocks else ()
        return len(args) != len(op.operands) or args[index] in op.reads()

    return {op.id for op in ops for index, value in enumerate(op.operands) if value.id in empty and reads(op, index)}
