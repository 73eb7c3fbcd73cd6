"""The README of a fix's folder: what the module takes, where it runs, what was changed and compared, how to call it."""

from collections.abc import Iterator, Mapping
from typing import Any

from triage.handover.contract import Contract
from triage.reports.markdown import block, cell, code, prose
from triage.results.fix import Fix

RUNTIME_REQUIREMENTS = "requirements-runtime.txt"


def sizes_in_words(limit: Mapping[str, Any]) -> str:
    low, high = limit["low"], limit["high"]
    if low == high:
        return str(low)
    words = [f"from {low} up" if high is None else f"from {low} to {high}"]
    words += [f"in steps of {step}" for step in [limit.get("step", 1)] if step > 1]
    words += [f"the same as {code(other)}" for other in limit.get("same_as", ())[:1]]
    return ", ".join(words)


def _values_in_words(limit: Mapping[str, Any]) -> str:
    low, high = limit.get("low"), limit.get("high")
    if "only" in limit:
        return " or ".join(map(str, limit["only"]))
    if "dim" in limit:
        high = f"{high} {'+' if limit['factor'] > 0 else '-'} {code(limit['dim'])}".removeprefix("0 + ")
    ends = [f"from {low}"] * (low is not None) + [f"up to {high}"] * (high is not None)
    return " ".join(ends) or ("not 0" if limit.get("is_divisor") else "any")


def _example(contract: Contract) -> str:
    own = [(number, each) for number, each in enumerate(contract["inputs"]) if each["name"] not in contract["carried"]]
    if generation := contract["generation"]:
        is_a_decoder = generation["tokens"] == "input_ids"
        made = (
            ("attention_mask", "position_ids") if is_a_decoder else ("decoder_input_ids",) * bool(generation["start"])
        )
        own = [(number, each) for number, each in own if each["name"] not in made]
    arguments = [f'    {each["keyword"]}=np.load("input.{number}.npy"),' for number, each in own]
    if generation:
        call = ["tokens = model.generate(", *arguments, "    max_new_tokens=4,", ")", "print(tokens)"]
    else:
        shown = (f"print(outputs.{each['name']}.shape)" for each in contract["outputs"][:3])
        call = ["outputs = model(", *arguments, ")", *shown]
    return "\n".join(["import numpy as np", "from caller import Model", "", "model = Model()", *call])


def _how_to_call(contract: Contract) -> Iterator[str]:
    yield "## Call it"
    yield f"In this folder, after `pip install -r {RUNTIME_REQUIREMENTS}`:"
    yield block(_example(contract), "python")
    yield (
        "It takes the inputs by name, in their order, or as one mapping such as a tokenizer returns. An input outside"
        " the limits below raises a `ValueError`. `Model(threads=4)` computes on four threads. Of this folder, it needs"
        " only `caller.py`, `model.vmfb`, and any `state.npz` and `parameters.*`."
    )
    if generation := contract["generation"]:
        most = f" It takes up to {generation['most_tokens']} tokens in all." if generation["most_tokens"] else ""
        yield f"`generate` is greedy, and returns the new tokens. Pad a batch on the left.{most}"
    elif contract["carried"]:
        yield "It keeps the model's state from call to call, and `model.reset()` starts again."
    rows = ["| input | type | shape | values |", "|---|---|---|---|"]
    for each in (each for each in contract["inputs"] if each["name"] not in contract["carried"]):
        shape, limit = f"[{', '.join(map(str, each['dims']))}]", contract["values"].get(each["name"], {})
        values = _values_in_words(limit).replace("|", "\\|")
        rows.append(f"| {cell(each['name'])} | {each['dtype']} | {cell(shape)} | {values} |")
    yield "## What it takes"
    yield "\n".join(rows)
    yield "\n".join(f"- {code(name)}: {sizes_in_words(limit)}" for name, limit in contract["sizes"].items())
    yield f"It gives {', '.join(code(each['name']) for each in contract['outputs']) or 'nothing'}."


def readme_for(fix: Fix, contract: Contract | None) -> str:
    parts = [f"# {prose(fix.name)}", f"`model.vmfb` is this model as a module for IREE. It {prose(fix.outcome)}."]
    if contract:
        parts += _how_to_call(contract)
    else:
        parts.append("There is no `caller.py`, and **the module does not check its inputs.** `run.sh` shows one call.")
    parts += ["## Where it runs", f"{prose(fix.target or 'Its flags say')}, with IREE {prose(fix.versions['iree'])}."]
    if contract and contract["cpu"] and (features := contract["cpu"]["features"]):
        parts.append(f"It needs an {contract['cpu']['architecture']} CPU with these features: {', '.join(features)}.")
    if fix.check:
        parts.append("It has not run on a real machine of that kind. `check/check.sh` compares it on one.")
    parts += ["## What was changed", "\n".join(f"- {prose(change)}" for change in fix.changes) or "Nothing."]
    parts += ["## What was compared", f"It agrees with {prose(fix.compared)}." if fix.compared else "Nothing."]
    parts.append("\n".join(f"- {prose(limit)}" for limit in fix.limits))
    parts += [
        "## Build it again",
        "`build.sh` builds the same module, with the packages of `requirements.txt`. For new weights, run"
        " `triage fix MODEL --like recipe.json`, which also compares the result.",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
