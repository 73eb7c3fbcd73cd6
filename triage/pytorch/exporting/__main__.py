"""Export a model with the changes of a fix: python -m exporting [MODEL], in the fix's folder."""

import json
import os
import sys
from pathlib import Path

from . import routes
from .loaded import ModelError
from .loading import load


def main(source: str | None = None) -> None:
    here = Path(__file__).resolve().parent
    job = json.loads((here / "job.json").read_text())
    if rewrites := job.get("rewrites"):
        sys.exit(
            f"Nothing was changed. After the export, this fix rewrote the ONNX ({'; '.join(rewrites)}), which this"
            " command cannot repeat. Run `triage fix MODEL --like FOLDER`, with this folder."
        )
    if source:
        form = {".py": "script", ".pt2": "pt2"}.get(Path(source).suffix, "hub")
        job["model"] |= {"form": form, "source": os.path.abspath(source) if os.path.exists(source) else source}
        job |= {"random_weights": False}
    elif (own := here.parent / job["model"]["source"]).exists():
        job["model"]["source"] = str(own.resolve())
    job["model"]["cwd"] = os.getcwd()
    loaded = load(job)
    os.chdir(here.parent)
    if job["mode"] == "onnx":
        routes.write_onnx(loaded, job)
    else:
        routes.write_mlir(routes.program_of(loaded, job), loaded, job)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except ModelError as error:
        sys.exit(f"{error}.")
