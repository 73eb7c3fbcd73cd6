"""Import slow modules once, then fork a fresh child for each command.

Usage: fork_server.py SOCKET_FD MODULE...

A request is three descriptors: a socket of its own, the child's output pipe, and the gate at which the child waits
until triage knows of it. Over that socket come a line of JSON, and two replies: the child's pid and its exit code.
Any number of commands may run at once.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import signal
import socket
import sys
import traceback
from typing import Any, NoReturn


def become(request: dict[str, Any], output: int) -> NoReturn:
    code = 0
    try:
        os.dup2(output, 1)
        os.dup2(output, 2)
        os.chdir(request["cwd"])
        target = request["target"]
        sys.argv = [target, *request["args"]]
        if target.endswith(".py"):
            sys.path[0] = os.path.dirname(os.path.abspath(target))
            runpy.run_path(target, run_name="__main__")
        else:
            runpy.run_module(target, run_name="__main__", alter_sys=True)
    except SystemExit as end:
        code = end.code if isinstance(end.code, int) else int(end.code is not None)
        if isinstance(end.code, str):
            print(end.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
        code = 1
    finally:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)


def attend(client: socket.socket, output: int, gate: int) -> None:
    """Run one command in a child of this process, and report on it."""
    request = json.loads(client.makefile("rb").readline())
    child = os.fork()
    if child == 0:
        os.setsid()
        client.sendall(b"%d\n" % os.getpid())
        client.close()
        if not os.read(gate, 1):
            os._exit(1)
        become(request, output)
    os.close(output)
    client.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def serve(channel: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(channel, 1, 3)[1]:
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                channel.close()
                attend(socket.socket(fileno=descriptors[0]), *descriptors[1:])
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    sys.path[0] = os.devnull
    gc.disable()
    for name in sys.argv[2:]:
        # The child meets the same error again, and reports it in its own log.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    # Otherwise each child's collector walks all that was imported, and so copies its pages.
    gc.freeze()
    gc.enable()
    sys.stdout.flush()
    serve(socket.socket(fileno=int(sys.argv[1])))
