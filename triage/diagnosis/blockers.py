"""Every op that this toolchain cannot handle, found by putting each through it alone."""

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from triage import batches
from triage.case import UserTest
from triage.diagnosis.inquiry import Inquiry
from triage.failures import Failure
from triage.programs.mlir import cuts as mlir_cuts
from triage.programs.mlir import files as mlir_files
from triage.programs.mlir.ir import Block, Module, Op, Shaped, Value
from triage.programs.mlir.to_onnx import to_onnx
from triage.programs.onnx import files as onnx_files
from triage.programs.onnx.graphs import op_name, why_invalid
from triage.programs.torch_calls import Call, short_source
from triage.system.files import scratch_folder
from triage.trials.exports import case_of, is_about_the_graph, recorded_calls
from triage.trials.mlir_tool import MlirTool

T = TypeVar("T")

_SECONDS_FOR_A_COMPILE, _SECONDS_FOR_A_FORM, _MEMORY = 10.0, 0.1, 512 << 20
_FIRST_PASS = "--pass-pipeline=builtin.module(func.func(convert-torch-onnx-to-torch))"


@dataclass(frozen=True)
class Blocker:
    op: str
    failure: Failure
    module: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class OpUse:
    """An op with these attributes, on these types."""

    op: str
    function: Op
    is_valid: bool
    """False if the importer has given rank 0 to a value of unknown rank. The first pass sees the op with just these
    types, so it is put through that pass and no other."""

    @property
    def ops(self) -> set[str]:
        return {each.label for each in self.function.walk()}


def sole_op(inquiry: Inquiry) -> Iterator[Inquiry]:
    """Name the op of a model that has only one kind, which needs no search."""
    if inquiry.run.onnx and inquiry.failure.stage != "model-run":
        ops = {op_name(node) for node in onnx_files.load(inquiry.run.onnx).graph.node} - {"onnx.Constant"}
        if len(ops) == 1:
            yield replace(inquiry, failure=replace(inquiry.failure, op=ops.pop()))


