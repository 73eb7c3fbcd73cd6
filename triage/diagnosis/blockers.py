"""Every op that this toolchain cannot handle, found by putting each through it alone."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from triage.diagnosis.lab import Lab, sift
from triage.failures import Failure
from triage.pipeline import Case, Run
from triage.pipeline.mlir_tool import MlirTool
from triage.pipeline.torch_calls import case_of, recorded_calls
from triage.programs import mlir_cuts, mlir_files
from triage.programs.mlir import Block, Module, Op, Shaped
from triage.programs.mlir_to_onnx import to_onnx
from triage.programs.onnx_graphs import why_invalid
from triage.programs.torch_calls import Call, short_source

_SECONDS_FOR_A_GROUP = 120.0


@dataclass(frozen=True)
class Blocker:
    op: str
    failure: Failure
    module: str | None = None
    source: str | None = None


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


def in_mlir(case: Case, run: Run, lab: Lab) -> Iterator[Blocker]:
    assert run.mlir and run.failure
    with tempfile.TemporaryDirectory(prefix="triage-") as name:
        scratch = Path(name)
        if not (found := MlirTool.of(case, lab.toolchain).read(run.mlir, scratch)) or not found[1]:
            return
        module = found[0]
        if module.count_ops() == 1:
            yield from (Blocker(op.label, run.failure) for op in module.root.walk() if op.counts)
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
            return lab.run(probe, "iree-compile").failure

        # What fails alone while it is being read, or for its flags, says nothing about the op.
        for (op, _), failure in sift(items, fails):
            if failure.kind not in ("parse-error", "bad-flag", "environment"):
                yield Blocker(failure.op or op.label, failure)


def in_pytorch(case: Case, run: Run, lab: Lab) -> Iterator[Blocker]:
    calls = recorded_calls(case, lab.toolchain, run)
    distinct: dict[object, Call] = {}
    for call in calls.calls:
        distinct.setdefault((call.name, call.source, tuple(calls.tensors[number].dtype for number in call.reads)), call)

    def fails(group: Sequence[Call]) -> Failure | None:
        with tempfile.TemporaryDirectory(prefix="triage-") as folder:
            return lab.run(case_of(calls.apart(group), case, Path(folder)), "model-run").failure

    for call, failure in sift(list(distinct.values()), fails):
        if failure.kind in ("unsupported-export-op", "export-error"):
            yield Blocker(failure.op or call.name, failure, call.module, short_source(call.source))
