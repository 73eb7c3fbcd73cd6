"""Another machine, through a real sshd on loopback."""

import json
import random
import shutil
import time
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.faults import EVERYTHING, FAULTS, given, once
from tests.support.places import Board, needs
from tests.support.running import run
from tests.support.waiting import wait_until
from triage import api
from triage.system.processes import OverBudget, ssh, until
from triage.system.processes.ssh import FileArgument, RemoteJob, SshAddress
from triage.toolchains import cpus

pytestmark = needs("sshd")
HEAD, ON, ADDRESS = FAULTS / "head.onnxtxt", "ssh://board", SshAddress(None, "board", None)


@pytest.fixture
def board(tmp_path, monkeypatch):
    found = Board.set_up(tmp_path / "board", monkeypatch)
    yield found
    try:
        found.wait_until_clean()
    finally:
        found.stop()


def job(program, *arguments):
    return RemoteJob(Path(shutil.which(program)), arguments, Path(f"{program}.log").absolute())


@pytest.mark.parametrize("text", ["board", "ssh://-oProxyCommand=x", "ssh://a b", "ssh://h;ls", "ssh://h:0", "ssh://"])
def test_what_is_no_address_is_refused(text):
    with pytest.raises(api.BadInput, match="--on takes"):
        run(HEAD, given(on=text))


def test_names_stay_text_and_files_go_both_ways(board):
    odd = "a b'\"$(touch x) `y`;*\né"
    Path(f"{odd}.npy").write_bytes(bytes(range(256)))
    there, back = FileArgument("", Path(f"{odd}.npy")), FileArgument("", Path(f"{odd}.out"), is_written=True)
    ended = ssh.run_there(ADDRESS, [job("cp", there, back), job("printf", "%s", odd), job("false")], 20)
    assert [each.code for each in ended] == [0, 0, 1]
    assert (back.file.read_bytes(), Path("printf.log").read_text()) == (bytes(range(256)), odd)


def test_a_time_limit_and_a_deadline_hold_there(board):
    assert ssh.run_there(ADDRESS, [job("sleep", "600")], 1)[0].limit == "time"
    with pytest.raises(OverBudget), until(time.monotonic() + 1):
        ssh.run_there(ADDRESS, [job("sleep", "600")], 600)
    wait_until(lambda: not any("600" in words for words in board.processes()))
    assert ssh.run_there(ADDRESS, [job("sh", "-c", "kill -SEGV $$")], 20)[0].signal == "SIGSEGV"
    assert board.logins == 1


def test_the_machine_is_asked_what_it_is_and_gets_the_samples_together(board):
    result = run(HEAD, given(on=ON))
    assert len(result.run.agreement.samples) == 8 and "ssh" in result.to_json()["ran_on"]
    assert any(flag.startswith(f"{cpus.FEATURES}=+sse3") for flag in result.run.compile_flags)
    # The connection, the question about the CPU, the first sample, and all others.
    assert (board.logins, board.calls_of_ssh) == (1, 4)


def test_a_machine_that_is_gone_is_no_verdict(board):
    run(HEAD, once(on=ON, target="x86-64-v2"))
    board.stop()
    lost = run(HEAD, given(on=ON, target="x86-64-v2"))
    assert (lost.failure.signature, lost.report) == ("environment: connection", None)
    fix = api.fix(HEAD, given=given(on=ON, target="x86-64-v2"))
    assert (fix.runs, fix.steps, fix.remaining.kind) == (False, [], "environment")
    board.start()
    again = run(HEAD, given(on=ON, target="x86-64-v2"))
    assert again.run.agreement and again.run.stages["iree-compile"].reused


def test_a_module_for_another_architecture_is_not_sent(board):
    failure = run(HEAD, once(on=ON, target="cortex-a76")).failure
    assert failure.kind == "environment" and "is for aarch64" in failure.message


@pytest.mark.whole
def test_a_wrong_op_is_reduced_there_and_no_stranger_chooses_the_host(board):
    result = run(ROOT / "examples/remainder.onnxtxt", given(on=ON), EVERYTHING)
    assert result.repro.run.ran_on == result.run.ran_on and result.report.replayed
    archive = zipfile.ZipFile(result.report.zip)
    assert "board" not in result.report.issue.read_text() + str(list(map(archive.read, archive.namelist())))
    archive.extractall("bundle")
    manifest = json.loads(Path("bundle/manifest.json").read_text())
    manifest["case"]["options"]["on"] = ON
    Path("bundle/manifest.json").write_text(json.dumps(manifest))
    shutil.copytree(result.dir, "copied")
    before = board.calls_of_ssh
    for folder in ("bundle", "copied"):
        assert api.check(folder, given=api.Given(trust=True)).same
    assert board.calls_of_ssh == before


@pytest.mark.whole
def test_a_module_is_timed_and_profiled_there_and_not_beside_a_reference_here(board):
    speed = run(HEAD, once(on=ON, max_slowdown=2)).run.speed
    assert speed.seconds > 0 and speed.reference is None and speed.dispatches
    assert board.calls_of_ssh > 6


@pytest.mark.whole
def test_a_kill_at_any_moment_loses_nothing_and_leaves_nothing_there(board, triage):
    moments = random.Random(0)
    for turn in range(6):
        process = triage.start("run", HEAD, "--on", ON, "--no-reduce", "--json", "--samples", f"-{turn + 1}:1")
        calls = board.calls_of_ssh + moments.randint(1, 3)
        wait_until(lambda calls=calls: board.calls_of_ssh >= calls)
        time.sleep(moments.uniform(0, 0.25))
        if turn % 2:
            process.kill()
            process.communicate()
        else:
            board.cut_the_connections()
            (result,) = json.loads(process.communicate()[0])["results"]
            assert result["agreement"] or result["failure"]["kind"] == "environment"
        board.wait_until_clean()
    assert triage("run", HEAD, "--on", ON).status == 0
