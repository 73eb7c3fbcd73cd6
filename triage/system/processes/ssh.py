"""Run programs on another machine, through the user's own ssh, on one shared connection.

- All that is written there lies in one temporary folder. A session holds that for as long as the connection lasts.
  When its input ends, however that comes about, it kills what still runs and removes the folder.
- A trip is one tar archive each way: the files that are not there yet and a script, and then the results.
- The other machine needs only a POSIX shell, `tar` and `mktemp`.
"""

import atexit
import io
import math
import os
import re
import shlex
import shutil
import tarfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from triage.system.errors import BadInput
from triage.system.files import digest, fingerprint, scratch_folder
from triage.system.processes.command import Command, Exit
from triage.system.processes.launch import launch
from triage.system.processes.supervise import capture
from triage.system.processes.threads import OverBudget, stop_if_due

_ADDRESS = re.compile(r"ssh://(?:(\w[\w.+@-]*)@)?(?:(\w[\w.-]*)|\[([\w:.%]+)\])(?::(\d{1,5}))?/?", re.ASCII)
_MARK = "triage-answers"
"""What a login script prints comes before this."""
_OPTIONS = ("-T", "-S", "control", "-oRemoteCommand=none", "-oClearAllForwardings=yes")
_OF_THE_MASTER = ("-M", "-oControlPersist=no", "-oConnectTimeout=15", "-oServerAliveInterval=10")
_SECONDS_TO_LOG_IN, _SECONDS_TO_LEAVE = 120, 10
_TRIPS_TO_KEEP = 3
"""A file stays there for so many trips after its last use. A program stays until the end."""

# One line without single quotes, since it passes through a login shell of any kind. The folder is renamed first, so
# that no trip can start behind the back of the cleanup.
_SESSION = (
    'umask 077; trap "" HUP PIPE; d=$(mktemp -d "${TMPDIR:-/tmp}/triage.XXXXXXXX") || exit; '
    'stop() { for t in "$@"; do [ -f "$t/pid" ] && kill -9 "-$(cat "$t/pid")"; rm -rf "$t"; done 2>/dev/null; }; '
    f'echo; echo {_MARK} "$(uname -s)" "$(uname -m)" "$(getconf _NPROCESSORS_ONLN 2>/dev/null || echo 1)" "$d"; '
    'while read -r trip && [ -n "$trip" ]; do stop "$d/$trip"; done; '
    'mv "$d" "$d.gone"; stop "$d.gone"/trip.*; rm -rf "$d.gone" 2>/dev/null || { sleep 1; rm -rf "$d.gone"; }'
)
_GREETING = re.compile(rf"^{_MARK} (\S+) (\S+) (\d+) (.+)\n", re.MULTILINE)
_START = """\
echo $$ >{trip}/pid && cd {trip} && mkdir out || exit
exec 2>/dev/null
call() {{
  [ -f out/late ] && return
  n=$1; shift
  sleep {seconds} & timer=$!
  ("$@" >"out/$n.log" 2>&1 </dev/null & echo $! >job; wait $!; echo $? >"out/$n.status"; kill $timer) &
  if wait $timer; then echo "$n" >out/late; kill -9 "$(cat job)"; fi
  wait
}}
"""
_END = f"echo; echo {_MARK}; tar cf - out; rm pid\n"


class ConnectionLost(OverBudget):
    """The other machine cannot be reached. A search that meets this ends as if its time had run out."""


class SshAddress(NamedTuple):
    user: str | None
    host: str
    port: str | None

    @classmethod
    def parse(cls, text: str) -> "SshAddress":
        if not (found := _ADDRESS.fullmatch(text)) or not 0 < int(found[4] or 22) < 1 << 16:
            raise BadInput(f"--on takes local, qemu or ssh://[USER@]HOST[:PORT], and not {text[:80]!r}.")
        return cls(found[1], found[2] or found[3], found[4])

    @property
    def words(self) -> list[str]:
        return [*(["-l", self.user] if self.user else []), *(["-p", self.port] if self.port else []), "--", self.host]


