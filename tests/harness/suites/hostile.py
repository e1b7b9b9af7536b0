"""Cases that take their process down or spoil it, between cases that are fine."""

import ctypes
import os
import subprocess
import time
from pathlib import Path

import torch

from ulpwatch import Case, check

with Path("imports.txt").open("a") as imports:
    imports.write(f"{os.getppid()}\n")

spoiled = False


def case(op, **options):
    return Case(op, torch.sin, args=(torch.randn(9000),), **options)


@check()
def first():
    return case(torch.sin)


@check()
def second():
    return case(torch.sin)


@check()
def segfault():
    return case(lambda x: ctypes.string_at(0))


@check()
def abort():
    return case(lambda x: os.abort())


@check()
def exits_quietly():
    return case(lambda x: os._exit(0))


@check()
def hang():
    def stuck(x):
        Path("child.pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        time.sleep(600)

    return case(stuck)


@check()
def out_of_memory():
    def greedy(x):
        held = [torch.ones(2**26) for _ in range(8)]
        time.sleep(600)
        return held

    return case(greedy)


@check()
def crash_in_a_probe():
    return case(lambda x: x.sin() if x.is_contiguous() else ctypes.string_at(0))


@check()
def crash_while_built():
    ctypes.string_at(0)


@check()
def known_crash():
    return case(lambda x: os.abort(), known_failure="it aborts")


@check()
def spoiler():
    global spoiled
    spoiled = True
    torch.set_default_dtype(torch.float64)
    return case(torch.sin)


@check()
def victim():
    return case(lambda x: x.sin() + spoiled)


@check()
def last():
    print("chatter from a kernel")
    return case(torch.sin)
