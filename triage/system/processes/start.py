"""Run one worker: start.py NAME ARGUMENT...

NAME is a module of triage with a `main`. Those of `pytorch` may run in any Python, beside a model's own modules. So
they get the package under another name, and nothing is put on the path.
"""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    name = sys.argv[1]
    package = "_triage" if name.startswith("pytorch.") else "triage"
    if package not in sys.modules:
        spec = importlib.util.spec_from_file_location(package, os.path.normpath(f"{here}/../../__init__.py"))
        assert spec and spec.loader
        spec.loader.exec_module(sys.modules.setdefault(package, importlib.util.module_from_spec(spec)))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    importlib.import_module(f"{package}.{name}").main(*sys.argv[2:])
