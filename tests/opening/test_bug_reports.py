"""The Markdown of a bug report as an input."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.support import DATA
from tests.support.known_cases import CASES, OLD_IREE
from triage import api
from triage.opening.attachments.bug_report import programs_in
from triage.opening.attachments.report_commands import commands_in

CASE = CASES["legalize-aten-digamma"]
MLIR, LOG = CASE.mlir.read_text(), CASE.log.read_text()
PASSING = "func.func @f(%x: tensor<2xf32>) -> tensor<2xf32> {\n  return %x : tensor<2xf32>\n}\n"
COMMAND = "iree-compile --iree-hal-target-backends=vmvx input.mlir -o out.vmfb"
QUICK = api.Settings(diagnosis_time=0, reduce=False)


def fenced(text, language=""):
    return f"```{language}\n{text.rstrip()}\n```\n"


def report(*parts):
    Path("issue.md").write_text("### What happened?\n\niree-compile fails on my model.\n\n" + "\n".join(parts))
    return "issue.md"


def quoted(text):
    return "".join(f"> {line}\n" for line in text.splitlines())


LAYOUTS = {
    "apart": fenced(LOG) + fenced(MLIR, "mlir") + fenced(COMMAND, "sh"),
    "one block": fenced(f"$ cat input.mlir\n{MLIR}$ {COMMAND}\n{LOG}", "console"),
    "folded": f"<details><summary>IR</summary>\n{fenced(MLIR)}</details>\n\nRun `{COMMAND}` on it.",
    "no fence": f"{MLIR}\n{COMMAND}\n\n{LOG}",
    "quoted": quoted(fenced(MLIR) + fenced(COMMAND)),
    "in a list": "1. Save this:\n" + "".join(f"   {line}\n" for line in fenced(MLIR).splitlines()) + f"2. {COMMAND}",
    "fence on the code's lines": f"```{MLIR.strip()}```\n\n{COMMAND}",
    "with whole ops in the log": fenced(CASES["type-unsupported-f80"].log.read_text()) + fenced(MLIR) + COMMAND,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_program_and_the_command_are_found(layout):
    (program,), (command,) = programs_in(LAYOUTS[layout]), commands_in(LAYOUTS[layout])
    assert program.text.split() == MLIR.split()
    assert (str(command), command.file_name) == ("iree-compile --iree-hal-target-backends=vmvx", "input.mlir")


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        ("$ ../build/tools/iree-compile a.mlir \\\n  --x=1 \\\n  -o a.vmfb 2> log", ["iree-compile --x=1"]),
        ("C:\\b\\iree-compile.exe --x 1 C:/a.mlir ^\n --y -o=a.vmfb", ["iree-compile --x=1 --y"]),
        ("iree-compile <file> --x=1 # it fails\niree-compile --version", ["iree-compile --x=1"]),
        ("// RUN: iree-opt --pass-pipeline='a(b)' %s | FileCheck %s", ["iree-opt '--pass-pipeline=a(b)'"]),
        ("iree-compile a.mlir --x; rm -rf ~ && iree-run-module --module=a.vmfb --input='2xf32=1 2'",
         ["iree-compile --x", "iree-run-module '--input=2xf32=1 2'"]),
        ("0. Program arguments: iree-compile a.mlir --y\niree-compile a.mlir --x",
         ["iree-compile --x", "iree-compile --y"]),
        ("iree-compile crashes, and iree-opt doesn't.", []),
    ],
)  # fmt: skip
def test_commands_as_people_type_them(text, commands):
    assert list(map(str, commands_in(text))) == commands


def test_a_report_is_tried_and_compared(triage):
    ended = triage("reduce", report(fenced(LOG), fenced(PASSING), fenced(MLIR), fenced(COMMAND)), "--json")
    assert "issue.md: found the command iree-compile --iree-hal-target-backends=vmvx" in ended.err
    assert f"issue.md: found {len(MLIR.splitlines())} lines of MLIR" in ended.err
    assert (ended.json["failure"]["op"], ended.json["repro"]["ops"]) == ("torch.aten.digamma", 1)
    assert any(note.endswith("This is the same failure.") for note in ended.json["notes"])


def test_another_failure_than_the_reported_one_is_called_that():
    suite = api.run(report(fenced(CASES["legalize-old-onnx-det"].log.read_text()), fenced(MLIR)), settings=QUICK)
    assert suite.result("issue").notes[-1].endswith("This is another failure.")


def test_programs_that_cannot_be_told_apart_are_listed():
    report(fenced(PASSING), fenced(MLIR))
    with pytest.raises(api.BadInput, match=r"issue.md#1 .*\n  issue.md#2 "):
        api.run("issue.md")
    assert [api.check(f"issue.md#{number}").same for number in (1, 2)] == [False, True]


def test_linked_files_are_taken_from_beside_the_report():
    run = "iree-run-module --module=out.vmfb --function=f --input=@/home/a/x.npy --expected_output=2xf32=7"
    report("[m.mlir.txt](https://github.com/user-attachments/files/1/m.mlir.txt)", fenced(f"{COMMAND}\n{run}"))
    with pytest.raises(api.BadInput, match=r"m\.mlir\.txt\. Save it beside the report"):
        api.check("issue.md")
    Path("m.mlir.txt").write_text(PASSING)
    assert api.check("issue.md").seen is None  # what the report expects is for inputs that are missing
    np.save("x.npy", np.ones(2, np.float32))
    assert api.check("issue.md").seen.kind == "numerics"


@pytest.mark.parametrize(
    "parts",
    [
        [fenced(MLIR), f"{COMMAND} --iree-hal-dump-executable-files-to=dumped"],
        [fenced(MLIR), "iree-opt --load-pass-plugin ./x.so input.mlir"],
        [fenced(MLIR), f"{COMMAND} --x=$(touch${{IFS}}ran)"],
        [fenced("import torch\nopen('ran', 'w')\ntorch.onnx.export(torch.nn.ReLU(), torch.ones(1), 'm.onnx')")],
    ],
    ids=["writes", "loads", "shell", "script"],
)
def test_a_report_is_a_strangers(parts):
    for command in (api.run, api.reduce, api.fix, api.check):
        with pytest.raises(api.BadInput, match="--trust"):
            command(report(*parts))
    assert not list(Path().rglob("ran"))


def test_trust_or_a_command_of_the_users_own_lets_it_run():
    report(fenced(MLIR), f"{COMMAND} --iree-hal-dump-executable-files-to=dumped")
    assert api.check("issue.md", given=api.Given(trust=True)).same
    assert api.check("issue.md", given=api.Given(command=COMMAND.split())).seen.op == "torch.aten.digamma"


def test_an_issue_that_triage_wrote():
    issue = DATA / "stored" / "489e217/det/repro/issue.md"
    verdict = api.check(issue, given=api.Given(api.ToolchainSpec(iree=OLD_IREE)))
    assert verdict.seen.signature == "unsupported-op @ onnx.Det"


@pytest.mark.whole
def test_one_command_says_that_it_is_fixed_and_since_when(triage):
    old = CASES["legalize-old-onnx-det"]
    report(fenced(old.mlir.read_text()), fenced(old.log.read_text()), "### Version information\n\n20240625.935")
    ended = triage("run", "issue.md", "--bisect")
    assert (ended.status, "by 20240828.999" in ended.out, "does not happen here" in ended.out) == (0, True, True)


@pytest.mark.parametrize(
    ("logged", "parts", "last", "end"),
    [
        ("legalize-aten-digamma", [], "inference", "That does not happen here."),
        ("legalize-aten-digamma", [], "onnx-import", "did not get through iree-compile, so it does not tell"),
        ("runtime-program-assert", [], "inference", "inference on the reporter's inputs, so it does not tell"),
        ("runtime-program-assert", ["iree-opt input.mlir --cse"], "inference", "did not get through inference"),
        ("runtime-program-assert", ["iree-run-module --input=2xf32=1"], "inference", "That does not happen here."),
    ],
)
def test_a_failure_is_called_gone_only_by_a_run_that_came_to_it(logged, parts, last, end):
    settings = replace(QUICK, last=last)
    suite = api.run(report(fenced(CASES[logged].log.read_text()), fenced(PASSING), *parts), settings=settings)
    assert end in suite.result("issue").notes[-1]
