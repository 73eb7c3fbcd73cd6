"""triage as it is installed outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests import builders

ROOT = Path(__file__).parent.parent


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
    program = "import triage.cli, triage.bisect.run as b; assert '/site/' in b.__file__; triage.cli.main()"
    ended = subprocess.run(
        [
            sys.executable,
            "-c",
            f"import sys; sys.path.insert(0, {str(tmp_path / 'site')!r}); {program}",
            "reduce",
            "m.onnx",
        ],
        capture_output=True,
        text=True,
    )
    assert "-> 1 op" in ended.stdout, ended.stderr


def test_the_bisect_folder_does_not_shadow_the_standard_library():
    subprocess.run([sys.executable, "-c", "import bisect, random; bisect.insort"], cwd=ROOT, check=True)
