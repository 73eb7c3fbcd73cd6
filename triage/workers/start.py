"""Run one worker: start.py NAME ARGUMENT...

NAME is a module of this folder, or with a dot one of triage's. The former may run in any Python, beside a model's own
modules. So they get the package under another name, and nothing is put on the path.
"""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    here = os.path.dirname(os.path.abspath(__file__))
    package, name = ("triage", sys.argv[1]) if "." in sys.argv[1] else ("_triage", f"workers.{sys.argv[1]}")
    if package not in sys.modules:
        spec = importlib.util.spec_from_file_location(package, os.path.join(os.path.dirname(here), "__init__.py"))
        assert spec and spec.loader
        spec.loader.exec_module(sys.modules.setdefault(package, importlib.util.module_from_spec(spec)))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    importlib.import_module(f"{package}.{name}").main(*sys.argv[2:])
