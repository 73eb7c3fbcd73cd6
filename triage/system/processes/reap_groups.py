"""When the input ends, kill the process groups that it has named, and then touch the files.

A line is a group's id, or `+` and a path in hexadecimal. A negative id, or `~` and the path, takes one back.
"""

import contextlib
import os
import signal
import sys

if __name__ == "__main__":
    named = set()
    for line in map(str.strip, sys.stdin):
        if line[0] in "-~":
            named.discard(line[1:] if line[0] == "-" else f"+{line[1:]}")
        else:
            named.add(line)
    for line in sorted(named, reverse=True):
        with contextlib.suppress(OSError):
            if line[0] == "+":
                os.utime(bytes.fromhex(line[1:]))
            else:
                os.killpg(int(line), signal.SIGKILL)
