"""Call a fix's caller.py once, as its user would. It runs in IREE's Python."""

import runpy
from pathlib import Path

from ..programs import tensor_files


def try_caller(caller: str, task: dict[str, dict[str, str]]) -> None:
    """Call it with the task's `arguments` and `state`, which are files by name, and write actual.*."""
    arguments, state = (
        {name: tensor_files.load(Path(file)) for name, file in task[key].items()} for key in ("arguments", "state")
    )
    model = runpy.run_path(caller)["Model"]()
    model.state |= state
    for index, array in enumerate(model(**arguments)):
        tensor_files.save(Path(), "actual", index, array)
