"""What `fix` hands over, used as its user would: generation beside PyTorch, speech, and a recipe on new weights."""

import json
import re
import runpy
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

from benchmarks import real_models
from benchmarks.measure import TRIAGE, empty, head, measure, row

GENERATORS = {
    "distilbert/distilgpt2": transformers.AutoModelForCausalLM,
    "google-t5/t5-small": transformers.AutoModelForSeq2SeqLM,
    "HuggingFaceTB/SmolLM2-135M-Instruct": transformers.AutoModelForCausalLM,
    "openai/whisper-tiny": transformers.AutoModelForSpeechSeq2Seq,
}
_TOKENS = 32
_TEXT = (
    "translate English to German: A compiler turns the model into a program that runs on a phone, on a board or in a"
    " browser, and the people who ship that program want it to be right before they want it to be fast."
)
_SENTENCE = "^ðə kəmpˈaɪlɚ ɪz ɹˈaɪt, ænd ɪt ɪz fˈæst.$"  # noqa: RUF001


def _fix(model: object, folder: Path, *flags: str) -> tuple[dict, float]:
    done = measure([TRIAGE, "fix", model, "--no-reduce", "--json", *flags], folder)
    return json.loads(done.output), done.seconds


def _prompt(name: str) -> dict[str, torch.Tensor]:
    if "whisper" not in name:
        return dict(transformers.AutoTokenizer.from_pretrained(name)(_TEXT, return_tensors="pt"))
    processor, tone = transformers.AutoProcessor.from_pretrained(name), np.sin(np.arange(32000) ** 1.2 / 50)
    start = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    return {
        "input_features": processor(tone, sampling_rate=16000, return_tensors="pt").input_features,
        "decoder_input_ids": torch.tensor([processor.tokenizer.convert_tokens_to_ids(start)]),
    }


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def beside_pytorch(name: str, caller: Path, runs: int) -> list[str]:
    """Compare the tokens, and time both in turns. Neither side may end early, so that each makes all its tokens."""
    torch.set_num_threads(1)
    theirs, prompt = GENERATORS[name].from_pretrained(name, dtype=torch.float32), _prompt(name)
    ours = runpy.run_path(str(caller))["Model"]()
    theirs.generation_config.eos_token_id = None
    ours.contract["generation"]["ends"] = []

    def in_pytorch(count: int) -> list:
        # Whisper's own `generate` would go on to further segments.
        made = transformers.GenerationMixin.generate(theirs, **prompt, max_new_tokens=count, do_sample=False)
        return made[:, -count:].tolist()

    def in_iree(count: int) -> list:
        return ours.generate(prompt, max_new_tokens=count).tolist()

    cells = ["the same" if in_iree(_TOKENS) == in_pytorch(_TOKENS) else "**others**"]
    for count in (1, _TOKENS):
        turns = [[_cpu_seconds(lambda: side(count)) for side in (in_iree, in_pytorch)] for _ in range(runs)]  # noqa: B023
        own, other = (statistics.median(column) for column in zip(*turns, strict=True))
        cells.append(f"{own:.2f} s of {other:.2f} s ({statistics.median(a / b for a, b in turns):.2f})")
    return cells


def generation(args: Namespace) -> None:
    head("model", "changes", "tokens", "first token (ratio)", f"{_TOKENS} tokens (target: 2)", "`fix --speed`")
    for name in (name for name in GENERATORS if re.search(args.only, name)):
        fix, seconds = _fix(name, folder := empty(args.work / "generation"), "--speed")
        kept = [step["change"] for step in fix["steps"]] + [each["change"] for each in fix["tried"] if each["is_kept"]]
        cells = beside_pytorch(name, folder / fix["caller"], args.runs) if fix["caller"] else ["**no caller**", "", ""]
        row(name, "; ".join(kept) or "none", *cells, f"{seconds:.0f} s")


def speech(args: Namespace) -> None:
    """piper's scales are its noise, its pace and the noise of its lengths. Without noise, it repeats itself."""
    from huggingface_hub import hf_hub_download

    path, entry = real_models.model("piper", args.work), real_models.MODELS["piper"]
    fix, _ = _fix(path, folder := empty(args.work / "speech"))
    ids = json.loads(Path(hf_hub_download(entry["hub"], f"{entry['file']}.json")).read_text())["phoneme_id_map"]
    text = np.array([[number for letter in _SENTENCE for number in (*ids[letter], *ids["_"])]])
    inputs = {"input": text, "input_lengths": np.array([text.size]), "scales": np.float32([0, 1, 0])}
    (ours,) = runpy.run_path(str(folder / fix["caller"]))["Model"]()(inputs)
    (theirs,) = onnxruntime.InferenceSession(path).run(None, inputs)
    head("piper: samples of sound", "onnxruntime's", "difference by norm")
    row(ours.size, theirs.size, f"{np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e}")


def like(args: Namespace) -> None:
    """`triage run` of the fixed model's export is one export, one build and one comparison."""
    folder = empty(args.work / "like")
    first, searched = _fix("microsoft/resnet-18", folder, "--speed")
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-18")
    for weight in model.parameters():
        weight.data *= 1 + torch.randn_like(weight) / 20
    model.save_pretrained(folder / "other")
    again, seconds = _fix("other", folder, f"--like={first['recipe']}")
    assert again["runs"] and again["compile_flags"] == first["compile_flags"], again["notes"]
    export = measure([TRIAGE, "run", "other", f"--module={again['module']}", "--out=judged"], folder).seconds
    tools = f"PATH={Path(TRIAGE).parent}:/usr/bin:/bin"
    build = measure(["env", tools, "sh", again["script"]], folder).seconds
    head("resnet-18: `fix --speed`", "`--like`, on other weights", "export and comparison", "build", "target")
    row(*(f"{each:.0f} s" for each in (searched, seconds, export, build, export + build + 10)))
