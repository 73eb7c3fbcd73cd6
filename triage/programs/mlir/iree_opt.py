"""iree-opt for the wheels that ship its code in the compiler library, but no executable."""

import ctypes
import os
import sys


def main(library: str, *args: str) -> None:
    argv = [b"iree-opt", *map(os.fsencode, args)]
    sys.exit(ctypes.CDLL(library).ireeOptRunMain(len(argv), (ctypes.c_char_p * len(argv))(*argv)))
