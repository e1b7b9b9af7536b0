"""A process that imports torch once, and forks a fresh engine whenever one is asked for.

It never imports a suite or runs an op, so forking it is safe on a GPU machine too. Should one of
torch's own modules start CUDA as it is imported, the process starts afresh without them. It also
does so to import them under the variables that a suite sets.
"""

from __future__ import annotations

import ctypes
import faulthandler
import gc
import importlib
import inspect
import os
import resource
import signal
import socket
import sys
import traceback
from contextlib import suppress
from functools import cache
from typing import NoReturn

from ulpwatch.engine.variables import Variables

_PR_SET_PDEATHSIG = 1
#: An argument that makes it import nothing but torch.
_BARE = "--bare"


def main(descriptor: int) -> None:
    """For each socket sent over `descriptor`, answers with an engine's id, then its exit code."""
    control, engine = socket.socket(fileno=descriptor), 0
    control.set_inheritable(False)

    def stop(*_: object) -> None:
        _kill_group(engine)
        os._exit(0)

    signal.signal(signal.SIGTERM, stop)
    _die_with_parent(signal.SIGTERM)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    variables = Variables()
    _preload()
    while purpose := control.recv(1, socket.MSG_PEEK):
        if purpose == b"{":  # A line of JSON, with the variables that a suite set too late.
            line = control.makefile("rb", buffering=0).readline().decode()
            _start_afresh(control, variables.with_early(line))
        if _BARE not in sys.argv:
            _prepare_for(purpose)
            if _has_started_cuda():  # No engine that is forked from here could use the GPU.
                _start_afresh(control, variables.at_start, _BARE)
        message = socket.recv_fds(control, 1, 1)
        with socket.socket(fileno=message[1][0]) as connection:
            if (engine := os.fork()) == 0:
                control.close()
                _be_engine(connection, variables, runs_pytest=purpose == b"t")
        with suppress(OSError):  # The engine does the same, and either may come first.
            os.setpgid(engine, engine)
        control.sendall(f"{engine}\n".encode())
        os.waitid(os.P_PID, engine, os.WEXITED | os.WNOWAIT)
        _kill_group(engine)  # Whatever it started, while its id is still its own.
        code = os.waitstatus_to_exitcode(os.waitpid(engine, 0)[1])
        engine = 0
        control.sendall(f"{code}\n".encode())


def _start_afresh(control: socket.socket, variables: dict[str, str], *arguments: str) -> NoReturn:
    control.set_inheritable(True)
    os.execve(sys.executable, [*sys.orig_argv, *arguments], variables)


def _preload() -> None:
    gc.disable()  # Imports leave little garbage, and looking for it slows them.
    importlib.import_module("torch")
    gc.freeze()  # Otherwise garbage collection in a forked engine copies all of torch's pages.


@cache
def _prepare_for(purpose: bytes) -> None:
    if purpose == b"t":  # `assert_close` imports the last of these, which takes most of a second.
        _import("ulpwatch.engine.testing.plugin", "torch.distributed.tensor")
        return
    _import("ulpwatch.engine.requests", "torch.fx.experimental.symbolic_shapes")
    if purpose in b"doc":
        _import("torch._dynamo", "torch.export", "torch.testing._internal.optests")
        if purpose in b"oc":
            _start_inductor(compiles=purpose == b"c")
        # Registering a fake kernel looks for a frame's module, which resolves the path of each
        # module that `inspect` has not met. A file that is no module's makes it meet them all.
        inspect.getmodule(compile("", os.devnull, "exec"))


def _import(*modules: str) -> None:
    """Each engine that follows a crash or a failure would otherwise spend seconds on them."""
    for name in modules:
        with suppress(Exception):  # An engine will meet the same fault, and report it.
            importlib.import_module(name)
    gc.freeze()


def _has_started_cuda() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0)


def _start_inductor(compiles: bool) -> None:
    """Opcheck imports most of it too. Only compiling tries each vector instruction set and hashes
    all of Triton, which takes seconds.
    """
    import torch

    if not torch.backends.cuda.is_built():  # In a CUDA build, it asks after the GPU.
        _import("torch._inductor.compile_fx", "torch._inductor.kernel", "torch.export._trace")
        _import("torch._dynamo.backends.debugging", "sympy.tensor.tensor")
        with suppress(Exception):
            if compiles:
                torch._inductor.cpu_vec_isa.valid_vec_isa_list()
                torch._inductor.codecache.triton_key()


def _be_engine(connection: socket.socket, variables: Variables, runs_pytest: bool) -> None:
    try:
        gc.enable()
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _die_with_parent(signal.SIGKILL)
        connection.set_inheritable(False)
        faulthandler.enable(all_threads=False)
        faulthandler.register(signal.SIGUSR1, all_threads=False)
        from ulpwatch.engine.channel import Channel

        if runs_pytest:
            from ulpwatch.engine.testing.requests import serve

            serve(Channel(connection), variables)
        else:
            from ulpwatch.engine.requests import RequestHandler

            # A cached suite is told from an edited one by size and whole seconds: too coarse.
            sys.dont_write_bytecode = True
            RequestHandler(Channel(connection), variables).serve()
    except SystemExit as exit_:
        os._exit(exit_.code if isinstance(exit_.code, int) else 1)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _die_with_parent(number: signal.Signals) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(number))


def _kill_group(leader: int) -> None:
    if leader:
        with suppress(OSError):
            os.killpg(leader, signal.SIGKILL)
