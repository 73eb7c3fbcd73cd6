"""triage as it is installed outside the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import onnx
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from tests.support import ROOT, builders


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.whole
def test_an_install_has_every_file_and_works(source, tmp_path):
    shutil.copytree(
        ROOT,
        "source",
        symlinks=True,
        ignore=shutil.ignore_patterns(".*", "build", "triage-out", "*.egg-info", "__pycache__"),
    )
    if source == "wheel":
        subprocess.run([find_uv_bin(), "build", "-q", "-p", sys.executable, "source", "-o", "dist"], check=True)
        (what,) = Path("dist").glob("*.whl")
    else:
        subprocess.run("git init -q && git add -A && git commit -qm all", shell=True, cwd="source", check=True)
        what = f"git+{(tmp_path / 'source').as_uri()}"
    install = [
        find_uv_bin(),
        "pip",
        "install",
        "-q",
        "-p",
        sys.executable,
        "--no-cache",
        "--no-deps",
        "--target",
        "site",
        what,
    ]
    subprocess.run(install, check=True)

    def files(root, *folders):
        found = (path for folder in folders for path in (root / folder).rglob("*") if path.is_file())
        return {path.name for path in found if path.suffix != ".pyc"}

    assert files(Path("site"), "triage") == files(ROOT, "triage", "reducers", "bisect")
    builders.write_onnx("m.onnx", builders.ANTIALIAS)
    site = {"PYTHONPATH": str(tmp_path / "site")}

    def printed(*args):
        return subprocess.run([sys.executable, *args], env=os.environ | site, capture_output=True, text=True).stdout

    assert printed("-c", "import triage.bisect.run as run; print(run.__file__)").startswith(site["PYTHONPATH"])
    assert "m runs after 1 change" in printed("site/bin/triage", "fix", "m.onnx")
    assert Path("triage-out/m/repro/issue.md").exists()


def test_the_bisect_folder_does_not_shadow_the_standard_library():
    subprocess.run([sys.executable, "-c", "import bisect, random; bisect.insort"], cwd=ROOT, check=True)


def test_each_package_that_the_source_imports_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = (project["dependencies"], project["optional-dependencies"]["cluster"])
    declared = {canonicalize_name(Requirement(each).name) for names in lists for each in names}
    texts = (path.read_text() for folder in ("triage", "reducers", "bisect") for path in (ROOT / folder).rglob("*.py"))
    nodes = [node for text in texts for node in ast.walk(ast.parse(text))]
    modules = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    modules |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    tops = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"triage", "torch_mlir"}
    owners = packages_distributions()
    assert {top for top in tops if not declared & set(map(canonicalize_name, owners.get(top, ())))} == set()


@pytest.mark.whole
def test_external_weights_with_the_least_onnxruntime_that_is_declared(triage):
    least = re.search(r'"onnxruntime>=([\d.]+)"', (ROOT / "pyproject.toml").read_text())[1]
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target=least", f"onnxruntime=={least}"]
    subprocess.run(install, check=True)
    model = builders.model_of("g (float[1,32] x) => (float[1,32] y) { y = MatMul(x, w) }", 18)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((32, 32), "f"), "w"))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.onnx.data")
    ended = triage("run", "m.onnx", "--json", env={"PYTHONPATH": str(Path("least").absolute())})
    assert (ended.status, ended.json["results"][0]["agreement"]["reference"]) == (0, "onnxruntime")
