"""Run one model through the API with nothing after the stages, or a module with the plain command."""

import subprocess

import numpy as np

from triage import api
from triage.toolchains import Toolchain

ONLY_STAGES = api.Settings(reduce=False, diagnosis_time=0)


def run(model, given=None, settings=ONLY_STAGES):
    suite = api.run(model, given=given, settings=settings)
    return suite.result(suite.rows[0].name)


def module_gives(module, *inputs, results=1):
    for index, array in enumerate(inputs):
        np.save(f"in{index}.npy", array)
    flags = [*(f"--input=@in{i}.npy" for i in range(len(inputs))), *(f"--output=@out{i}.npy" for i in range(results))]
    tool = Toolchain().iree.require("iree-run-module", native=True)
    subprocess.run([tool, f"--module={module}", *flags], check=True, capture_output=True)
    return [np.load(f"out{index}.npy") for index in range(results)]
