"""Remedies for a PyTorch model that keep its route: they change the model before the export, or its graph after."""

from collections.abc import Iterator

from triage.failures.reason import NO_LOWERING
from triage.programs.mlir.files import head_of
from triage.pytorch.exporting.form_names import FORMS
from triage.remedies.exports import ATEN_OP, with_one_more
from triage.remedies.remedy import Remedy, Situation

_MOST_SUSPECTS = 4
_EVERYWHERE = ("view", "permute", "expand", "clone", "size", "unsqueeze", "_assert_tensor_metadata")


def _change(situation: Situation, name: str, text: str, limit: str | None = None) -> Iterator[Remedy]:
    if name not in situation.case.options.export.changes:
        yield Remedy(text, edit=with_one_more("changes", name), limit=limit, fits_the_repro=False)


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
    """triage's own form of an op, or torch's decomposition of it, or the op that it was decomposed from."""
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
    """Then other shapes would not help, and each try costs an export."""
    return situation.reason == NO_LOWERING or situation.failure.kind in ("import-error", "unsupported-export-op")


def another_implementation(situation: Situation) -> Iterator[Remedy]:
    if situation.exported.has_experts:
        yield from _change(situation, "batched-experts", "the experts as batched products")
    may_be_attention = not _is_about_one_op(situation) or "attention" in (situation.failure.op or "")
    if situation.exported.has_attention and may_be_attention:
        yield from _change(situation, "eager-attention", "eager attention")


def fewer_inputs(situation: Situation) -> Iterator[Remedy]:
    """On the route that the user chose. The others have been tried without such a loss."""
    if _is_about_one_op(situation) or situation.routes - {situation.case.route}:
        return
    if situation.exported.generates:
        limit = "It has no cache, so each new token costs a call on all tokens."
        yield from _change(situation, "no-cache", "no cache", limit)
    if situation.exported.is_dynamic:
        limit = "It takes only inputs of the example's sizes."
        yield from _change(situation, "static", "an export with static shapes", limit)
