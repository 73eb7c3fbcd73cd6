"""qemu, an sshd on loopback, and a Vulkan driver. Where one is missing its tests are skipped, but never in CI."""

import getpass
import os
import shutil
import socket
import subprocess
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_until
from triage.system.processes import ssh

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
_AT_HAND = {
    "qemu": shutil.which("qemu-aarch64") and Path("/usr/aarch64-linux-gnu/lib/libstdc++.so.6").exists(),
    "sshd": SSHD and shutil.which("ssh"),
    "lavapipe": any(Path("/usr/share/vulkan/icd.d").glob("lvp_icd*")),
    "chromium": shutil.which("chromium"),
}


def needs(tool):
    is_required = os.environ.get("TRIAGE_TESTS_SKIP_NOTHING")
    return pytest.mark.skipif(not (_AT_HAND[tool] or is_required), reason=f"{tool} is not installed")


@dataclass
class Board:
    """A real sshd on loopback, which the user's configuration calls `board`."""

    folder: Path
    port: int
    server: subprocess.Popen | None = None

    @classmethod
    def set_up(cls, folder, monkeypatch):
        with socket.create_server(("127.0.0.1", 0)) as free:
            board = cls(folder, free.getsockname()[1])
        board.there.mkdir(parents=True)
        (folder / "bin").mkdir()
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
        (folder / "sshd_config").write_text(
            f"ListenAddress 127.0.0.1:{board.port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
            f'StrictModes no\nPidFile none\nUsePAM no\nSetEnv "TMPDIR={board.there}"\n'
            # As a login script that prints something would.
            'ForceCommand echo welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        (folder / "config").write_text(
            f"Host board\nHostName 127.0.0.1\nPort {board.port}\nUser {getpass.getuser()}\nIdentityFile {folder}/user\n"
            f"UserKnownHostsFile {folder}/known\nStrictHostKeyChecking accept-new\nBatchMode yes\n"
        )
        # ssh finds its configuration through the password file, and not through HOME.
        (folder / "bin/ssh").write_text(
            f'#!/bin/sh\necho >>{folder}/calls\nexec {shutil.which("ssh")} -F {folder}/config "$@"\n'
        )
        (folder / "bin/ssh").chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder / 'bin'}:{os.environ['PATH']}")
        board.start()
        return board

    @property
    def there(self):
        return self.folder / "a temporary folder"

    @property
    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    @property
    def calls_of_ssh(self):
        return len((self.folder / "calls").read_text()) if (self.folder / "calls").exists() else 0

    def start(self):
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        (log := self.folder / "log").write_text("")
        self.server = subprocess.Popen([SSHD, "-D", "-f", self.folder / "sshd_config", "-E", log])
        wait_until(lambda: "Server listening" in log.read_text())

    def processes(self):
        """The command lines of all that was started there, also if it has lost its parent."""
        found = psutil.process_iter(["cmdline", "environ", "status"])
        alive = (each for each in found if each.info["status"] != psutil.STATUS_ZOMBIE)
        ours = (each for each in alive if (each.info["environ"] or {}).get("TMPDIR") == str(self.there))
        return [each.info["cmdline"] or [] for each in ours]

    def cut_the_connections(self):
        for each in psutil.Process(self.server.pid).children():
            for process in (each, *each.children(recursive=True)):
                try:
                    if process.name().startswith("sshd"):
                        process.kill()
                except psutil.Error:
                    pass

    def stop(self):
        if self.server.poll() is None:
            self.cut_the_connections()
            self.server.kill()
            self.server.wait()

    def wait_until_clean(self):
        ssh.close_all()
        wait_until(lambda: not self.processes() and not any(self.there.iterdir()), 20)
