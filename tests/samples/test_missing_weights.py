import pytest

from triage.trials.mlir_as_given import filled

OP = "%0 = arith.constant dense_resource<bias> : tensor<1xf32>\n"


@pytest.mark.parametrize("entry", ['{ bias: "0x04" }', '{\n  bias: "0x04"\n}', '{ a: "0x04", bias : "0x04" }'])
def test_weights_that_are_there_stay_however_they_are_laid_out(entry):
    text = f"{OP}{{-# dialect_resources: {{ builtin: {entry} }} #-}}"
    assert filled(text) == text
    assert "dense_resource" not in filled(text.replace("bias:", "other:").replace("bias :", "other :")).split("\n")[0]
