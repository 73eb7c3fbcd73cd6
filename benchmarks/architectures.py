"""How many small PyTorch architectures run on each route, as they are and after `triage fix`."""

import json
import re
import tomllib
from argparse import Namespace
from pathlib import Path

from benchmarks.measure import TRIAGE, empty, head, measure, row

ROUTES = ("direct", "turbine", "onnx")
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "vocab_size": 200,
}
TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
TIMM = ("--with=timm", "--with=torchvision==0.28.0")
IMPORT_TIMM = """\
# timm needs only torchvision's Python, which also loads beside a torch that its library was not built for.
for name in ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
import timm"""


def _write_model(name, entry, folder):
    if "config" in entry:
        (path := folder / name).mkdir(parents=True, exist_ok=True)
        config = {"model_type": name} | ({} if entry.get("is_whole") else SMALL | TOKENS) | entry["config"]
        (path / "config.json").write_text(json.dumps(config))
        return path
    model = f"timm.create_model({entry['timm']!r})" if "timm" in entry else entry["model"]
    lines = ["import torch", "from torch import nn", *[IMPORT_TIMM] * ("timm" in entry), f"model = {model}.eval()"]
    folder.mkdir(parents=True, exist_ok=True)
    lines.append(f"inputs = {entry.get('inputs', 'torch.randn(1, 3, 64, 64)')}")
    (path := folder / f"{name}.py").write_text("\n".join(lines) + "\n")
    return path


def _fixes(models, route, folder, more):
    """Each model's route in the end, or None if it does not run, and the changes."""
    flags = (f"--mode={route}", f"--out={route}", "--no-reduce", "--random-weights", *more)
    measure([TRIAGE, "fix", *models, *flags], folder)
    for model in models:
        fix = json.loads((folder / route / model.stem / "fix/fix.json").read_text())
        changes = [step["change"] for step in fix["steps"] if step["is_needed"]]
        routes = [route, *re.findall(r"--mode (\w+)", " ".join(changes))]
        yield model.stem, (routes[-1] if fix["runs"] else None, changes)


def run(args: Namespace) -> None:
    """--only is matched with ROUTE/NAME."""
    folder, entries = empty(args.work / "architectures"), tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    paths, totals = {name: _write_model(name, entry, folder / "models") for name, entry in entries.items()}, []
    head("route", "model", "after fix", "changes")
    for route in ROUTES:
        found, names = {}, [name for name in entries if re.search(args.only, f"{route}/{name}")]
        for needs_timm in (False, True):
            if models := [paths[name] for name in names if ("timm" in entries[name]) == needs_timm]:
                found |= _fixes(models, route, folder, [f"--jobs={args.jobs}", *TIMM * needs_timm])
        for name, (end, changes) in found.items():
            row(route, name, "runs" if end else "fails", "; ".join(changes))
        ends = [end for end, _ in found.values() if end]
        unchanged = sum(bool(end) and not changes for end, changes in found.values())
        totals.append((route, len(found), unchanged, ends.count(route), len(ends) - ends.count("onnx"), len(ends)))
    head("route", "models", "run as they are", "after fix, on that route", "without ONNX", "by some route")
    for total in totals:
        row(*total)
