"""The table of remedies, the least invasive first. Each looks at the failure's reason, and proposes what fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from triage.remedies import exports, flags, releases, replacements, shapes
from triage.remedies.change import Change, Situation


@dataclass(frozen=True)
class Remedy:
    propose: Callable[[Situation], Iterator[Change]]
    applies: Callable[[Situation], object]
    only_to_fix: bool = False
    """It costs downloads or exports, which `run` does not spend on a workaround."""


def _in_the_export(it: Situation) -> bool:
    return it.failure.stage == "model-run"


def _past_the_export(it: Situation) -> bool:
    return not _in_the_export(it)


def _in_onnx(it: Situation) -> bool:
    return _past_the_export(it) and it.run.onnx is not None


def _about_shapes(it: Situation) -> bool:
    return _in_onnx(it) and shapes.may_help(it)


def _exported(it: Situation) -> bool:
    return it.case.format == "pytorch" and _past_the_export(it)


REMEDIES = (
    # Settings
    Remedy(flags.without_a_flag, _past_the_export),
    Remedy(flags.a_named_target, _past_the_export),
    Remedy(exports.a_newer_opset, _in_the_export),
    Remedy(exports.a_newer_opset, lambda it: _exported(it) and it.reason == "opset", only_to_fix=True),
    Remedy(exports.the_other_exporter, _in_the_export),
    Remedy(shapes.another_opset, _in_onnx),
    Remedy(flags.an_importer_flag, _in_onnx),
    Remedy(flags.a_compiler_flag, _past_the_export),
    Remedy(releases.the_latest_iree, _past_the_export),
    # The model, which takes the same inputs as before
    Remedy(exports.a_decomposition, lambda it: it.case.format == "pytorch"),
    Remedy(exports.a_translation, _in_the_export),
    Remedy(shapes.declared_ranks, _in_onnx),
    Remedy(shapes.folding, _about_shapes),
    Remedy(replacements.widening_cast, _in_onnx),
    Remedy(replacements.equivalent_form, _in_onnx),
    Remedy(replacements.explicit_broadcasts, _in_onnx),
    Remedy(replacements.function_body, _in_onnx),
    Remedy(exports.the_other_exporter, _exported, only_to_fix=True),
    # The model, for some of its inputs only
    Remedy(shapes.declared_sizes, _in_onnx),
    Remedy(replacements.narrowing_cast, _in_onnx),
    Remedy(shapes.static_shapes, _about_shapes),
    Remedy(shapes.constant_inputs, _about_shapes),
    Remedy(replacements.after(shapes.static_shapes), _in_onnx),
    Remedy(replacements.after(shapes.constant_inputs), _in_onnx),
    # Last resorts
    Remedy(releases.the_torch_at_hand, _in_the_export),
    Remedy(releases.an_older_iree, _past_the_export, only_to_fix=True),
)


def changes_for(it: Situation, *, to_fix: bool) -> Iterator[Change]:
    for remedy in REMEDIES:
        if (to_fix or not remedy.only_to_fix) and remedy.applies(it):
            yield from remedy.propose(it)
