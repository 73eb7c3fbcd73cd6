"""The first code of each worker.

    start.py MODULE ARGUMENT...       runs the `main` of a module of triage
    start.py --call FUNCTION FOLDER   calls a function on FOLDER/arguments, and writes FOLDER/value or FOLDER/error

Some workers may run in any Python, beside a model's own modules. So they get the package under another name, and
nothing is put on the path.
"""

import importlib
import importlib.util
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType

_IN_ANY_PYTHON = ("pytorch.", "speed.in_pytorch")
_PROTOCOL = 4


def _imported(name: str) -> ModuleType:
    here = os.path.dirname(os.path.abspath(__file__))
    package = "_triage" if name.startswith(_IN_ANY_PYTHON) else "triage"
    if package not in sys.modules:
        spec = importlib.util.spec_from_file_location(package, os.path.normpath(f"{here}/../../__init__.py"))
        assert spec and spec.loader
        spec.loader.exec_module(sys.modules.setdefault(package, importlib.util.module_from_spec(spec)))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    return importlib.import_module(f"{package}.{name}")


def _answer(function: str, folder: Path) -> None:
    module, _, name = function.rpartition(".")
    try:
        value = getattr(_imported(module), name)(*pickle.loads((folder / "arguments").read_bytes()))
    except Exception as error:
        (folder / "error").write_bytes(pickle.dumps((type(error).__name__, str(error)), _PROTOCOL))
        raise
    (folder / "value").write_bytes(pickle.dumps(value, _PROTOCOL))


if __name__ == "__main__":
    if sys.argv[1] == "--call":
        _answer(sys.argv[2], Path(sys.argv[3]))
    else:
        _imported(sys.argv[1]).main(*sys.argv[2:])
