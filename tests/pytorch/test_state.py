"""A model that changes in each call is compared over several."""

import runpy

import numpy as np
import pytest

from tests.support.torch_scripts import caller_of, exporting, fixed, in_a_suite, module_script

BUFFERS = "self.register_buffer('keys', torch.zeros(9, 4)); self.register_buffer('at', torch.zeros(1).long())"
RUNNING = "self.keys.index_copy_(0, self.at, x[:1]); self.at.add_(1); return x @ self.keys.T"
AT_A_POSITION = "self.keys[at] = x[:1]; return x @ self.keys.T"


def result_of(script, mode):
    return in_a_suite(script, exporting(mode=mode))


@pytest.mark.parametrize(
    ("mode", "init", "body", "arguments"),
    [
        ("onnx", BUFFERS, RUNNING, "x"),
        ("direct", BUFFERS, AT_A_POSITION, "x, at"),
        ("direct", "self.calls = 0", "self.calls += 1; return x * self.calls", "x"),
    ],
    ids=["onnx", "a position", "a number"],
)
def test_a_frozen_state_is_the_users_to_mend(mode, init, body, arguments):
    inputs = "inputs = (x, torch.tensor([0]))" if "at" in arguments else "inputs = x"
    result = result_of(module_script(body, inputs, arguments, init), mode)
    assert (result.failure.reason.kind, result.failure.owner, result.repro) == ("state", "user", None)
    assert (result.advice.action, result.run.agreement.samples[-1].values) == ("fix-model", "call 2")


@pytest.mark.whole
def test_turbine_keeps_the_state_in_globals():
    script = module_script("self.keys.add_(x[0]); return x @ self.keys.T", "inputs = x", init=BUFFERS)
    result = result_of(script, "turbine")
    assert (result.failure, result.run.agreement.samples[-1].values) == (None, "call 4")


def test_a_change_that_no_output_shows_passes():
    script = module_script("self.at.add_(1); return x * 2", "inputs = x", init=BUFFERS)
    result = result_of(script, "direct")
    assert (result.failure, result.run.agreement.samples[-1].values) == (None, "call 4")


def test_a_cache_object_is_an_input():
    cache = "class Cache:\n    def __init__(self, keys):\n        self.layers = [{'keys': keys}]\n"
    body = "cache.layers[0]['keys'] = torch.cat([cache.layers[0]['keys'], x]); return x.sum(), cache"
    result = result_of(module_script(body, cache + "inputs = x, Cache(torch.rand(5, 4))", "x, cache"), "direct")
    assert (result.failure, result.run.agreement.samples[0].shapes) == (None, ((3, 4), (5, 4)))
    assert np.load(result.run.expected[1].file).shape == (8, 4)


@pytest.mark.parametrize("mode", ["direct", pytest.param("onnx", marks=pytest.mark.whole)])
def test_fix_makes_the_state_explicit_and_its_caller_carries_it(mode):
    import torch

    found = fixed(script := module_script(RUNNING, "inputs = x", init=BUFFERS), mode=mode)
    assert found.changes == ["the state as inputs and outputs"]
    ours, theirs = caller_of(found), runpy.run_path(script)["model"]
    inputs = np.random.default_rng(0).random((6, 3, 4), np.float32)
    expected = [theirs(torch.from_numpy(x)).numpy() for x in inputs]
    np.testing.assert_allclose([ours(x).output for x in inputs], expected, 1e-5)
    ours.reset()
    np.testing.assert_allclose(ours(inputs[0]).output, expected[0], 1e-5)