def _sift(items: Sequence[T], fails: Callable[[Sequence[T]], Failure | None]) -> Iterator[tuple[T, Failure]]:
    """The items that fail alone. Testing groups finds k of n in about k log n tests."""
    if items and (failure := fails(items)):
        if len(items) == 1:
            yield items[0], failure
        else:
            yield from _sift(items[: len(items) // 2], fails)
            yield from _sift(items[len(items) // 2 :], fails)


def _with_blocker(inquiry: Inquiry, blocker: Blocker | None = None) -> Inquiry:
    """The first op that shows the model's own failure alone is its culprit. That op leads the list."""
    op, ops = inquiry.failure.op, [*inquiry.failure.blockers, *([blocker.op] if blocker else [])]
    if blocker and inquiry.failure.is_repeated_by(blocker.failure) and not inquiry.found.source:
        op, inquiry = op or blocker.op, inquiry.finding(module=blocker.module or None, source=blocker.source)
    return replace(
        inquiry, failure=replace(inquiry.failure, op=op, blockers=tuple(dict.fromkeys(filter(None, [op, *ops]))))
    )


def _forms(function: Op) -> Iterator[tuple[Hashable, Op, Op]]:
    """Each op without a body, by a key for its form, and a function of just that op and the constants that it reads."""
    known = mlir_cuts.known_values(function)
    makers = {value.id: op for op in function.walk() for value in op.results}
    order = {op.id: index for index, op in enumerate(function.walk())}
    exit_ = function.blocks[-1].ops[-1]

    def stays(value: Value) -> bool:
        shape = Shaped.of(value.type)
        # The importer's inference may have known a size vector that is computed here.
        is_sizes = shape and shape.element == "si64" and len(shape.dims) < 2 and mlir_cuts.is_small(shape)
        return value.id in makers and (value.id in known or bool(is_sizes) or not mlir_cuts.can_be_argument(value))

    def alone(op: Op) -> Op:
        ops, args = {op.id: op}, dict[int, Value]()
        for each in (queue := [op]):
            for value in each.operands:
                if not stays(value) or makers[value.id].regions:
                    args[value.id] = value
                elif (maker := makers[value.id]).id not in ops:
                    ops[maker.id] = maker
                    queue.append(maker)
        body = (*sorted(ops.values(), key=lambda each: order[each.id]), exit_)
        bare = replace(function, regions=((Block("^bb0", (), body),),)).with_("arg_attrs", None)
        return mlir_cuts.with_signature(bare, list(args.values()), list(filter(mlir_cuts.is_tensor, op.results)))

    seen = set()
    for op in function.walk():
        if op.is_computation and not op.regions and any(map(mlir_cuts.is_tensor, op.results)):
            values = (*op.operands, *op.results)
            types = tuple((re.sub(r"(?<![A-Za-z\d])(?:[2-9]|\d\d+)", "N", v.type), v.id in known) for v in values)
            if (key := (op.name, op.properties, op.attributes, types)) not in seen:
                seen.add(key)
                yield key, op, alone(op)


def _stands_alone(function: Op) -> bool:
    return not mlir_cuts.referenced_symbols([function]) and all(map(mlir_cuts.can_be_argument, function.blocks[0].args))


def _is_valid(function: Op, module: Module) -> bool:
    read = (Shaped.of(op.operands[0].type) for op in function.walk() if op.label == "onnx.Shape")
    if any(shape and not shape.dims for shape in read):
        return False
    model = to_onnx(function, module.resources)
    return model is None or why_invalid(model) is None


def _compiled_together(
    inquiry: Inquiry, module: Module, forms: Sequence[OpUse], phase: str | None
) -> batches.Located[OpUse]:
    """The failures of one compilation, each with the form that it points at."""
    named = [form.function.with_("sym_name", f'"f{n}"').with_("sym_visibility", None) for n, form in enumerate(forms)]
    text = mlir_files.generic_text(Module(replace(module.root, regions=((Block("^bb0", (), tuple(named)),),))))

    with scratch_folder() as folder:
        mlir_files.write(text, module.resources, folder / "ops.mlir")
        case = inquiry.case.on_file(folder / "ops.mlir")
        # An op on types that make no sense may loop or allocate without end.
        seconds = _SECONDS_FOR_A_COMPILE + len(forms) * (_SECONDS_FOR_A_FORM if phase else 20 * _SECONDS_FOR_A_FORM)
        case = case.with_options(
            timeout=min(case.options.timeout, seconds), memory=_MEMORY if phase == _FIRST_PASS else case.options.memory
        )
        if phase == _FIRST_PASS:
            command = (*MlirTool.of(case, inquiry.toolchain).argv, _FIRST_PASS, "{}", "-o", "/dev/null")
            case = replace(case, test=UserTest(command))
        with inquiry.examiner.trial(case, inquiry.toolchain, "iree-compile", phase) as trial:
            return batches.located(trial.run, text, "function_type = ", forms)


def _blockers_among(
    inquiry: Inquiry, module: Module, forms: list[OpUse], phase: str | None, done: set[str]
) -> Iterator[Blocker]:
    """Yield the ops of the forms that fail. An op that is done is not tried in its other forms."""
    for form, failure in batches.failing_ones(
        forms, lambda some: _compiled_together(inquiry, module, some, phase), lambda form: form.op not in done
    ):
        # What fails while it is being read, or for its flags, says nothing about the op.
        if failure.traits.has_culprit and failure.traits.is_cacheable and (form.is_valid or failure.hides_its_cause):
            op = failure.op if failure.op in form.ops else form.op
            # Another form of the op may still be the one that shows the model's own failure.
            if inquiry.failure.op or inquiry.failure.is_repeated_by(failure):
                done.add(op or "")
            yield Blocker(op or form.op, failure)


def in_mlir(inquiry: Inquiry) -> Iterator[Inquiry]:
    assert inquiry.run.mlir
    with scratch_folder() as scratch:
        if not (found := MlirTool.of(inquiry.case, inquiry.toolchain).read(inquiry.run.mlir, scratch)) or not found[1]:
            return
        module = found[0]
        if module.count_ops() == 1:
            yield from (
                _with_blocker(inquiry, Blocker(op.label, inquiry.failure))
                for op in module.root.walk()
                if op.is_computation
            )
            return
        functions = [op for op in module.top if op.is_function and len(op.blocks) == 1]
        distinct = {key: (op, alone) for function in functions for key, op, alone in _forms(function)}
        forms = [
            OpUse(op.label, alone, _is_valid(alone, module)) for op, alone in distinct.values() if _stands_alone(alone)
        ]
        valid = [form for form in forms if form.is_valid]
        doubtful = {form.op: [form] for form in forms if not form.is_valid}
        # The first phase finds all that do not legalize. The slow ones after it are tried only for a culprit.
        for chosen, phase in [*((each, _FIRST_PASS) for each in doubtful.values()), (valid, "input"), (valid, None)]:
            if phase or inquiry.failure.op is None:
                for blocker in _blockers_among(inquiry, module, chosen, phase, set(inquiry.failure.blockers)):
                    yield (inquiry := _with_blocker(inquiry, blocker))


def in_pytorch(inquiry: Inquiry) -> Iterator[Inquiry]:
    calls = recorded_calls(inquiry, is_about_the_graph(inquiry.case, inquiry.failure))
    distinct: dict[object, Call] = {}
    for call in calls.calls:
        distinct.setdefault((call.name, call.source, tuple(calls.tensors[number].dtype for number in call.reads)), call)

    def fails(group: Sequence[Call]) -> Failure | None:
        with scratch_folder() as folder:
            return inquiry.examiner.ask(
                case_of(calls.apart(group), inquiry.case, folder), inquiry.toolchain, last="model-run"
            ).seen

    for call, failure in _sift(list(distinct.values()), fails):
        if failure.kind in ("unsupported-export-op", "export-error"):
            blocker = Blocker(failure.op or call.name, failure, call.module, short_source(call.source))
            yield (inquiry := _with_blocker(inquiry, blocker))


def find_blockers(inquiry: Inquiry) -> Iterator[Inquiry]:
    yield (inquiry := _with_blocker(inquiry))
    for further in in_pytorch(inquiry) if inquiry.failure.stage == "model-run" else in_mlir(inquiry):
        yield (inquiry := further)
    yield inquiry.finding(has_all_blockers=True)
