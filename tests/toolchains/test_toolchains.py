import os
import socket
import sys
from pathlib import Path

import pytest

from tests.support import loopback
from tests.support.known_cases import CASES, OLD_IREE, iree
from triage import api
from triage.toolchains import Toolchain, cache, targets
from triage.toolchains.index import releases, versions_of
from triage.toolchains.toolchain import date_of_companions, requirements_of

PASSING = CASES["runtime-bad-shape"].mlir


def test_releases_of_both_package_names_are_in_the_order_of_time():
    known = releases("iree")
    assert known.index("20240410.859") < known.index("20241104.1068") < known.index("2.9.0") < known.index("3.10.0")


@pytest.mark.whole
def test_each_version_gets_flags_that_it_understands():
    old, new = (targets.compile_flags(Toolchain(iree(v)).iree, "llvm-cpu", ()) for v in (OLD_IREE, "3.14.0"))
    assert old[0] == "--iree-hal-target-backends=llvm-cpu"
    assert "--iree-hal-local-target-device-backends=llvm-cpu" in new


def test_a_version_its_environment_and_a_build_tree_give_the_same_tools(triage):
    tools = Toolchain(iree(OLD_IREE)).iree
    assert tools.commit.startswith("ac418d1f45")
    assert Toolchain(api.ToolchainSpec(str(tools.root))).iree.identity == tools.identity
    Path("build/tools").mkdir(parents=True)
    Path("build/tools/iree-compile").symlink_to(tools.require("iree-compile", native=True))
    ended = triage(
        "run",
        CASES["legalize-old-onnx-det"].mlir,
        "--ireebuild",
        "build",
        "--no-reduce",
        "--json",
        "--diagnosis-time=0",
    )
    assert ended.json["results"][0]["failure"]["op"] == "onnx.Det"


@pytest.mark.whole
def test_as_of_takes_the_release_of_that_day():
    assert Toolchain(api.ToolchainSpec(as_of="2024-07-01")).iree.version == OLD_IREE


@pytest.mark.whole
def test_two_runs_share_one_install_which_is_listed_and_removed(triage, tmp_path):
    env = {"TRIAGE_CACHE_DIR": str(tmp_path / "cache")}
    both = [triage.start("run", PASSING, "--iree", "3.7.1", "--out", out, env=env) for out in "ab"]
    printed = [process.communicate()[1] for process in both]
    assert [process.returncode for process in both] == [0, 0]
    assert sum("installing iree" in text for text in printed) == 1
    (entry,) = triage("toolchains", "list", "--json", env=env).json["toolchains"]
    assert (entry["version"], entry["bytes"] > 1e8) == ("3.7.1", True)

    assert triage("toolchains", "install", "iree", "3.1.0", env=env | {"TRIAGE_CACHE_GB": "0.6"}).status == 0
    assert not Path(entry["folder"]).exists()
    assert triage("toolchains", "remove", "iree", "3.1.0", env=env).status == 0
    assert triage("toolchains", "list", "--json", env=env).json["toolchains"] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("3.14.7", "There is no iree release 3.14.7"),
        ("nowhere", "neither a version nor a folder"),
        (".", "not a virtual"),
    ],
)
def test_tools_that_cannot_be_had_are_exit_3(triage, source, message):
    ended = triage("run", PASSING, "--iree", source)
    assert (ended.status, message in ended.err) == (3, True)


def test_no_network_is_one_message(triage, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        index = f"http://127.0.0.1:{refusing.getsockname()[1]}/simple"
        env = {"TRIAGE_CACHE_DIR": str(tmp_path / "cache"), "UV_DEFAULT_INDEX": index, "UV_HTTP_RETRIES": "0"}
        ended = triage("toolchains", "install", "iree", "3.1.0", env=env)
    assert (ended.status, "cannot be reached" in ended.err) == (3, True)
    assert not [path for path in (tmp_path / "cache/toolchains").iterdir() if path.is_dir()]


def test_a_cache_that_cannot_be_written_is_one_message(triage):
    ended = triage("run", PASSING, "--iree", "3.1.0", env={"TRIAGE_CACHE_DIR": f"{sys.executable}/cache"})
    assert (ended.status, "TRIAGE_CACHE_DIR" in ended.err) == (3, True)


def test_an_old_torch_gets_the_companions_of_its_time_unless_the_user_chose():
    assert [date_of_companions(version) for version in ("2.3.1", "2.4", "2.13.0")] == ["2024-07-05", "2024-08-23", None]
    assert "numpy<2" in requirements_of("torch", "2.3.1", as_of=None, for_export=())
    assert "numpy<2" not in requirements_of("torch", "2.3.1", as_of=None, for_export=("NumPy==2.0.0",))


@pytest.mark.whole
def test_a_release_whose_wheel_calls_itself_a_candidate_installs():
    assert api.check(PASSING, given=api.Given(api.ToolchainSpec(iree="2.9.0"))).outcome is api.Outcome.PASSES


def test_uv_is_not_steered_by_the_current_folder_and_its_overrides_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIAGE_CACHE_DIR", str(tmp_path / "cache"))
    Path("pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["six==1.15.0"]\n')
    assert list(cache.ensure(cache.Request("six", "1.16.0", ("six==1.16.0",))).rglob("six-1.16.0.dist-info"))
    Path("overrides.txt").write_text("six==1.15.0\n")
    monkeypatch.setenv("UV_OVERRIDE", str(tmp_path / "overrides.txt"))
    with pytest.raises(api.ToolMissing, match=r"installed six 1\.15\.0"):
        cache.ensure(cache.Request("six", "1.14.0", ("six==1.14.0",)))
    Path("overrides.txt").write_text("typing-extensions==4.12.0rc1\n")
    with pytest.raises(api.ToolMissing, match=r"installed typing-extensions 4\.12\.0rc1"):
        cache.ensure(cache.Request("typing-extensions", "4.12.0", ("typing-extensions==4.12.0",)))
    assert [entry.version for entry in cache.installed()] == ["1.16.0"]


@pytest.fixture
def index(monkeypatch, tmp_path):
    """Under /good it has one release, and under any other path it answers with that status."""

    def answer(request):
        if not (status := request.route.split("/")[1]).isdigit():
            name = "iree_base_compiler-9.9.0-py3-none-any.whl"
            return 200, f'<a href="/{name}">{name}</a>'.encode(), {"Content-Type": "text/html"}
        return int(status), b"", {}

    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TRIAGE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    with loopback.serving(answer) as server:
        Path("pip.conf").write_text(f"[global]\nindex-url = {server.url}/404\nextra-index-url =\nfind-links =\n")
        yield server.url


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pip.conf", "[install]\nindex-url = URL"),
        ("uv.toml", '[pip]\nindex-url = "URL"'),
        ("uv.toml", '[[index]]\nurl = "URL"'),
    ],
)
def test_each_way_to_name_an_index(index, file, text):
    with open(file, "a") as stream:
        stream.write(text.replace("URL", f"{index}/good"))
    assert versions_of.__wrapped__("iree-base-compiler") == ("9.9.0",)


@pytest.mark.parametrize(("status", "advice"), [(401, "credentials"), (503, "Try again")])
def test_an_index_that_refuses_is_not_one_without_releases(index, status, advice):
    Path("uv.toml").write_text(f'index-url = "{index}/{status}"')
    with pytest.raises(api.ToolMissing, match=f"answered {status}.*{advice}"):
        versions_of.__wrapped__("iree-base-compiler")
