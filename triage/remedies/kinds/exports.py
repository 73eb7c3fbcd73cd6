"""Remedies for a PyTorch model: export it in another way, or change it before the export, or its graph after."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from triage.case import Case
from triage.failures.failure import NO_LOWERING
from triage.programs.mlir.files import head_of
from triage.pytorch.exporting.lines import BITWISE_OPSET, FORMS, SYMBOLICS, SYMBOLICS_OPSET
from triage.remedies.remedy import Remedy, Situation

_OPSETS = (18, 20)
ATEN_OP = re.compile(r"(?:torch\.)?(?:aten|prims)(?:::|\.)(\w+)")

_ABOUT_STRIDES = re.compile(r"\bview\b.*\bstrides?\b")
_MOST_SUSPECTS = 4
_EVERYWHERE = ("view", "permute", "expand", "clone", "size", "unsqueeze", "_assert_tensor_metadata")


def _with_export(**changes: object) -> Callable[[Case], Case]:
    return lambda case: case.with_export(**changes)


def with_one_more(field: str, op: str, **changes: object) -> Callable[[Case], Case]:
    """Make an edit that adds an op to a setting of the export.

    It adds to what the case has then, so that an earlier change can be taken back without it.
    """
    return lambda case: case.with_export(**{field: (*getattr(case.options.export, field), op)}, **changes)


def _exporter(situation: Situation) -> str | None:
    return situation.failure.details.get("exporter") or situation.exported.exporter


def _aten_op(situation: Situation) -> str | None:
    found = ATEN_OP.match(situation.failure.op or "")
    return found[1] if found else None


def a_newer_opset(situation: Situation) -> Iterator[Remedy]:
    now = situation.failure.details.get("opset") or situation.case.options.export.opset or 0
    # An error about strides arises in PyTorch's own graph, before any opset matters.
    may_help = situation.case.route == "onnx" and not _ABOUT_STRIDES.search(situation.failure.message)
    for opset in _OPSETS if may_help else ():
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
    """Propose the routes of export that have not been tried.

    The two without ONNX share an importer, so ONNX has only one of them to go to.
    """
    others = {"direct": ("turbine", "onnx"), "turbine": ("direct", "onnx"), "onnx": ("direct",)}[situation.case.route]
    for route in (route for route in others if route not in situation.routes):
        yield Remedy(f"--mode {route}", edit=_with_export(mode=route), fits_the_repro=False)


def a_translation(situation: Situation) -> Iterator[Remedy]:
    """Propose a translation of the op for the TorchScript exporter, which cannot take a decomposed program."""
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


def _change(situation: Situation, name: str, text: str, **costs: Any) -> Iterator[Remedy]:
    if name not in situation.case.options.export.changes:
        yield Remedy(text, edit=with_one_more("changes", name), fits_the_repro=False, **costs)


def _suspects(situation: Situation) -> list[str]:
    """The op that failed may only be a part of one in the graph, so those of the repro count too."""
    text, repro = f"{situation.failure.op} ", situation.repro
    if repro and situation.case.route != "onnx" and repro.path.suffix in (".mlir", ".py"):
        text += head_of(repro.path).decode(errors="replace")
    ops = list(dict.fromkeys(ATEN_OP.findall(text)))
    if in_the_graph := {name for op in situation.exported.ops for name in ATEN_OP.findall(op)}:
        ops = [op for op in ops if op in in_the_graph]
    return sorted(ops, key=lambda op: op in _EVERYWHERE)[:_MOST_SUSPECTS]


def explicit_state(situation: Situation) -> Iterator[Remedy]:
    if situation.exported.state:
        yield from _change(situation, "explicit-state", "the state as inputs and outputs")


def persistent_buffers(situation: Situation) -> Iterator[Remedy]:
    if situation.exported.has_hidden_buffers and situation.case.route == "direct":
        yield from _change(situation, "persistent-buffers", "all buffers persistent")


def without_dynamo(situation: Situation) -> Iterator[Remedy]:
    if situation.exported.is_strict and situation.exported.phase == "export":
        yield from _change(situation, "non-strict", "an export that is not strict")


def another_form_of_the_op(situation: Situation) -> Iterator[Remedy]:
    """Propose triage's own form of an op, or torch's decomposition of it or of the op that it came from."""
    export, is_onnx = situation.case.options.export, situation.case.route == "onnx"
    exporter, facts = {"exporter": "dynamo"} if is_onnx else {}, situation.exported
    for op in _suspects(situation):
        if op in FORMS and op not in export.forms and (op not in ("abs", "mul") or facts.is_complex):
            edit = with_one_more("forms", op, **exporter)
            yield Remedy(f"aten::{op} {FORMS[op]}", edit=edit, fits_the_repro=False)
        if op not in (*export.decompose, *export.forms) and (facts.decomposable is None or op in facts.decomposable):
            edit = with_one_more("decompose", op, **exporter)
            yield Remedy(f"aten::{op} as torch decomposes it", edit=edit, fits_the_repro=False)


def copied_constants(situation: Situation) -> Iterator[Remedy]:
    if "Heterogeneous lists" in situation.failure.message:
        yield from _change(situation, "copied-constants", "copies of the constants in lists of tensors")


def both_branches(situation: Situation) -> Iterator[Remedy]:
    if "torch.cond" in situation.exported.ops:
        yield from _change(situation, "both-branches", "torch.cond as both branches and a choice")


def _is_about_one_op(situation: Situation) -> bool:
    """Tell whether the failure lies in one op, so that other shapes would not help. Each try costs an export."""
    return situation.reason == NO_LOWERING or situation.failure.kind in ("import-error", "unsupported-export-op")


def another_implementation(situation: Situation) -> Iterator[Remedy]:
    if situation.exported.has_experts:
        yield from _change(situation, "batched-experts", "the experts as batched products")
    may_be_attention = not _is_about_one_op(situation) or "attention" in (situation.failure.op or "")
    if situation.exported.has_attention and may_be_attention:
        yield from _change(situation, "eager-attention", "eager attention")


def attention_with_plain_strides(situation: Situation) -> Iterator[Remedy]:
    """Propose eager attention for an export that stops at a view. The fused one has other strides once decomposed."""
    if situation.exported.has_attention and _ABOUT_STRIDES.search(situation.failure.message):
        yield from _change(situation, "eager-attention", "eager attention")


def fewer_inputs(situation: Situation) -> Iterator[Remedy]:
    """Propose to give up the cache or the dynamic sizes, on the route that the user chose.

    The others have been tried without such a loss.
    """
    if _is_about_one_op(situation) or situation.routes - {situation.case.route}:
        return
    if situation.exported.generates:
        limit = "It has no cache, so each new token costs a call on all tokens."
        yield from _change(situation, "no-cache", "no cache", limit=limit, gives_up="without its cache")
    if situation.exported.is_dynamic:
        limit = "It takes only inputs of the example's sizes."
        costs = {"limit": limit, "gives_up": "only at fixed sizes", "fixes_sizes": True}
        yield from _change(situation, "static", "an export with static shapes", **costs)
