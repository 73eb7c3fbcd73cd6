"""A build tree whose compiler can be told to fail."""

from pathlib import Path

from tests.support import builders
from triage import api
from triage.toolchains import Toolchain

CHAIN = """func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %a = math.exp %x : tensor<4xf32>
  %b = math.tanh %a : tensor<4xf32>
  %c = math.log %b : tensor<4xf32>
  %d = math.absf %c : tensor<4xf32>
  return %d : tensor<4xf32>
}
"""


FAILS_ON = """if grep -q {} "$1"; then echo "$1:1:1: error: 'toy.frob' op is wrong"; exit 1; fi"""


def build_tree(before_compiling=":"):
    """A build tree's layout around the real tools."""
    Path("tree/tools").mkdir(parents=True, exist_ok=True)
    Path("tree/lib").mkdir(exist_ok=True)
    Path("tree/lib/libMLIRFrob.so").touch()
    for tool in ("iree-compile", "iree-run-module", "iree-opt"):
        first = before_compiling if tool == "iree-compile" else ":"
        builders.write_script(f"tree/tools/{tool}", f'{first}\nexec {Toolchain().iree.require(tool, True)} "$@"')
    return api.ToolchainSpec(iree="tree")
