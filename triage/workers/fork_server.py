"""Import slow modules once, then fork a fresh child for each command.

Usage: fork_server.py SOCKET_FD MODULE...

A request is a line of JSON and two descriptors: the child's output pipe, and the gate at which it waits until
triage knows of it. The two replies are the child's pid and its exit code.
"""

import contextlib
import importlib
import json
import os
import runpy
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


def serve(channel: socket.socket) -> None:
    while True:
        line, descriptors, _, _ = socket.recv_fds(channel, 1 << 16, 2)
        while line and not line.endswith(b"\n") and (more := channel.recv(1 << 16)):
            line += more
        if not line:
            return
        child = os.fork()
        if child == 0:
            os.setsid()
            channel.sendall(b"%d\n" % os.getpid())
            channel.close()
            if not os.read(descriptors[1], 1):
                os._exit(1)
            become(json.loads(line), descriptors[0])
        for descriptor in descriptors:
            os.close(descriptor)
        channel.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


if __name__ == "__main__":
    sys.path[0] = os.devnull
    for name in sys.argv[2:]:
        # The child meets the same error again, and reports it in its own log.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    sys.stdout.flush()
    serve(socket.socket(fileno=int(sys.argv[1])))
