"""The issue and the zip."""

import json
import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs, urlparse

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support import DATA, builders
from tests.support.known_cases import CASES, OLD_IREE, iree
from triage import api
from triage.reports import markdown
from triage.reports.bundle import assemble
from triage.reports.issue import BODY_LIMIT, compose
from triage.reports.privacy import Scrubber
from triage.toolchains import Toolchain

QUICK = api.Settings(diagnosis_time=0)
CURRENT = api.Given(iree("3.14.0"))
TOKEN = "ghp_" + "a1B2" * 9


def contents(archive):
    with zipfile.ZipFile(archive) as opened:
        return {name: opened.read(name) for name in opened.namelist()}


def replay(archive, version):
    """repro.sh in an empty folder, with nothing on PATH but the system and that release."""
    shutil.unpack_archive(archive, folder := f"replay-{version}")
    path = f"{Toolchain(iree(version)).iree.public_dirs[0]}{os.pathsep}{os.defpath}"
    return subprocess.run(["sh", f"{folder}/repro.sh"], env={"PATH": path}, capture_output=True, text=True)


def meaningful(text):
    """What Markdown would not show as code: tags, links and prose."""
    tokens = [child for token in MarkdownIt().parse(text) for child in token.children or [token]]
    return " ".join(f"{t.type}:{t.content}" for t in tokens if t.type not in ("fence", "code_inline"))


@pytest.mark.whole
def test_a_compile_failure_for_torch_mlir(triage):
    builders.write_onnx("det.onnx", "g (float[5,5] x) => (float y) { r = Relu(x) y = Det(r) }", 17)
    report = triage("report", "det.onnx", "--iree", OLD_IREE, "--json").json
    issue, files = Path(report["issue"]).read_text(), contents(report["zip"])
    assert (report["repository"], report["replayed"]) == ("llvm/torch-mlir", True)
    assert issue.startswith("# No lowering for onnx.Det in any form that was tried\n")
    for text in (
        "```mlir",
        "iree-compile repro.mlir",
        "This is fixed already",
        '"onnx.Det"]:::failing',
        "Drafted by a tool",
    ):
        assert text in issue
    assert f"iree-compiler=={OLD_IREE}" in files["requirements.txt"].decode()
    assert files["regression-test.mlir"].startswith(b"// RUN: iree-compile")
    assert {"repro.onnx", "repro.onnxtxt", "repro.mlir", "failure.log", "manifest.json"} <= set(files)

    assert "failed to legalize" in replay(report["zip"], OLD_IREE).stderr
    assert replay(report["zip"], "3.14.0").returncode == 0
    assert triage("check", report["zip"], "--iree", OLD_IREE, "--out", "theirs").status == 1
    assert triage("reduce", report["zip"], "--json", "--out", "theirs").json["repro"]["ops"] == 1


@pytest.mark.whole
def test_a_crash_for_iree_gives_the_same_bytes_twice():
    case = CASES["crash-onnx-matmul-zero-k"]
    one, two = (api.report(case.mlir, given=CURRENT, settings=api.Settings(Path(out))).report for out in "ab")
    assert one.zip.read_bytes() == two.zip.read_bytes()
    assert (one.repository, one.title) == (
        "iree-org/iree",
        "iree-compile crashes in AnnotateDispatchesPass on onnx.MatMul with a dimension of size 0",
    )
    assert re.findall(r"^### (.*)", one.issue.read_text(), re.MULTILINE)[:2] == [
        "What happened?",
        "Steps to reproduce your issue",
    ]
    fields = parse_qs(urlparse(one.link).query)
    assert (fields["template"], "onnx.MatMul" in fields["reproducing"][0]) == (["bug_report.yml"], True)


@pytest.mark.whole
def test_wrong_numbers_replay_with_their_data():
    case = CASES["numerics-dynamic-broadcast"]
    ended = replay(api.report(case.mlir, given=case.given(), settings=QUICK).report.zip, "3.14.0")
    assert (ended.returncode, "[FAILED] result[0]" in ended.stdout) == (1, True)