class FileArgument(NamedTuple):
    """An argument that ends in the name of a file of this machine."""

    prefix: str
    file: Path
    is_written: bool = False


@dataclass(frozen=True)
class RemoteJob:
    program: Path
    arguments: Sequence[str | FileArgument]
    log: Path
    """Gets what it prints."""


def _name_there(file: Path) -> str:
    suffix = file.suffix if re.fullmatch(r"\.\w+", file.suffix, re.ASCII) else ""
    return f"file.{digest(file.resolve(), fingerprint(file))}{suffix}"


def _last_words(printed: str) -> str:
    return " ".join(printed.strip().splitlines()[-2:])[:300]


class Connection:
    """One session on the other machine. Raises ConnectionLost."""

    def __init__(self, address: SshAddress) -> None:
        self.address, self._trips = address, 0
        self._last_used: dict[str, float] = {}
        """By the name of each file that is there: the number of a trip."""
        with ExitStack() as stack:
            self._here = stack.enter_context(scratch_folder())
            os.mkfifo(self._here / "orders")
            self._orders = stack.enter_context((self._here / "orders").open("r+b", buffering=0))
            log = stack.enter_context((self._here / "log").open("wb"))
            command = self._ssh("<orders", _OF_THE_MASTER, _SESSION)
            self._master = stack.enter_context(launch(command, log.fileno()))
            self.system, self.machine, cores, self._there = self._greeting()
            self.cores, self._stack = int(cores), stack.pop_all()

    def _ssh(self, redirections: str, options: Sequence[str], script: str, *arguments: str) -> Command:
        there = shlex.join(["exec", "sh", "-c", script, *arguments])
        ssh = ("ssh", *_OPTIONS, *options, *self.address.words, there)
        return Command(("sh", "-c", f'exec "$@" {redirections}', "sh", *ssh), self._here)

    @property
    def _printed(self) -> str:
        return (self._here / "log").read_text("utf-8", "replace")

    def _lost(self, how: str, printed: str) -> ConnectionLost:
        return ConnectionLost(f"the connection to {self.address.host} {how}: {_last_words(printed) or 'no answer'}")

    def _greeting(self) -> tuple[str, ...]:
        end = time.monotonic() + _SECONDS_TO_LOG_IN
        while not (found := _GREETING.search(self._printed)):
            if self._master.wait(0.01) is not None or time.monotonic() > end:
                raise self._lost("could not be made", self._printed)
            stop_if_due()
        return found.groups()

    def close(self) -> None:
        with self._stack:
            self._orders.write(b"\n")
            self._master.wait(_SECONDS_TO_LEAVE)

    def _line_for(self, number: int, job: RemoteJob, files: dict[str, Path]) -> str:
        """Spell a job for the script, and add what it reads to `files`."""
        words = [f"../{_name_there(job.program)}"]
        files[_name_there(job.program)] = job.program
        for index, argument in enumerate(job.arguments):
            if isinstance(argument, str):
                words.append(argument)
            elif argument.is_written:
                words.append(f"{argument.prefix}out/{number}.{index}{argument.file.suffix}")
            else:
                files[name := _name_there(argument.file)] = argument.file
                words.append(f"{argument.prefix}../{name}")
        return f"call {number} {shlex.join(words)}\n"

    def _pack(self, trip: str, jobs: Sequence[RemoteJob], seconds: float | None) -> list[str]:
        """Write the archive for a trip. Returns the names of the files that the trip reads."""
        files: dict[str, Path] = {}
        calls = "".join(self._line_for(number, job, files) for number, job in enumerate(jobs))
        old = (name for name, used in self._last_used.items() if used < self._trips - _TRIPS_TO_KEEP)
        stale = [name for name in old if name not in files]
        start = _START.format(trip=shlex.quote(f"{self._there}/{trip}"), seconds=math.ceil(min(seconds or 1e9, 1e9)))
        script = "".join([start, *(f"rm -f ../{name}\n" for name in stale), calls, _END]).encode()
        for name in stale:
            del self._last_used[name]
        with tarfile.open(self._here / "there.tar", "w", format=tarfile.GNU_FORMAT) as archive:
            for name in files.keys() - self._last_used.keys():
                with files[name].open("rb") as stream:
                    _add(archive, name, stream, files[name].stat().st_size)
            _add(archive, f"{trip}/run.sh", io.BytesIO(script), len(script))
        return list(files)

    def trip(self, jobs: Sequence[RemoteJob], seconds: float | None) -> list[Exit]:
        """Run jobs one after another, each for at most so many seconds, and fetch what they print and write."""
        self._trips += 1
        trip = f"trip.{self._trips}"
        names = self._pack(trip, jobs, seconds)
        # Without a master, ssh would open a connection of its own.
        options, script = ("-oControlMaster=no", "-oProxyCommand=false"), 'cd "$0" && tar xf - && exec sh "$1/run.sh"'
        try:
            ended, printed = capture(self._ssh("<there.tar >back", options, script, self._there, trip))
        finally:
            self._orders.write(f"{trip}\n".encode())
        if not ended.ok:
            raise self._lost("was lost", printed)
        programs = {_name_there(job.program) for job in jobs}
        self._last_used |= {name: math.inf if name in programs else self._trips for name in names}
        try:
            with (self._here / "back").open("rb") as back:
                while back.readline() not in (f"{_MARK}\n".encode(), b""):
                    pass
                with tarfile.open(fileobj=back, mode="r:") as archive:
                    return [_unpack(archive, number, job, ended.seconds / len(jobs)) for number, job in enumerate(jobs)]
        except (tarfile.TarError, ValueError):
            raise self._lost("gave an answer that is not whole", "Is its temporary folder full?") from None


