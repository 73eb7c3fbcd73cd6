"""Real git histories around a small CMake project, which builds a tool from its own part and a submodule's."""

import shutil
import subprocess
import sys
from pathlib import Path

from triage import api

CMAKE_LISTS = """cmake_minimum_required(VERSION 3.16)
project(toy NONE)
set(parts ${CMAKE_SOURCE_DIR}/main.sh ${CMAKE_SOURCE_DIR}/third_party/torch-mlir/lower.sh)
add_custom_command(OUTPUT linked DEPENDS ${parts} COMMAND sh ${CMAKE_SOURCE_DIR}/link.sh ${parts})
add_custom_target(toy-opt ALL DEPENDS linked)
"""
LINK = """set -e
mkdir -p bin; cat "$@" > bin/toy-opt; chmod +x bin/toy-opt
echo built >> builds.txt
while [ -e hold ] && [ "$(wc -l < builds.txt)" -gt 2 ]; do touch held; sleep 0.1; done
sh -n bin/toy-opt
touch linked
"""
WORKS = "#!/bin/sh\n"
FAILS = WORKS + """echo "$1:1:1: error: failed to legalize operation 'toy.frob'"; exit 1\n"""
FAILS_OTHERWISE = WORKS + """echo "$1:1:1: error: use of undeclared SSA value name"; exit 1\n"""
DOES_NOT_BUILD = WORKS + "if then\n"
SUBMODULE = "third_party/torch-mlir"
BUILD = f"mkdir -p build && cd build && sh ../link.sh ../main.sh ../{SUBMODULE}/lower.sh"


class Repository:
    def __init__(self, path):
        self.path = Path(path).absolute()
        self.path.mkdir(parents=True, exist_ok=True)
        self.git("init")

    def git(self, *args):
        return subprocess.run(["git", *args], cwd=self.path, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, subject, **files):
        for name, text in files.items():
            (self.path / f"{name}.sh").write_text(text)
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def idle(self, count):
        """Commits that change the sources, and not what the tool does."""
        name = "main" if (self.path / "main.sh").exists() else "lower"
        for number in range(count):
            head = self.commit(f"Tidy {number}", **{name: (self.path / f"{name}.sh").read_text() + f"# {number}\n"})
        return head


class Project(Repository):
    def __init__(self):
        self.upstream = Repository("torch-mlir")
        (self.upstream.path / "include/torch-mlir").mkdir(parents=True)
        (self.upstream.path / "include/torch-mlir/mark").touch()
        self.upstream.commit("Start", lower=WORKS)
        super().__init__("iree")
        (self.path / "CMakeLists.txt").write_text(CMAKE_LISTS)
        self.git("submodule", "add", str(self.upstream.path), SUBMODULE)
        self.first = self.commit("Start", main=WORKS, link=LINK)
        self.build = Path("build").absolute()
        Path("case.mlir").write_text("module {}\n")

    def pin(self, commit):
        self.git("-C", SUBMODULE, "fetch", "origin")
        self.git("-C", SUBMODULE, "checkout", commit)
        return self.commit("Bump torch-mlir")

    def configure(self):
        cmake, ninja = (shutil.which(tool, path=Path(sys.executable).parent) for tool in ("cmake", "ninja"))
        argv = [cmake, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}", "-S", self.path, "-B", self.build]
        subprocess.run(argv, check=True, capture_output=True)

    def state(self):
        return [
            self.git(*args) for args in (["status", "--branch", "--short"], ["submodule", "status"], ["show", "-s"])
        ]


COMMAND = ("toy-opt", "case.mlir")


def bisect(project, good=None, bad=None, **how):
    question = api.Question("iree", good or project.first, bad, **(how or {"build_dir": project.build}))
    before = project.state()
    try:
        return api.bisect(question, "case.mlir", given=api.Given(command=COMMAND))
    finally:
        assert project.state() == before
