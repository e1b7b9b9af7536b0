"""Keeping a secret of this process from the jobs, which run as the same user."""

import ctypes
import os

_PR_SET_DUMPABLE = 4


def hide_secret(secret: str) -> None:
    """Takes it out of this process's variables, and closes its memory to all but root."""
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_void_p
    for name, value in list(os.environb.items()):
        if value.strip() == os.fsencode(secret):
            # /proc shows the strings that the process started with, even after they are unset.
            ctypes.memset(libc.getenv(name), 0, len(value))
            del os.environb[name]
    libc.prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
