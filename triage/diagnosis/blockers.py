"""Every op that this toolchain cannot handle, found by putting each through it alone."""

import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from triage.diagnosis.inquiry import Inquiry
from triage.failures import Failure
from triage.pipeline.mlir_tool import MlirTool
from triage.pipeline.torch_calls import case_of, recorded_calls
from triage.programs import mlir_cuts, mlir_files, onnx_files
from triage.programs.mlir import Block, Module, Op, Shaped
from triage.programs.mlir_to_onnx import to_onnx
from triage.programs.onnx_graphs import op_name, why_invalid
from triage.programs.torch_calls import Call, short_source

T = TypeVar("T")

_SECONDS_FOR_A_GROUP = 120.0


@dataclass(frozen=True)
class Blocker:
    op: str
    failure: Failure
    module: str | None = None
    source: str | None = None


def sole_op(it: Inquiry) -> Iterator[Inquiry]:
    """A model with one kind of op needs no search."""
    if it.run.onnx and it.failure.stage != "model-run":
        ops = {op_name(node) for node in onnx_files.load(it.run.onnx).graph.node} - {"onnx.Constant"}
        if len(ops) == 1:
            yield replace(it, failure=replace(it.failure, op=ops.pop()))


def _sift(items: Sequence[T], fails: Callable[[Sequence[T]], Failure | None]) -> Iterator[tuple[T, Failure]]:
    """The items that fail alone. Testing groups finds k of n in about k log n tests."""
    if items and (failure := fails(items)):
        if len(items) == 1:
            yield items[0], failure
        else:
            yield from _sift(items[: len(items) // 2], fails)
            yield from _sift(items[len(items) // 2 :], fails)


def _with_blocker(it: Inquiry, blocker: Blocker | None = None) -> Inquiry:
    """The first op that shows the model's own failure alone is its culprit. That op leads the list."""
    op, ops = it.failure.op, [*it.failure.blockers, *([blocker.op] if blocker else [])]
    if blocker and it.failure.is_repeated_by(blocker.failure) and not it.found.source:
        op, it = op or blocker.op, it.finding(module=blocker.module or None, source=blocker.source)
    return replace(it, failure=replace(it.failure, op=op, blockers=tuple(dict.fromkeys(filter(None, [op, *ops])))))


def _alone(function: Op) -> Iterator[tuple[Op, Op]]:
    """Each distinct op of a function, and a function of just that op and whatever computes its sizes."""
    body = function.blocks[0].ops
    results = [(value, Shaped.of(value.type)) for op in body for value in op.results]
    sizes = {
        v.id
        for v, shape in results
        if shape and shape.element == "si64" and len(shape.dims) < 2 and mlir_cuts.is_small(shape)
    }
    known = mlir_cuts.known_values(function)
    removable = {op.id for op in body[:-1]}
    seen = set()
    for op in (op for op in body if op.counts and any(map(mlir_cuts.is_tensor, op.results))):
        operands = tuple((re.sub(r"(?<![A-Za-z\d])[1-9]\d*", "N", v.type), v.id in known) for v in op.operands)
        key = (op.name, op.properties, op.attributes, operands, tuple(inner.name for inner in op.walk()))
        if key not in seen:
            seen.add(key)
            yield op, mlir_cuts.cut(function, removable - {op.id}, known | sizes)


def _stands_alone(function: Op, module: Module) -> bool:
    """The importer gives rank 0 to a value of unknown rank, which is wrong once it is an argument's."""
    if mlir_cuts.referenced_symbols([function]):
        return False
    model = to_onnx(function, module.resources)
    return model is None or why_invalid(model) is None


def in_mlir(it: Inquiry) -> Iterator[Inquiry]:
    case, run = it.case, it.run
    assert run.mlir
    yield (it := _with_blocker(it))
    with tempfile.TemporaryDirectory(prefix="triage-") as name:
        scratch = Path(name)
        if not (found := MlirTool.of(case, it.toolchain).read(run.mlir, scratch)) or not found[1]:
            return
        module = found[0]
        if module.count_ops() == 1:
            yield from (_with_blocker(it, Blocker(op.label, it.failure)) for op in module.root.walk() if op.counts)
            return
        functions = [op for op in module.top if op.is_function and len(op.blocks) == 1]
        items = [item for function in functions for item in _alone(function) if _stands_alone(item[1], module)]

        def fails(group: Sequence[tuple[Op, Op]]) -> Failure | None:
            named = (f.with_("sym_name", f'"f{i}"').with_("sym_visibility", None) for i, (_, f) in enumerate(group))
            together = Module(replace(module.root, regions=((Block("^bb0", (), tuple(named)),),)), module.resources)
            mlir_files.write(mlir_files.generic_text(together), module.resources, scratch / "ops.mlir")
            probe = case.on_file(scratch / "ops.mlir").with_options(
                timeout=min(case.options.timeout, _SECONDS_FOR_A_GROUP)
            )
            return it.examiner.ask(probe, it.toolchain, last="iree-compile").seen

        # What fails alone while it is being read, or for its flags, says nothing about the op.
        for (op, _), failure in _sift(items, fails):
            if failure.traits.has_culprit:
                yield (it := _with_blocker(it, Blocker(failure.op or op.label, failure)))


def in_pytorch(it: Inquiry) -> Iterator[Inquiry]:
    yield (it := _with_blocker(it))
    it.examiner.seconds_for(it.case)
    calls = recorded_calls(it.case, it.toolchain, it.run)
    distinct: dict[object, Call] = {}
    for call in calls.calls:
        distinct.setdefault((call.name, call.source, tuple(calls.tensors[number].dtype for number in call.reads)), call)

    def fails(group: Sequence[Call]) -> Failure | None:
        with tempfile.TemporaryDirectory(prefix="triage-") as folder:
            return it.examiner.ask(
                case_of(calls.apart(group), it.case, Path(folder)), it.toolchain, last="model-run"
            ).seen

    for call, failure in _sift(list(distinct.values()), fails):
        if failure.kind in ("unsupported-export-op", "export-error"):
            blocker = Blocker(failure.op or call.name, failure, call.module, short_source(call.source))
            yield (it := _with_blocker(it, blocker))
