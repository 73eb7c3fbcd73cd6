"""What a model reads: the user's files, variables, and files of the model hub. A change calls for a new export."""

import inspect
import os
import re
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any

INSTALLED = re.compile(r"/(site-packages|dist-packages|toolchains)/")
_WEIGHTS = re.compile(r"""['"]([^'"\n]+\.(?:safetensors|gguf|h5|so))['"]""")
_OF_THE_HUB = re.compile(r"/models--([^/]+)/(?:snapshots/(\w+)/(.+))?")
_STDLIB = os.path.join(sysconfig.get_path("stdlib"), "")
_OURS = os.path.join(Path(__file__).parent.parent, "")
_SYSTEM = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/")
_OF_EACH_SHELL = {"_", "SHLVL", "PWD", "OLDPWD"}
_OF_THE_HUBS_CLIENT = ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "HF_HUB_OFFLINE")


def _caller() -> str:
    """The file that has asked, through the standard library, for what is going on."""
    frame: FrameType | None = sys._getframe(2)
    while frame and (name := frame.f_code.co_filename).startswith((_STDLIB, "<frozen")) and not INSTALLED.search(name):
        frame = frame.f_back
    return frame.f_code.co_filename if frame else _OURS


class Reads:
    def __init__(self) -> None:
        self.opened: set[str] = set()
        self.written: set[str] = set()
        # The hub's client may have been imported already, and then has read these.
        self.variables = set(_OF_THE_HUBS_CLIENT if "huggingface_hub" in sys.modules else ())
        self.not_theirs = (_STDLIB, _OURS, os.path.join(os.getcwd(), ""), *_SYSTEM)
        sys.addaudithook(self._hear)
        get = type(os.environ).__getitem__

        def watched(environment: Any, name: Any) -> Any:
            if not re.search(r"/site-packages/(torch|onnx\w*|numpy)/", caller := _caller()) and _OURS not in caller:
                self.variables.add(os.fsdecode(name))
            return get(environment, name)

        type(os.environ).__getitem__ = watched  # type: ignore[method-assign]

    def _hear(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str | os.PathLike):
            writes = args[2] & (os.O_WRONLY | os.O_RDWR)
            (self.written if writes else self.opened).add(os.path.abspath(args[0]))
        elif event in ("subprocess.Popen", "os.system", "socket.connect") and not INSTALLED.search(_caller()):
            self.variables.add("*")

    def revisions(self) -> dict[str, str]:
        """Return the revision of each repository of the hub that was read, by one of its files."""
        found = (_OF_THE_HUB.search(path) for path in sorted(self.opened, reverse=True) if os.path.exists(path))
        files = {each[1].replace("--", "/"): each for each in found if each and each[2]}
        return {f"hub:{repository}:{each[3]}": each[2] for repository, each in files.items()}

    def names(self, script: str, cwd: str) -> list[str]:
        """List what was read: paths, and `$NAME` for a variable."""
        modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if inspect.ismodule(module))
        paths = {file for file in modules if isinstance(file, str) and os.path.isabs(file) and os.path.exists(file)}
        # Native code, such as that of safetensors, opens files unheard. A script usually spells out their names.
        text = Path(script).read_text(errors="replace") if script.lower().endswith(".py") else ""
        values = " ".join(f"'{os.environ.get(name)}'" for name in list(self.variables))
        folders = (cwd, os.path.dirname(script))
        named = {os.path.join(folder, name) for name in _WEIGHTS.findall(text + values) for folder in folders}
        # A file that was not there counts too: the model may stop failing once it is.
        paths |= {path for path in self.opened | named if not os.path.isdir(path) and not path.endswith(".pyc")}
        theirs = (p for p in paths - self.written if not p.startswith(self.not_theirs) and not INSTALLED.search(p))
        variables = (f"${name}" for name in self.variables - _OF_EACH_SHELL)
        return sorted([*(path for path in theirs if not _OF_THE_HUB.search(path)), *variables])
