"""A fix is applied to new weights with no search."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from onnx import numpy_helper

from tests.support import builders
from tests.support.faults import NO_REPRO, given, once
from tests.support.torch_scripts import UNPACK, caller_of, exporting, script
from triage import api
from triage.opening.trust import risk_of_options
from triage.remedies import tuning
from triage.remedies.kinds import settings
from triage.toolchains.compiler import Compiler

PADDED = """g (float[3,5] x) => (float[5,9] y) <int64[4] pads = {1,2,1,2}> {
    r = Mul(x, w)
    y = Pad<mode = "wrap">(r, pads)
}"""
ELSEWHERE = replace(NO_REPRO, out=Path("other"))


def weighted(name, value, graph=PADDED):
    model = builders.model_of(graph)
    model.graph.initializer.append(numpy_helper.from_array(np.full(5, value, "f"), "w"))
    return builders.write_onnx(name, model)


def a_recipe(**more):
    step = {"change": "Pad as a Gather", "stage": "iree-compile", "kind": "unsupported-op", "op": "onnx.Pad"}
    step["rewrites"] = [["equivalent", {"nodes": {"op": "Pad"}, "form": "indexing.pad_as_gather"}]]
    Path("recipe.json").write_text(json.dumps({"format": 1, "releases": {}, "steps": [step]} | more))
    return "recipe.json"


@pytest.mark.whole
def test_a_recipe_alone_builds_the_same_module_and_one_of_new_weights_in_one_build(monkeypatch):
    first = api.fix(weighted("m.onnx", 0.625), given=given(target="host"), settings=NO_REPRO)
    text = Path(shutil.copy(first.recipe, "kept.json")).read_text()
    assert not any(word in text for word in ("0.625", "/", '"host', "=host")) and len(text) < 3000
    module = first.module.read_bytes()
    shutil.rmtree("triage-out")
    assert api.fix("m.onnx", settings=NO_REPRO, like="kept.json").module.read_bytes() == module

    builds, command = [], Compiler.command
    monkeypatch.setattr(Compiler, "command", lambda *a, **k: builds.append(k.get("target")) or command(*a, **k))
    new = api.fix(weighted("new.onnx", 3), settings=api.Settings(), like="kept.json")
    assert (new.runs, new.changes, builds.count("model.vmfb")) == (True, first.changes, 1)
    assert caller_of(new)(np.ones((3, 5))).y.tolist() == np.full((5, 9), 3).tolist()
    assert json.loads(new.recipe.read_text()) == json.loads(text)


@pytest.mark.whole
def test_a_step_that_does_not_apply_is_named_and_the_search_goes_on():
    fix = api.fix(builders.write_onnx("m.onnx", builders.ANTIALIAS), given=once(), settings=NO_REPRO, like=a_recipe())
    assert (fix.runs, fix.changes) == (True, ["Resize as weighted Gathers"])
    assert any("does not apply. Pad as a Gather" in note for note in fix.notes)


def test_fixed_sizes_are_kept_unless_the_user_needs_others(triage):
    step = {"change": "static input shapes", "rewrites": [["static_shapes", {"shapes": [[7, 2]]}], ["folding", {}]]}
    builders.write_onnx("m.onnx", "g (float[n,2] x) => (float[n,2] y) { y = Tanh(x) }")
    fix = api.fix("m.onnx", settings=NO_REPRO, like=a_recipe(steps=[step]))
    assert (fix.valid_sizes, fix.gives_up) == ({"n": (7, 7)}, ["only at fixed sizes"])
    assert triage("run", "m.onnx", "--module", fix.module, "--out=judged").status == 0
    dynamic = given(search=api.Search(sizes=(api.SizeRange("n", 2, 9),)))
    fix = api.fix("m.onnx", given=dynamic, settings=ELSEWHERE, like="recipe.json")
    assert (fix.valid_sizes, fix.changes) == ({"n": (2, 9)}, [])


@pytest.mark.whole
def test_the_changes_of_an_export_are_repeated():
    first = api.fix(script(UNPACK), given=exporting(exporter="torchscript", opset=17), settings=NO_REPRO)
    again = api.fix("net.py", settings=ELSEWHERE, like=first.dir)
    assert first.changes and (again.runs, again.changes) == (True, first.changes)
    assert again.module.read_bytes() == first.module.read_bytes()


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"compile_flags": ["--iree-llvmcpu-embedded-linker-path=evil"]}, "pass --trust"),
        ({"run_flags": ["--executable_plugin=evil.so"]}, "pass --trust"),
        ({"releases": {"iree": "./evil"}}, "the release ./evil"),
        ({"steps": [{"change": "x", "rewrites": [["equivalent", {"form": "os.system"}]]}]}, "the form os.system"),
        ({"steps": [{"change": "x", "rewrites": [["static_shapes", {}]]}]}, "with such arguments"),
        ({"export": {"decompose": ["a']; import os #"]}}, "the op"),
        ({"steps": [{"change": "\x1b[2Jx"}]}, "a step like"),
        ({"export": {}}, "is for a PyTorch model"),
        ({"on": "ssh://elsewhere"}, "extra fields"),
        ({"flags_with_files": ["--iree-codegen-tuning-spec-path"]}, "Give that flag"),
        ({"format": 2}, "newer triage"),
    ],
)
def test_a_recipe_from_elsewhere_runs_nothing_of_its_own(more, said):
    with pytest.raises(api.BadInput, match=said):
        api.fix(weighted("m.onnx", 1), like=a_recipe(**more))
    assert not Path("triage-out/m").exists()


def test_each_flag_that_a_fix_may_add_needs_no_trust():
    sets = (tuning._TILING, tuning._O3, *tuning._FOR_CONVOLUTIONS, *tuning._FOR_PRODUCTS)
    flags = (*(flag for each in sets for flag in each), *(flag.text for flag in settings._COMPILE_FLAGS))
    assert risk_of_options(api.Options(compile_flags=flags, import_flags=("--no-data-prop",))) is None