@pytest.mark.whole
def test_nothing_private_leaks_and_nothing_hostile_is_interpreted(monkeypatch, tmp_path):
    monkeypatch.setenv("USER", "planted-user")
    monkeypatch.setenv("MY_API_KEY", "planted-key-value")
    hostile = "@someone `x` $(touch pwned) <img src=x> ](http://x)"
    model = builders.model_of(builders.ANTIALIAS)
    model.doc_string = model.graph.name = f"{TOKEN} /home/planted-user/models"
    model.metadata_props.add(key="who", value="planted-user planted-key-value")
    for node in model.graph.node:
        node.name, node.doc_string = f"/planted-user/{hostile}", f"/home/planted-user/net.py(3): {TOKEN}"
    path = builders.write_onnx("planted folder/planted-user/@someone $(touch pwned).onnx", model)
    result = api.report(path, given=CURRENT)
    issue = result.report.issue.read_text()
    everything = "\n".join([issue, result.report.link, *map(str, contents(result.report.zip).items())])
    for secret in ("planted", TOKEN, str(tmp_path), str(Path.home()) + "/"):
        assert secret not in everything
    assert not re.search(r"@someone|<img|link_open|image:", meaningful(issue))
    assert result.report.replayed
    assert not list(tmp_path.rglob("pwned"))


def test_secrets_in_a_log_are_removed_and_a_long_issue_is_cut(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "planted-token")
    result = api.report(CASES["legalize-aten-digamma"].mlir, given=CURRENT, settings=QUICK)
    noise = f"planted-token {TOKEN} https://me:planted@host/ PASSWORD=planted /home/planted/x.mlir ``` @someone\n"
    result.repro.run.log("iree-compile").write_text(noise * 5000)
    result.repro.path.write_text(result.repro.path.read_text() + f"// {'😀' * 300}\n" * 5000)
    result.failure = replace(result.failure, evidence=("@someone <b> [a](b) #12",))
    bundle = assemble(result, Scrubber())
    issue = compose(result, bundle, False, Scrubber())
    assert "planted" not in issue.body + bundle.text("failure.log")
    assert TOKEN not in issue.body
    assert len(issue.body.encode("utf-16-le")) // 2 < BODY_LIMIT
    assert len(issue.link()) < 8000
    assert "[cut here; the whole is failure.log in the zip]" in issue.body
    assert not re.search(r"@someone|<b>|link_open|#12", meaningful(issue.body))


@given(st.text("`@#*_<>[]()!|\\ \nab:/.", max_size=25))
def test_any_text_stays_text(text):
    for quote in (markdown.code, markdown.block, markdown.prose):
        assert not re.search(r"[@#*<\[]|link_open|em_open|image|html", meaningful(quote(text)))


def test_an_edited_issue_is_not_lost():
    case = CASES["legalize-aten-digamma"]
    issue = api.report(case.mlir, given=CURRENT, settings=QUICK).report.issue
    issue.write_text("# My words\n")
    api.report(settings=QUICK)
    assert issue.read_text() == "# My words\n"
    api.reduce()
    api.report(settings=QUICK)
    assert "# My words\n" in [path.read_text() for path in Path().rglob("issue*.md")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda files, case: files.update({"../escaped": b""}), "outside its folder"),
        (lambda files, case: case["model"].update(path="/etc/hostname"), "not inside it"),
        (lambda files, case: case.update(test={"command": ["touch", "escaped"]}), "--trust"),
        (lambda files, case: case["options"].update(compile_flags=["--iree-load-plugin=x"]), "--trust"),
    ],
)
def test_a_strangers_bundle_runs_nothing_unasked(change, message, tmp_path):
    files = contents(DATA / "stored" / "489e217/det/det-repro.zip")
    manifest = json.loads(files["manifest.json"])
    change(files, manifest["case"])
    with zipfile.ZipFile("theirs.zip", "w") as archive:
        for name, data in (files | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    with pytest.raises(api.BadInput, match=message):
        api.check("theirs.zip")
    assert not list(tmp_path.rglob("escaped"))


@pytest.mark.parametrize(
    "graph",
    [
        "g (int8[A,4] x, int8[B,4] z) => (int8[A,4] y) { y = Add(x, z) }",
        "g (float[A,4] x, float[B,4] z, float8e5m2 t) => (float8e5m2[A,4] y) { p = Mul(x, z) y = CastLike(p, t) }",
    ],
    ids=["signed integers", "8-bit floats"],
)
@pytest.mark.whole
def test_repro_sh_compares_types_that_iree_run_module_would_not(graph):
    given = api.Given(CURRENT.toolchain, api.Options(input_shapes=((3, 4), (1, 4))))
    test = builders.write_onnx("m.onnx", graph)
    result = api.report(test, given=given, settings=api.Settings(diagnosis_time=0, max_time=0.001))
    assert (result.failure.kind, result.report.replayed) == ("numerics", True)
