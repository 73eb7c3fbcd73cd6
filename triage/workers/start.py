"""Run one worker: start.py NAME ARGUMENT...

This folder becomes a package of its own, so that workers can share code while neither triage nor this
folder is on the path, where their names could shadow a model's.
"""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    package = types.ModuleType("triage_workers")
    package.__path__ = [os.path.dirname(os.path.abspath(__file__))]
    sys.modules[package.__name__] = package
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(package.__path__[0])]
    importlib.import_module(f"triage_workers.{sys.argv[1]}").main(*sys.argv[2:])
