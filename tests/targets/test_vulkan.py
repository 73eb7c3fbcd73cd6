"""A GPU back end, on lavapipe."""

import pytest

from tests.support.faults import FAULTS, NO_REPRO, given, once
from tests.support.places import needs
from tests.support.running import run
from triage import api

pytestmark = needs("lavapipe")


def test_a_module_is_compared_on_vulkan():
    assert run(FAULTS / "head.onnxtxt", once(backend="vulkan-spirv")).run.agreement


@pytest.mark.whole
def test_an_op_that_is_wrong_only_on_the_gpu_gets_another_form_and_a_word_on_the_driver():
    fix = api.fix(FAULTS / "depthwise.onnxtxt", given=given(backend="vulkan-spirv"), settings=NO_REPRO)
    assert fix.runs and "shifted products" in fix.changes[0] and "vulkan" in " ".join(fix.compile_flags)
    (note,) = (note for note in fix.notes if "Only on this target" in note)
    assert "llvmpipe" in note and "Mesa" in note and "driver may be at fault" in note
