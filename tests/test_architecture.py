"""What docs/architecture.md promises of the source. import-linter holds the order of the folders."""

import ast
import re
from collections import Counter
from functools import cache

import pytest

from tests.support import ROOT

ARCHITECTURE = (ROOT / "docs/architecture.md").read_text()


@cache
def sources():
    """Each file's syntax tree, by its path. `triage` also has links to the two other folders."""
    files = (file for top in ("triage", "reducers", "bisect") for file in (ROOT / top).rglob("*.py"))
    return {str(file.relative_to(ROOT)): ast.parse(file.read_text()) for file in files}


def files_with(is_it):
    return {path for path, tree in sources().items() if any(map(is_it, ast.walk(tree)))}


def calls(node, *names):
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in names


def is_text(node, *texts):
    return isinstance(node, ast.Constant) and node.value in texts


def test_only_the_examiner_and_the_run_command_run_the_stages():
    assert files_with(lambda node: calls(node, "run_stages")) == {"triage/examiner.py", "triage/commands/run.py"}
    assert files_with(lambda node: calls(node, "run_again")) == {"triage/examiner.py"}


def test_only_the_examiner_judges_a_run():
    def judges(node):
        return calls(node, "Verdict") and not ast.unparse(node.args[0]).endswith("Outcome.DIFFERENT")

    # A bisection of slowness has its verdicts from a stopwatch.
    assert files_with(judges) == {"triage/examiner.py", "bisect/slower.py"}


def test_only_the_review_excuses_a_difference():
    def excuses(node):
        return calls(node, "Ruling") and any(is_text(part, "equal", "rounding") for part in ast.walk(node))

    assert files_with(excuses) == {"triage/samples/review.py"}


def test_only_the_compiler_and_the_runner_look_up_their_tools():
    """Nothing starts one of IREE's tools without asking the toolchain where it is."""
    asked = {
        (path, ast.unparse(node.args[0]))
        for path, tree in sources().items()
        for node in ast.walk(tree)
        if calls(node, "require") or (calls(node, "find") and "native" in (each.arg for each in node.keywords))
    }
    owners = ("triage/toolchains/compiler.py", "triage/trials/module_runner.py", "triage/toolchains/tools.py")
    others = {tool for path, tool in asked if path not in owners}
    assert others == {"'iree-opt'", "'torch-mlir-opt'", "'iree-create-parameters'"}


def test_only_the_runner_spells_a_call_of_a_module():
    def spells(node):
        starts_a_command = isinstance(node, ast.List) and node.elts
        if starts_a_command and is_text(node.elts[0], "iree-run-module", "iree-benchmark-module"):
            return True
        flag = r"--(module|function|input|expected_output)=@?"
        return isinstance(node, ast.JoinedStr) and bool(re.fullmatch(flag, str(getattr(node.values[0], "value", ""))))

    # The rules of trust check a stranger's data as the flags that it would become.
    assert files_with(spells) == {"triage/trials/module_runner.py", "triage/opening/trust.py"}


def classes_in(paths):
    trees = (sources()[path] for path in paths)
    return [node.name.lstrip("_") for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]


def test_no_class_name_has_two_meanings():
    assert [name for name, count in Counter(classes_in(sources())).items() if count > 1] == []


def test_no_folder_has_more_than_20_files():
    folders = Counter(path.rpartition("/")[0] for path in sources())
    assert {folder: count for folder, count in folders.items() if count > 20} == {}


def files_named_in(text):
    """The page leaves out `triage/`."""
    return {name if name in sources() else f"triage/{name}" for name in re.findall(r"`([\w/]+\.py)`", text)}


def test_the_files_and_classes_that_the_page_names_exist():
    assert files_named_in(ARCHITECTURE) - {"triage/bisect/__init__.py"} <= sources().keys()
    assert set(re.findall(r"`((?:[A-Z][a-z]+)+)`", ARCHITECTURE)) <= set(classes_in(sources()))


@pytest.mark.parametrize("heading", ["A compile failure", "A wrong number"])
def test_a_reader_who_follows_a_failure_meets_at_most_60_classes(heading):
    """Those are all the classes of each file that the page sends them to, the steps that both share included."""
    sections = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", ARCHITECTURE))
    assert 10 < len(classes_in(files_named_in(sections["Every run"] + sections[heading]))) <= 60
