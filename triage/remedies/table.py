"""The table of remedies, the least invasive first. Each looks at the failure's reason, and proposes what fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from triage.batches import Screen, screened, take_all
from triage.remedies import valid_sizes
from triage.remedies.kinds import exports, replacements, settings, shapes
from triage.remedies.remedy import Remedy, Situation


@dataclass(frozen=True)
class RemedyKind:
    propose: Callable[[Situation], Iterator[Remedy]]
    applies: Callable[[Situation], object]
    only_to_fix: bool = False
    """It costs downloads or exports, which `run` does not spend on a workaround."""


def _in_the_export(situation: Situation) -> bool:
    return situation.failure.stage == "model-run"


def _past_the_export(situation: Situation) -> bool:
    return not _in_the_export(situation)


def _in_onnx(situation: Situation) -> bool:
    return _past_the_export(situation) and situation.run.onnx is not None


def _in_a_file_of_onnx(situation: Situation) -> bool:
    return situation.case.is_onnx


def _about_shapes(situation: Situation) -> bool:
    return _in_onnx(situation) and shapes.may_help(situation)


def _may_lack_a_shape(situation: Situation) -> bool:
    return _in_onnx(situation) and shapes.may_lack_a_shape(situation)


def _went_wrong_as_a_file(situation: Situation) -> bool:
    """Tell whether the module ran wrong, and can be tried at other sizes without a new export."""
    return situation.failure.stage == "inference" and not situation.case.is_pytorch


def _will_be_static(situation: Situation) -> bool:
    """Tell whether `--speed` will fix the user's sizes in any case, which spares the bugs of dynamic ones."""
    case = situation.case
    return bool(case.options.max_slowdown and (case.options.input_shapes or case.inputs)) and _about_shapes(situation)


def _exported(situation: Situation) -> bool:
    return situation.case.is_pytorch and _past_the_export(situation)


def _of_pytorch(situation: Situation) -> bool:
    return situation.case.is_pytorch


REMEDIES = (
    RemedyKind(shapes.static_shapes, _will_be_static, only_to_fix=True),
    # Settings
    RemedyKind(settings.its_own_release, _past_the_export),
    RemedyKind(exports.persistent_buffers, lambda situation: situation.failure.kind == "import-error"),
    RemedyKind(exports.copied_constants, _in_the_export),
    RemedyKind(exports.without_dynamo, _in_the_export),
    RemedyKind(exports.attention_with_plain_strides, _in_the_export),
    RemedyKind(settings.without_a_flag, _past_the_export),
    RemedyKind(settings.a_named_target, _past_the_export),
    RemedyKind(exports.a_newer_opset, _in_the_export),
    RemedyKind(
        exports.a_newer_opset, lambda situation: _exported(situation) and situation.reason == "opset", only_to_fix=True
    ),
    RemedyKind(exports.the_other_exporter, _in_the_export),
    RemedyKind(shapes.another_opset, _in_onnx),
    RemedyKind(settings.an_importer_flag, _in_onnx),
    RemedyKind(settings.a_compiler_flag, _past_the_export),
    RemedyKind(settings.the_latest_iree, _past_the_export),
    # The model, which takes the same inputs as before
    RemedyKind(exports.both_branches, _in_the_export),
    RemedyKind(exports.another_form_of_the_op, _of_pytorch),
    RemedyKind(exports.a_translation, _in_the_export),
    RemedyKind(shapes.declared_ranks, _may_lack_a_shape),
    RemedyKind(shapes.true_output_ranks, _in_a_file_of_onnx, only_to_fix=True),
    RemedyKind(shapes.folding, _about_shapes),
    RemedyKind(replacements.lossless, _in_onnx),
    RemedyKind(exports.another_implementation, _of_pytorch, only_to_fix=True),
    RemedyKind(exports.explicit_state, _of_pytorch, only_to_fix=True),
    RemedyKind(exports.the_other_exporter, _exported, only_to_fix=True),
    RemedyKind(exports.another_route, _of_pytorch, only_to_fix=True),
    # The model, for some of its inputs only
    RemedyKind(shapes.declared_sizes, _may_lack_a_shape),
    RemedyKind(replacements.narrowing_cast, _in_onnx),
    RemedyKind(valid_sizes.a_part_of_the_sizes, _went_wrong_as_a_file, only_to_fix=True),
    RemedyKind(shapes.static_shapes, _about_shapes),
    RemedyKind(shapes.constant_inputs, _about_shapes),
    RemedyKind(replacements.after(shapes.static_shapes), _in_onnx),
    RemedyKind(replacements.after(shapes.constant_inputs), _in_onnx),
    RemedyKind(exports.fewer_inputs, _of_pytorch, only_to_fix=True),
    # Last resorts
    RemedyKind(settings.the_torch_at_hand, _in_the_export),
    RemedyKind(settings.an_older_iree, _past_the_export, only_to_fix=True),
)


def changes_for(situation: Situation, *, to_fix: bool, screen: Screen[Remedy] = take_all) -> Iterator[Remedy]:
    """Yield the remedies that fit. Where one kind proposes many, `screen` is asked about them together."""
    if situation.reason == "state":
        yield from exports.explicit_state(situation)
        return
    for remedy in REMEDIES:
        if (to_fix or not remedy.only_to_fix) and remedy.applies(situation):
            yield from screened(remedy.propose(situation), screen)


def replacements_for(situation: Situation) -> Iterator[Remedy]:
    """Yield the remedies that compute the failing op in another way, and so differ in speed."""
    if _in_onnx(situation):
        yield from replacements.equivalent_form(situation)
        yield from replacements.form_for_speed(situation)
        yield from replacements.function_body(situation)
