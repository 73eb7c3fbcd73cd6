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

from triage.errors import ToolMissing
from triage.files import cache_dir
from triage.processes.command import WORKERS, Command, Warm
from triage.processes.reaper import gate, kill_group, owning
from triage.processes.threads import stop_if_due

_IDLE_SERVERS = 2 * (os.cpu_count() or 1) + 2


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
    """One warm interpreter, which runs one command at a time."""

    def __init__(self, key: object, command: Command, warm: Warm) -> None:
        self.key = key
        self.channel, theirs = socket.socketpair()
        self._stack = ExitStack()
        self._stack.callback(self.channel.close)
        argv = (warm.python, str(WORKERS / "fork_server.py"), str(theirs.fileno()), *warm.modules)
        with theirs:
            start = _spawned(Command(argv, env=command.env), subprocess.DEVNULL, (theirs.fileno(),))
            self.process = self._stack.enter_context(start)

    def reply(self, seconds: float) -> int | None:
        if not select.select([self.channel], [], [], seconds)[0]:
            return None
        line = b""
        while not line.endswith(b"\n"):
            if not (byte := self.channel.recv(1)):
                raise ConnectionError("the warm interpreter ended")
            line += byte
        return int(line)

    def close(self) -> None:
        self._stack.close()


_lock = threading.Lock()
_idle: list[_Server] = []


@atexit.register
def _close_idle() -> None:
    with _lock:
        while _idle:
            _idle.pop().close()


def _key(command: Command, warm: Warm) -> object:
    return warm.python, warm.modules, warm.identity, {**os.environ, **command.env}


def warm_up(command: Command, count: int) -> None:
    """Have so many interpreters import a command's modules now, in the background."""
    assert command.warm
    key = _key(command, command.warm)
    with _lock:
        missing = count - sum(server.key == key for server in _idle)
        _idle.extend(_Server(key, command, command.warm) for _ in range(missing))


def _server_for(command: Command, warm: Warm) -> _Server:
    key = _key(command, warm)
    with _lock:
        for server in _idle:
            if server.key == key and server.process.wait(0) is None:
                _idle.remove(server)
                return server
    return _Server(key, command, warm)


@contextmanager
def _forked(command: Command, warm: Warm, output: int) -> Iterator[Child]:
    server = _server_for(command, warm)
    request = {"target": warm.target, "args": warm.args, "cwd": str(command.cwd or os.getcwd())}
    code: int | None = None
    healthy = True

    def wait(seconds: float) -> int | None:
        nonlocal code, healthy
        if code is None:
            try:
                code = server.reply(seconds)
            except ConnectionError:
                code, healthy = -9, False
        return code

    try:
        with gate() as (waiting, opening):
            try:
                socket.send_fds(server.channel, [json.dumps(request).encode() + b"\n"], [output, waiting])
                while (pid := server.reply(0.1)) is None:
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
    finally:
        with _lock:
            if healthy and code is not None:
                _idle.append(server)
            else:
                server.close()
            while len(_idle) > _IDLE_SERVERS:
                _idle.pop(0).close()
