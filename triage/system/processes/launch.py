"""Two ways to start a command: as a new process, or forked from a warm interpreter."""

import atexit
import json
import os
import select
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from triage.system.errors import ToolMissing
from triage.system.files import cache_dir
from triage.system.processes.command import SCRIPTS, Command, Warm
from triage.system.processes.reaper import gate, kill_group, owning
from triage.system.processes.threads import stop_if_due

_MOST_SERVERS = 6


@dataclass(frozen=True)
class Child:
    pid: int
    """Also the id of its process group."""
    wait: Callable[[float], int | None]
    """The exit code, or None if it still runs after so many seconds."""


def launch(command: Command, output: int) -> AbstractContextManager[Child]:
    """Start a command that writes to the descriptor `output`. Its group dies with the block."""
    return _forked(command, command.warm, output) if command.warm else _spawned(command, output)


def _environment(command: Command) -> dict[str, str]:
    env = {**os.environ, **command.env}
    # Containers often forbid bytecode files, which triples every import. Our own cache may have them.
    if "PYTHONDONTWRITEBYTECODE" in env and Path(command.argv[0]).is_relative_to(cache_dir()):
        del env["PYTHONDONTWRITEBYTECODE"]
    return env


@contextmanager
def _spawned(command: Command, output: int, share: tuple[int, ...] = ()) -> Iterator[Child]:
    env, tool = _environment(command), command.argv[0]
    if not shutil.which(Path(command.cwd or "", tool).absolute() if os.sep in tool else tool, path=env.get("PATH")):
        raise ToolMissing(f"Cannot start {tool}: there is no such executable file.")

    def wait(seconds: float) -> int | None:
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    with gate() as (waiting, opening):
        process = subprocess.Popen(
            ("/bin/sh", "-c", 'read -r _ && exec "$@" </dev/null', "sh", *command.argv),
            cwd=command.cwd,
            env=env,
            stdin=waiting,
            stdout=output,
            stderr=output,
            pass_fds=share,
            start_new_session=True,
        )
        try:
            with owning(process.pid, opening):
                yield Child(process.pid, wait)
        finally:
            process.wait()


class _Server:
    """One warm interpreter."""

    def __init__(self, command: Command, warm: Warm) -> None:
        self.warm, self.env, self.users = warm, {**os.environ, **command.env}, 0
        self.channel, theirs = socket.socketpair()
        self._stack = ExitStack()
        self._stack.callback(self.channel.close)
        argv = (warm.python, str(SCRIPTS / "fork_server.py"), str(theirs.fileno()), *warm.modules)
        with theirs:
            start = _spawned(Command(argv, env=command.env), subprocess.DEVNULL, (theirs.fileno(),))
            self.process = self._stack.enter_context(start)

    def serves(self, command: Command, warm: Warm) -> bool:
        same = (warm.python, {**os.environ, **command.env}) == (self.warm.python, self.env)
        loaded = set(warm.modules) <= set(self.warm.modules) and warm.identity in ("", self.warm.identity)
        return same and loaded and self.process.wait(0) is None

    def close(self) -> None:
        self._stack.close()


_lock = threading.Lock()
_servers: list[_Server] = []
"""The one that was used longest ago first."""


@atexit.register
def _close_all() -> None:
    with _lock:
        while _servers:
            _servers.pop().close()


@contextmanager
def _server_for(command: Command, warm: Warm) -> Iterator[_Server]:
    with _lock:
        server = next((each for each in _servers if each.serves(command, warm)), None) or _Server(command, warm)
        server.users += 1
        _servers[:] = [*(each for each in _servers if each is not server), server]
        for spare in [each for each in _servers[:-_MOST_SERVERS] if not each.users]:
            _servers.remove(spare)
            spare.close()
    try:
        yield server
    finally:
        with _lock:
            server.users -= 1


def warm_up(command: Command) -> None:
    """Have an interpreter import a command's modules now, in the background."""
    assert command.warm
    with _server_for(command, command.warm):
        pass


def _reply(client: socket.socket, seconds: float) -> int | None:
    if not select.select([client], [], [], seconds)[0]:
        return None
    line = b""
    while not line.endswith(b"\n"):
        if not (byte := client.recv(1)):
            raise ConnectionError("the warm interpreter ended")
        line += byte
    return int(line)


@contextmanager
def _forked(command: Command, warm: Warm, output: int) -> Iterator[Child]:
    request = {"target": warm.target, "args": warm.args, "cwd": str(command.cwd or os.getcwd())}
    client, theirs = socket.socketpair()
    code: int | None = None

    def wait(seconds: float) -> int | None:
        nonlocal code
        if code is None:
            try:
                code = _reply(client, seconds)
            except ConnectionError:
                code = -9
        return code

    with client, _server_for(command, warm) as server, gate() as (waiting, opening):
        try:
            with theirs:
                socket.send_fds(server.channel, [b"!"], [theirs.fileno(), output, waiting])
            client.sendall(json.dumps(request).encode() + b"\n")
            while (pid := _reply(client, 0.1)) is None:
                stop_if_due()
        except ConnectionError:
            # An import killed the interpreter. The plain command shows why.
            with _spawned(command, output) as child:
                yield child
            return
        with owning(pid, opening):
            try:
                yield Child(pid, wait)
            finally:
                kill_group(pid)
                wait(5)
