"""Call a compiled module several times in one process, so that its globals last.

Usage: call_again TASK.json

It runs in IREE's Python, and writes N/actual.* for each call.
"""

import json
from pathlib import Path

import numpy as np


def main(task_file: str) -> None:
    import iree.runtime

    task = json.loads(Path(task_file).read_text())
    function = iree.runtime.load_vm_flatbuffer_file(task["module"], driver=task["device"])[task["function"]]
    for number, files in enumerate(task["calls"]):
        results = function(*(np.load(file) for file in files))
        Path(str(number)).mkdir()
        for index, each in enumerate(results if isinstance(results, tuple) else [] if results is None else [results]):
            np.save(f"{number}/actual.{index}.npy", np.asarray(each))
