"""A small process that runs one command, and sees that nothing the command started outlives it.

It reads the command from its standard input as one line of JSON. When that pipe closes, because
the worker wants the command stopped or because the worker itself was killed, or when the command
ends, it kills every descendant. Its exit status is the command's, in the shell's convention.
"""

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    request = json.loads(sys.stdin.readline())
    # A daemon that leaves its parent and its session then becomes this process's child.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    try:
        command = subprocess.Popen(**request, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"cannot run {request['args'][0]}: {error.strerror}")
        return 127
    try:
        while (status := command.poll()) is None:
            if select.select([sys.stdin], [], [], 0.02)[0]:
                return 128 + signal.SIGKILL
        return status if status >= 0 else 128 - status
    finally:
        _kill_descendants(command.pid)


def _kill_descendants(group: int) -> None:
    descendants = psutil.Process().children(recursive=True)
    with suppress(OSError):
        os.killpg(group, signal.SIGKILL)
    for _ in range(20):  # One of them may fork just before it dies.
        if not descendants:
            return
        for process in descendants:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=0.25)
        descendants = psutil.Process().children(recursive=True)


if __name__ == "__main__":
    sys.exit(main())
