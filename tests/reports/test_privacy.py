"""All that is meant to be published goes through one scrubber."""

import base64
import re
import shutil
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt

from tests.support.known_cases import CASES
from triage import api
from triage.reports.privacy import Scrubber

SCRIPT = """print('password="hunter2xyz"')
print({'api_key': 'q7Zk-2913-fLm4Xw'})
raise ValueError(f'''<img src=x> password="hunter2xyz" {dict(api_key='q7Zk-2913-fLm4Xw')} hunter2xyz in {__file__}''')
"""


def test_a_scripts_secrets_reach_neither_its_issue_nor_the_suites_files(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(home := tmp_path / "homes" / "some one"))
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "step.md")
    (models := home / "my models").mkdir(parents=True)
    (models / "net.py").write_text(SCRIPT + "model = None\ninputs = None\n")
    shutil.copy(CASES["runtime-bad-shape"].mlir, models / "other.mlir")
    suite = api.run(models, settings=api.Settings(diagnosis_time=0, max_time=1))
    report = api.report(suite.result("net").dir, settings=api.Settings(diagnosis_time=0, max_time=1)).report
    with zipfile.ZipFile(report.zip) as archive:
        texts = {name: archive.read(name).decode() for name in archive.namelist()}
    texts |= {name: path.read_text() for name, path in suite.files.items()}
    texts |= {"issue": report.issue.read_text(), "link": unquote(report.link), "step": Path("step.md").read_text()}
    assert all("ValueError" in texts[name] for name in ("issue", "link", "failure.log", "junit.xml", "report.html"))
    leaks = {name: re.findall(r"hunter2|q7Zk|fLm4Xw|some one|my models|homes", text) for name, text in texts.items()}
    leaks["suite.json"] = re.findall(r"hunter2|q7Zk|fLm4Xw", texts["suite.json"])
    assert {name: found for name, found in leaks.items() if found} == {}
    assert "<img" in report.title
    assert "<img" not in MarkdownIt().render(texts["issue"])


@pytest.mark.parametrize(
    "text",
    [
        'password="PRIVATE"', "{'api_key': 'PRIVATE'}", '{"client_secret":"PRIVATE too PRIVATE"}',
        r'"{\"token\": \"PRIVATE\"}"', "os.environ['HF_TOKEN'] = 'PRIVATE'", 'secret = "PRIVATE and cut o',
        "password: PRIVATE", "login --token PRIVATE", "Authorization: Basic PRIVATE", "api-key = PRIVATE",
        "sk_live_PRIVATE" + "a" * 17, "SG.PRIVATE" + "a" * 15 + "." + "b" * 43,
        "-----BEGIN RSA PRIVATE KEY-----\nMIIPRIVATE\nPRIVATE==\n-----END",
        "PRIVATE@example.co.uk", "a.PRIVATE@mail.example.fr", "o'PRIVATE@example.software",
        "in /data/PRIVATE project/a PRIVATE b/net.py", 'File "/home/a PRIVATE/net.py"', "file:///srv/PRIVATE/x.py",
        r"C:\Users\A PRIVATE\Program Files (x86)\PRIVATE\m.onnx", r"'C:\\Users\\PRIVATE\\m.onnx'",
    ],
)  # fmt: skip
def test_what_is_removed(text):
    assert "PRIVATE" not in Scrubber().text(text)


@pytest.mark.parametrize(
    "text",
    [
        "error: unexpected token: 'tensor'", "{'token_type_ids': 'int64'}", "%0 = call @a.b(%x) // a / b / c",
        "iree-compile repro.mlir -o /dev/null", "--input=4xf32=@input.0.bin", "hf_hub_download_with_retries(x)",
        'dense<"0xAC' + "0" * 64 + '">', "unsupported-op @ onnx.Det", base64.b16encode(bytes(range(256))).decode(),
    ],
)  # fmt: skip
def test_what_stays(text):
    assert Scrubber().text(text) == text


def test_a_path_takes_no_more_than_itself():
    assert Scrubber().text("cp /a/b.mlir c/d; /usr/bin/tool -o e/f") == "cp b.mlir c/d; tool -o e/f"


LEAKY = """import os, torch
class Net(torch.nn.Module):
    def forward(self, x):
        if torch.onnx.is_in_onnx_export():
            raise RuntimeError(f"cannot export with {[os.environ[name] for name in 'ABC']} for {os.environ['D']}")
        return x + 1
torch.onnx.export(Net(), (torch.ones(2),), "m.onnx", dynamo=False)
"""


def test_no_variables_value_is_published_whatever_its_name_even_by_a_later_command(triage):
    Path("net.py").write_text(LEAKY)
    values = {"A": "Tr0ub4dor", "B": "q7Zk", "C": "tulip garden", "D": "fp16"}
    triage("run", "net.py", "--no-reduce", "--diagnosis-time=0", "--report", env=values)
    Path("triage-out/net/net-repro.zip").unlink()
    triage("merge", "triage-out", "--out", "merged")
    files = [path for out in ("triage-out", "merged") for path in Path(out).glob("[!.]*.*")]
    texts = {path: path.read_text() for path in (*files, Path("triage-out/net/repro/issue.md"))}
    assert len(texts) == 11 and "for fp16" in texts[Path("merged/junit.xml")]
    assert [path for path, text in texts.items() if re.search("Tr.?ub.?dor|q7Zk|tulip", text)] == []


def test_a_variable_does_not_take_an_op_or_a_program_with_it(monkeypatch):
    monkeypatch.setenv("MODE", "transpose")
    monkeypatch.setenv("N", "x")
    text = "linalg.transpose %x, but mode=transpose"
    assert Scrubber(settings=["x"]).text(text).startswith("linalg.transpose %x, but mode=")
    assert not Scrubber().text(text).endswith("transpose")
