import gc
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# With torch imported, each full collection takes half a second.
gc.set_threshold(50_000)


@pytest.fixture(autouse=True, scope="session")
def _contained(request):
    """A cache of the tests' own, and no way to GitHub or to IREE's nightlies."""
    with pytest.MonkeyPatch.context() as patch:
        if "TRIAGE_CACHE_DIR" not in os.environ:
            patch.setenv("TRIAGE_CACHE_DIR", str(request.config.cache.mkdir("triage")))
        git = {
            "url./no-github/.insteadOf": "https://github.com/",
            "protocol.file.allow": "always",
            "user.name": "test",
            "user.email": "test@example.invalid",
            "init.defaultBranch": "main",
            "commit.gpgsign": "false",
        }
        patch.setenv("GIT_CONFIG_COUNT", str(len(git)))
        for index, (key, value) in enumerate(git.items()):
            patch.setenv(f"GIT_CONFIG_KEY_{index}", key)
            patch.setenv(f"GIT_CONFIG_VALUE_{index}", value)
        patch.setenv("TRIAGE_NIGHTLIES", "")
        for name in ("GH_TOKEN", "GITHUB_TOKEN", "GITHUB_STEP_SUMMARY", "TRIAGE_RULES", "TRIAGE_MODELS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    # A warm interpreter serves one environment, so this variable would cost each test a new one.
    os.environ.pop("PYTEST_CURRENT_TEST", None)


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class CommandLine:
    """`triage` as a user starts it."""

    def start(self, *args, env=None, **more):
        argv = [sys.executable, "-m", "triage", *map(str, args)]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(argv, text=True, env=os.environ | (env or {}), **pipes, **more)

    def __call__(self, *args, stdin="", **more):
        process = self.start(*args, **more)
        out, err = process.communicate(stdin)
        assert "Traceback" not in err, err
        return Ended(process.returncode, out, err)


@pytest.fixture
def triage():
    return CommandLine()
