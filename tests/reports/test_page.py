"""The suite's page, in a real browser."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from tests.support import DATA
from tests.support.places import needs
from triage.reports.suite.files import write_suite_files
from triage.reports.suite.groups import Suite, rows_in

HOSTILE = '</script><img src=x onerror="document.title=1">'
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@needs("chromium")
@pytest.mark.whole
def test_ten_thousand_rows_search_filters_and_a_causes_details():
    (row,) = rows_in(DATA / "stored" / "489e217")
    passed = row.json | {"failure": None, "repro": None, "stages": dict.fromkeys(row.json["stages"], "passed")}
    rows = [replace(row, name=f"model-{n}", cause=None, json=passed) for n in range(9000)]
    rows += [replace(row, name=f"broken-{n}") for n in range(999)] + [replace(row, name=HOSTILE, cause=HOSTILE)]
    write_suite_files(Suite(rows), Path("out"))

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.goto(Path("out/report.html").absolute().as_uri())
        assert (page.inner_text("#count"), page.locator("#rows tr").count()) == ("(10000)", 200)

        page.select_option("#status", "failing")
        assert page.inner_text("#count") == "(1000)"
        page.click("summary")
        page.wait_for_selector("svg .failing")
        assert 'torch.operator "onnx.Det"' in page.inner_text("details")
        with page.expect_download() as download:
            page.click("details a")
        assert Path(download.value.path()).read_bytes() == (row.folder / "det-repro.zip").read_bytes()

        page.fill("#search", "onerror")
        assert page.inner_text("#rows td") == HOSTILE
        assert (page.locator("img").count(), problems) == (0, [])
        assert page.title() == "triage: 1000 of 10000 models fail"