def _add(archive: tarfile.TarFile, name: str, stream: IO[bytes], size: int) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode, entry.mtime = size, 0o700, 1
    archive.addfile(entry, stream)


def _unpack(archive: tarfile.TarFile, number: int, job: RemoteJob, seconds: float) -> Exit:
    """Put a job's results where it asked for them. Nothing else is taken out of the archive."""

    def opened(name: str) -> IO[bytes] | None:
        with suppress(KeyError):
            return archive.extractfile(f"out/{name}")
        return None

    files = {f"{number}.log": job.log}
    for index, argument in enumerate(job.arguments):
        if isinstance(argument, FileArgument) and argument.is_written:
            files[f"{number}.{index}{argument.file.suffix}"] = argument.file
    job.log.write_bytes(b"")
    for name, file in files.items():
        if source := opened(name):
            with file.open("wb") as target:
                shutil.copyfileobj(source, target)
    if (late := opened("late")) and int(late.read()) <= number:
        return Exit(-9, seconds, "time")
    return Exit(int((opened(f"{number}.status") or io.BytesIO()).read()), seconds)


_lock = threading.Lock()
_connections: dict[SshAddress, Connection] = {}


@atexit.register
def close_all() -> None:
    while _connections:
        _connections.popitem()[1].close()


@contextmanager
def connection_to(address: SshAddress) -> Iterator[Connection]:
    """Have the shared connection for oneself. One that is lost in the block is made anew for the next."""
    while not _lock.acquire(timeout=0.05):
        stop_if_due()
    try:
        if address not in _connections:
            _connections[address] = Connection(address)
        yield _connections[address]
    except ConnectionLost:
        if lost := _connections.pop(address, None):
            lost.close()
        raise
    finally:
        _lock.release()


def run_there(address: SshAddress, jobs: Sequence[RemoteJob], seconds: float | None) -> list[Exit]:
    """Run jobs in one trip. If the connection is lost, they get one more try on a new one. Raises ConnectionLost."""
    with suppress(ConnectionLost), connection_to(address) as connection:
        return connection.trip(jobs, seconds)
    with connection_to(address) as connection:
        return connection.trip(jobs, seconds)
