"""Limits, signals and survivors. Stand-ins misbehave here in ways that real tools do not on demand."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_until
from triage.system import processes
from triage.system.errors import ToolMissing
from triage.system.processes import Command, Exit, Limits, Warm
from triage.system.processes.supervise import LOG_HEAD, LOG_TAIL

STUBBORN = "trap '' TERM INT; sleep 600 & echo $! > child; wait"


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_time_limit_ends_the_whole_group():
    ended = processes.run(Command(("sh", "-c", STUBBORN)), Path("log"), Limits(seconds=1))
    assert (ended.limit, ended.ok, ended.signal) == ("time", False, None)
    wait_until(lambda: is_gone(int(Path("child").read_text())))


def test_a_memory_limit_counts_descendants():
    hog = f"{sys.executable} -c 'import time; x = b\"x\" * (300 << 20); time.sleep(600)'; true"
    assert processes.run(Command(("sh", "-c", hog)), Path("log"), Limits(120, 100 << 20)).limit == "memory"


def test_endless_output_is_capped_and_keeps_both_ends():
    processes.run(Command(("sh", "-c", "echo first; yes | head -c 30000000; echo last")), Path("log"), Limits())
    log = Path("log").read_bytes()
    assert log.startswith(b"first") and log.endswith(b"last\n")
    assert len(log) < LOG_HEAD + LOG_TAIL + 100
    assert processes.run(Command(("yes",)), Path("log"), Limits(seconds=0.3)).limit == "time"


@pytest.mark.parametrize(
    ("code", "name"),
    [(245, "SIGSEGV"), (248, "SIGFPE"), (250, "SIGABRT"), (139, "SIGSEGV"), (-11, "SIGSEGV"), (1, None), (255, None)],
)
def test_signals_through_wrappers_and_shells(code, name):
    assert Exit(code, 0).signal == name


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_tool_outlives_triage(how):
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"from triage.system.processes import *; capture(Command(('sh', '-c', {STUBBORN!r})))"
    )
    parent = subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL)
    wait_until(lambda: Path("child").exists() and Path("child").read_text().strip())
    parent.send_signal(how)
    parent.wait()
    wait_until(lambda: is_gone(int(Path("child").read_text())))


@pytest.mark.parametrize("warm", [None, Warm(sys.executable, ("json",), "tool.py", ())], ids=["spawned", "forked"])
def test_a_tool_does_not_start_if_triage_dies_before_the_reaper_knows_of_it(warm):
    Path("tool.py").write_text("open('ran', 'w')")
    program = (
        "import os, time; from triage.system.processes import *; from triage.system.processes import reaper\n"
        "def tell(group, real=reaper._tell):\n"
        f"    if {bool(warm)} and not reaper._reaper: return real(group)\n"
        "    print(group, flush=True); time.sleep(0.5); os._exit(1)\n"
        f"reaper._tell = tell; capture(Command(({sys.executable!r}, 'tool.py'), warm={warm!r}))"
    )
    group = int(subprocess.run([sys.executable, "-c", program], capture_output=True).stdout)
    wait_until(lambda: is_gone(group))
    assert not Path("ran").exists()


def test_a_forked_command_behaves_like_the_plain_one(tmp_path):
    script = tmp_path / "tool.py"
    script.write_text("import os, sys; print(sys.argv[1:], os.getcwd()); sys.exit(7)")
    argv = (sys.executable, str(script), "a b")
    warm = Warm(sys.executable, ("json",), str(script), ("a b",))
    plain, *forked = (processes.capture(Command(argv, tmp_path, warm=each)) for each in (None, warm, warm))
    assert [(ended.code, text) for ended, text in forked] == [(7, plain[1])] * 2


def test_a_command_can_be_pasted(tmp_path):
    (folder := tmp_path / "a b'c").mkdir()
    command = Command(("sh", "-c", 'echo "$X" "$0"; pwd', "$(false)"), folder, {"X": "1 2"})
    assert subprocess.check_output(command.pasteable(), shell=True, text=True) == f"1 2 $(false)\n{folder}\n"


def test_a_missing_tool():
    with pytest.raises(ToolMissing, match="no-such-tool"):
        processes.capture(Command(("no-such-tool",)))
