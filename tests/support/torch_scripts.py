"""Small PyTorch scripts, and quick ways to run them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

from triage import api
from triage.case import Case
from triage.commands.suite_task import Task, perform
from triage.opening.models import open_model
from triage.toolchains import Toolchain
from triage.trials.trial import Shortcuts

MODEL = """import torch

class Inner(torch.nn.Module):
    def forward(self, x):
        {body}

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.blocks = torch.nn.Linear(24, 24, False), torch.nn.Sequential(torch.nn.ReLU(), Inner())

    def forward(self, x):
        return {{"logits": self.blocks(self.first(x)) + 1}}

model, x = Net(), torch.randn(3, 24)
"""


UNPACK = "return torch.bitwise_and(torch.bitwise_xor(x.int(), x.int() + 1), 15).float()"


def script(body="return x.tanh()", ending="inputs = (x,)"):
    Path("net.py").write_text(MODEL.format(body=body) + ending + "\n")
    return "net.py"


def exporting(**export):
    return api.Given(options=api.Options(export=api.Export(**export)))


def in_a_suite(model, given, **settings):
    """A suite forks its exports from one warm interpreter, which saves each test the import of torch."""
    task = Task(
        given.applied_to(Case(open_model(model))), given.toolchain, api.Settings(keep_artifacts=True, **settings)
    )
    return perform(task, Toolchain(given.toolchain), Shortcuts(warm=True))


def fails_under_plain_python(result, python=sys.executable):
    text = result.repro.path.read_text()
    assert re.findall(r"^(?:import|from) (\w+)", text, re.MULTILINE) == ["torch"]
    assert len(text.splitlines()) <= 25
    ended = subprocess.run([python, result.repro.path], capture_output=True, text=True)
    Path("plain.log").write_text(ended.stderr)
    return ended.returncode != 0 and result.failure.is_repeated_by(api.classify("plain.log")[0])


def module_script(body, ending, arguments="x", init="pass"):
    """`body` is on line 8."""
    Path("net.py").write_text(
        "import torch\n\nclass Net(torch.nn.Module):\n    def __init__(self):\n        super().__init__()\n"
        f"        {init}\n    def forward(self, {arguments}):\n        {body or 'pass'}\n\n"
        f"model, x = Net(), torch.rand(3, 4)\n{ending}\n"
    )
    return "net.py"


def fixed(model, **export):
    found = api.fix(model, given=exporting(**export), settings=api.Settings(reduce=False))
    assert found.runs, (found.remaining, found.notes)
    return found


def caller_of(found):
    return runpy.run_path(str(found.caller))["Model"]()
