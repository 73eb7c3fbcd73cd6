"""Each command in the manual is run, and prints what the manual shows, unless its block starts with `# example`."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from markdown_it import MarkdownIt

from tests.support import ROOT, builders
from triage.cli import triage as command_line

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES.remove(ROOT / "docs/example-issue.md")  # what triage wrote, not a page of instructions
QUICK = ("classify", "reduce")
WORKFLOW = ROOT / "examples/suite-workflow.yml"
EXITS_WITH_1 = re.compile(r"triage run (?!examples/issue\.md|.* --module |whisper-base +#)|triage check")
"""Each of these commands in the manual finds a failure. All others exit with 0."""


def blocks(page):
    fences = (token for token in MarkdownIt().parse(page.read_text()) if token.type == "fence")
    return [(token.info, token.content.replace("\\\n", "")) for token in fences if token.info in ("sh", "console")]


def commands(language, text):
    """Each with the lines that it is said to print."""
    if language == "sh":
        return [(line, []) for line in text.splitlines() if line.strip()]
    return [(part.splitlines()[0], part.splitlines()[1:]) for part in re.split(r"(?m)^\$ ", text)[1:]]


def in_bash(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["bash", "-ec", script], env=os.environ | {"PATH": path}, capture_output=True, text=True)


def as_pattern(line):
    """Times vary, and `...` stands for anything."""
    parts = (re.escape(" ".join(part.split())) for part in re.sub(r"\d+\.\d s$", "...", line).split("..."))
    return ".*".join(parts)


def has_commands_to_run(page):
    return any(not text.startswith("# example") for _, text in blocks(page))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[] if page.stem in QUICK else [pytest.mark.whole])
        for page in filter(has_commands_to_run, PAGES)
    ],
)
def test_a_page_prints_what_it_shows(page):
    for name in ("examples", "tests/cases", "benchmarks/known_changes"):
        shutil.copytree(ROOT / name, name)
    for language, text in blocks(page):
        for command, shown in [] if text.startswith("# example") else commands(language, text):
            if command.startswith("scripts/test"):
                continue  # this is it
            ended = in_bash(re.sub(r"^(scripts|\.venv/bin)/", "", command))
            printed = "\n".join(" ".join(line.split()) for line in (ended.stderr + ended.stdout).splitlines())
            assert ended.returncode == int(bool(EXITS_WITH_1.search(command))), f"{command}\n{printed}"
            assert [line for line in shown if not re.search(f"(?m)^{as_pattern(line)}$", printed)] == [], printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_have_real_options_and_links_lead_somewhere(page):
    for language, text in blocks(page):
        for line in (line for line, _ in commands(language, text) if line.startswith("triage ")):
            _, name, *words = shlex.split(line.partition(" -- ")[0], comments=True)
            known = {
                option for each in command_line.commands[name].params for option in each.opts + each.secondary_opts
            }
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        headings = re.findall(r"(?m)^#+ (.*)", file.read_text()) if anchor else []
        assert file.exists()
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


@pytest.mark.whole
def test_the_workflow_fails_on_new_failures_alone():
    steps = {
        step.get("name"): step.get("run") for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["suite"]["steps"]
    }
    run = "IREE_VERSION=3.14.0\n" + steps["Run the suite"].replace(
        "--report", "--report --no-reduce --diagnosis-time 0 --samples off"
    )
    Path("models").mkdir()
    for name in ("det.mlir", "digamma.mlir"):
        shutil.copy(ROOT / "examples" / name, "models")
    assert in_bash(run + steps["Make this run the baseline"] + "cd ..; rm -r triage-out").returncode == 0
    assert in_bash(run).returncode == 0
    shutil.copy("models/digamma.mlir", "models/det.mlir")
    assert in_bash(run).returncode == 1


@pytest.mark.whole
def test_the_workflow_ships_from_a_recipe_and_fails_on_a_new_change():
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["ship"]["steps"]
    run = "\n".join(
        ["IREE_VERSION=3.14.0", *(each["run"] for each in steps if each.get("run", "").startswith("triage"))]
    )
    builders.write_onnx("shipped/net.onnx", builders.RELU)
    assert in_bash(f"triage fix shipped/net.onnx; cp triage-out/net/fix/*.json shipped\n{run}").returncode == 0
    builders.write_onnx("shipped/net.onnx", builders.WRAP_PAD)
    assert "net needs a new change: Pad as a Gather" in in_bash(run).stdout


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_the_workflow_passes_actionlint():
    subprocess.run(["actionlint", WORKFLOW], check=True)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("re", "reduce report"), ("run whisper-s", "whisper-small"), ("fix --backend v", "vmvx vulkan-spirv")],
)
def test_completion_in_bash(typed, offered):
    words = f"COMP_WORDS=(triage {typed}); COMP_CWORD={len(typed.split())}"
    ended = in_bash(f'eval "$(triage completion bash)"; {words}; _triage_completion triage; echo "${{COMPREPLY[*]}}"')
    assert ended.stdout.strip() == offered
