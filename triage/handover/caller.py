"""caller.py: write it, and hold it to the reference. It has the text of `calling.py`, and the module's contract."""

import ast
import pprint
import shutil
from pathlib import Path

import numpy as np

from triage.handover.contract import Contract, Handed, NoCaller, parameters_of
from triage.oracles.oracle import CannotRun
from triage.programs import tensors
from triage.programs.data import Data
from triage.samples.review import at_first_sight, beside_an_automatic_reference, comparison_of
from triage.system import processes
from triage.system.files import scratch_folder, write_text
from triage.system.processes import CallFailed, Python

FILES = ("caller.py", "state.npz", "parameters.[0-9]*")

_ALL_SAMPLES_UP_TO = 10.0
"""Seconds that the module took for them. A slower one is called on the first, and only checks the others."""
_HEAD = '"""Calls model.vmfb. It needs NumPy and IREE\'s runtime. README.md says what it takes."""'
_TAIL = """CONTRACT: dict[str, Any] = {contract}


class Outputs(NamedTuple):
{fields}


class Model({base}):
    contract = CONTRACT
    outputs = Outputs
"""


def _imports_and_code(name: str) -> tuple[list[str], str]:
    """Take one of this folder's files apart."""
    text = Path(__file__).with_name(name).read_text("utf-8")
    imports = [node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom)]
    lines = [line for line in map(ast.unparse, imports) if not line.startswith("from triage")]
    return lines, "\n".join(text.splitlines()[imports[-1].end_lineno :]).strip()


def _text_of(contract: Contract) -> str:
    imports, code = _imports_and_code("calling.py")
    parts = [f"{_HEAD}\n\n" + "\n".join([*imports, "from typing import NamedTuple"]), code]
    if contract["generation"]:
        parts.append(_imports_and_code("generating.py")[1])
    fields = "\n".join(f"    {each['name']}: NDArray[Any]" for each in contract["outputs"]) or "    pass"
    base = "GeneratingCaller" if contract["generation"] else "Caller"
    printed = pprint.pformat(contract, width=120, compact=True, sort_dicts=False)
    return "\n\n\n".join([*parts, _TAIL.format(contract=printed, fields=fields, base=base)])


def _results_in(folder: Path, expected: tuple[Data, ...]) -> list[Data]:
    """List what a caller gave for a sample. A result that it does not show is taken from the expected ones."""
    files = (next(folder.glob(f"actual.{number}.*"), None) for number in range(len(expected)))
    return [Data.stored(file) if file else data for file, data in zip(files, expected, strict=True)]


def require_right(handed: Handed, path: Path) -> None:
    """Make the final comparison through a caller. Raises NoCaller."""
    attempt, oracle, tools = handed.attempt, handed.oracle, handed.attempt.toolchain.iree
    is_quick = attempt.run.stages["inference"].seconds < _ALL_SAMPLES_UP_TO
    samples = oracle.samples if is_quick else oracle.samples[:1]
    with scratch_folder() as folder:
        try:
            arguments, python = (str(path), handed.files_in(folder), len(samples)), Python(tools.python, env=tools.env)
            processes.call(python, "pytorch.in_iree.try_caller", arguments, attempt.limits, cwd=folder)
            results = [(each, _results_in(folder / str(n), each.expected)) for n, each in enumerate(samples)]
            compared = (comparison_of(*each, oracle.tolerance, oracle.random) for each in results)
            doubtful = [each for each, seen in zip(results, compared, strict=True) if not at_first_sight(seen)]
            rulings = oracle.rulings(doubtful) if doubtful else []
        except (CallFailed, CannotRun) as why:
            said = isinstance(why, CallFailed) and why.said.partition("\n")[0]
            raise NoCaller(f"it did not work when it was tried: {(said or str(why))[:200]}") from None
    for (sample, _), ruling in zip(doubtful, rulings, strict=False):
        if oracle.automatic_reference_flags:
            ruling = beside_an_automatic_reference(ruling, oracle.tolerance, oracle.rounding)
        if ruling.outcome == "wrong":
            raise NoCaller(f"its results were wrong for {sample.words}")


def write_caller(handed: Handed, contract: Contract, folder: Path) -> Path:
    """Write caller.py, and the files that it reads beside the module."""
    if contract["has_a_first_state"]:
        first = zip(contract["inputs"], handed.oracle.samples[0].inputs, strict=True)
        state = {each["name"]: tensors.load(data) for each, data in first if each["name"] in contract["carried"]}
        np.savez(folder / "state.npz", allow_pickle=False, **state)
    for (_, name), (_, file) in zip(contract["parameters"], parameters_of(handed.attempt), strict=True):
        shutil.copyfile(file, folder / name)
    write_text(path := folder / "caller.py", _text_of(contract))
    return path
