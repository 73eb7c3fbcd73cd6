"""Call a fix's caller.py once, as its user would.

Usage: try_caller CALLER.py TASK.json

It runs in IREE's Python, and writes actual.* for the outputs.
"""

import json
import runpy
from pathlib import Path

from ..programs import tensor_files


def main(caller: str, task_file: str) -> None:
    task = json.loads(Path(task_file).read_text())
    arguments, state = (
        {name: tensor_files.load(Path(file)) for name, file in task[key].items()} for key in ("arguments", "state")
    )
    model = runpy.run_path(caller)["Model"]()
    model.state |= state
    for index, array in enumerate(model(**arguments)):
        tensor_files.save(Path(), "actual", index, array)
