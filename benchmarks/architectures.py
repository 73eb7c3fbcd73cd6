"""How many small PyTorch architectures run on each route, as they are and after `triage fix`.

python benchmarks/architectures.py FOLDER [--mode MODE]... [--only NAME]...
"""

import argparse
import json
import re
import subprocess
import sys
import tomllib
from pathlib import Path

SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "vocab_size": 200,
}
TOKENS = {"bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
TIMM = ("--with=timm", "--with=torchvision==0.28.0")


def write_model(name, entry, folder):
    if "config" in entry:
        (path := folder / name).mkdir(parents=True, exist_ok=True)
        config = {"model_type": name} | ({} if entry.get("is_whole") else SMALL | TOKENS) | entry["config"]
        (path / "config.json").write_text(json.dumps(config))
        return path
    model = f"timm.create_model({entry['timm']!r})" if "timm" in entry else entry["model"]
    lines = ["import torch", "from torch import nn", *["import timm"] * ("timm" in entry), f"model = {model}.eval()"]
    folder.mkdir(parents=True, exist_ok=True)
    lines.append(f"inputs = {entry.get('inputs', 'torch.randn(1, 3, 64, 64)')}")
    (path := folder / f"{name}.py").write_text("\n".join(lines) + "\n")
    return path


def fixes(models, mode, out, more):
    command = [sys.executable, "-m", "triage", "fix", *map(str, models), f"--mode={mode}", f"--out={out}", *more]
    subprocess.run([*command, "--no-reduce", "--random-weights"], capture_output=True, check=False)
    return {model.stem: json.loads((out / model.stem / "fix/fix.json").read_text()) for model in models}


def outcome(fix, mode):
    changes = [step["change"] for step in fix["steps"] if step["is_needed"]]
    routes = [mode, *re.findall(r"--mode (\w+)", " ".join(changes))]
    return fix["runs"], routes[-1], changes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mode", action="append", choices=["direct", "turbine", "onnx"])
    parser.add_argument("--only", action="append")
    args = parser.parse_args()
    entries = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    paths = {name: write_model(name, entries[name], args.folder / "models") for name in args.only or entries}
    for mode in args.mode or ("direct", "turbine", "onnx"):
        found = {}
        for needs_timm in (False, True):
            if models := [path for name, path in paths.items() if ("timm" in entries[name]) == needs_timm]:
                found |= fixes(models, mode, args.folder / mode, TIMM if needs_timm else ())
        rows = {name: outcome(fix, mode) for name, fix in found.items()}
        for name, (runs, _, changes) in rows.items():
            print(f"{mode:8}{name:14}{'runs ' if runs else 'FAILS'}  {'; '.join(changes)}")
        running = [row for row in rows.values() if row[0]]
        print(
            f"{mode}: of {len(rows)}, {sum(not changes for _, _, changes in running)} run as they are. After fix, "
            f"{sum(route == mode for _, route, _ in running)} on this route, "
            f"{sum(route != 'onnx' for _, route, _ in running)} without ONNX, {len(running)} by some route.",
            flush=True,
        )


if __name__ == "__main__":
    main()
