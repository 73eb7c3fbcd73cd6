"""Remedies that export a PyTorch model in another way."""

import re
from collections.abc import Callable, Iterator

from triage.case import Case
from triage.pytorch.exporting.lines import BITWISE_OPSET, SYMBOLICS, SYMBOLICS_OPSET
from triage.remedies.remedy import Remedy, Situation

_OPSETS = (18, 20)
ATEN_OP = re.compile(r"(?:torch\.)?(?:aten|prims)(?:::|\.)(\w+)")


def _with_export(**changes: object) -> Callable[[Case], Case]:
    return lambda case: case.with_export(**changes)


def with_one_more(field: str, op: str, **changes: object) -> Callable[[Case], Case]:
    """It adds to what the case has then, so that an earlier change can be taken back without it."""
    return lambda case: case.with_export(**{field: (*getattr(case.options.export, field), op)}, **changes)


def _exporter(situation: Situation) -> str | None:
    return situation.failure.details.get("exporter") or situation.exported.exporter


def _aten_op(situation: Situation) -> str | None:
    found = ATEN_OP.match(situation.failure.op or "")
    return found[1] if found else None


def a_newer_opset(situation: Situation) -> Iterator[Remedy]:
    now = situation.failure.details.get("opset") or situation.case.options.export.opset or 0
    for opset in _OPSETS if situation.case.route == "onnx" else ():
        if opset > now:
            yield Remedy(
                f"--opset {opset}",
                edit=_with_export(opset=opset),
                fits_the_repro=situation.run.onnx is None or situation.failure.stage == "model-run",
            )


def the_other_exporter(situation: Situation) -> Iterator[Remedy]:
    in_the_export, exporter = situation.failure.stage == "model-run", _exporter(situation)
    for other in (other for other in ("dynamo", "torchscript") if other != exporter and situation.case.route == "onnx"):
        yield Remedy(f"--exporter {other}", edit=_with_export(exporter=other), fits_the_repro=in_the_export)


def another_route(situation: Situation) -> Iterator[Remedy]:
    """The two without ONNX share an importer, so ONNX has only one of them to go to."""
    others = {"direct": ("turbine", "onnx"), "turbine": ("direct", "onnx"), "onnx": ("direct",)}[situation.case.route]
    for route in (route for route in others if route not in situation.routes):
        yield Remedy(f"--mode {route}", edit=_with_export(mode=route), fits_the_repro=False)


def a_translation(situation: Situation) -> Iterator[Remedy]:
    """For the TorchScript exporter, which cannot take a decomposed program."""
    export = situation.case.options.export
    if (
        (op := _aten_op(situation)) in SYMBOLICS
        and op not in export.symbolics
        and _exporter(situation) == "torchscript"
    ):
        now = situation.failure.details.get("opset") or export.opset or 0
        # Old releases of torch write some invalid ops at opset 18, so the model's own is tried first.
        least = BITWISE_OPSET if op in ("bitwise_or", "bitwise_xor") else SYMBOLICS_OPSET
        for opset in dict.fromkeys([max(now, least), max(now, BITWISE_OPSET)]):
            edit = with_one_more("symbolics", op, opset=opset)
            yield Remedy(f"a translation of aten::{op}, at opset {opset}", edit=edit)
