"""The supervisor's side of the engine process: it starts it, watches its limits and ends it."""

from __future__ import annotations

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, cast

from ulpwatch.protocol import common, suites, tests, wire
from ulpwatch.protocol.common import AnswerT
from ulpwatch.report import Measurement, Status
from ulpwatch.trial import Trial

OUTPUT_LIMIT = 4000
_PACKAGE = Path(__file__).parents[1]
_POLL_SECONDS = 0.05
_GATHER_SECONDS = 0.1
_IN_PYTEST = re.compile(r'  File ".*/(_pytest|pluggy)/')
#: Importing torch from a cold disk may take longer than a short limit meant for kernels.
_START_SECONDS = 300.0
_STARTING = (suites.Load, tests.Collect, common.Describe)

#: Why an engine was lost.
Ending = Literal["crash", "memory", "timeout"]

_DEFAULTS = {
    # On a busy machine, threads that spin while they wait make small ops ten times slower.
    "OMP_WAIT_POLICY": "passive",
    "KINETO_LOG_LEVEL": "6",  # Torch's profiler would print two lines each time that it is used.
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}

# The interpreter may be another environment's. It gets this harness, and nothing that lies by it.
_BOOT = """\
import importlib.util, json, sys
first, last, harness = json.loads(sys.argv[1])
sys.path[:] = [*first, *sys.path, *last]
spec = importlib.util.spec_from_file_location("ulpwatch", harness)
sys.modules["ulpwatch"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["ulpwatch"])
from ulpwatch.engine.zygote import main
main(int(sys.argv[2]))
"""


class EngineLost(Exception):
    """The engine crashed, hung, outgrew its memory or faulted its device. The message says which.

    Attributes:
        stage: What it was last doing.
        so_far: The part of a result that it had by then.
    """

    def __init__(
        self, ending: Ending, what: str, stage: str = "", so_far: Measurement | Trial | None = None
    ) -> None:
        super().__init__(what)
        self.ending, self.stage, self.so_far = ending, stage, so_far

    @property
    def status(self) -> Status:
        return "timeout" if self.ending == "timeout" else "crash"


class EngineProcess:
    """One engine at a time, forked on demand from a process that has imported torch.

    Attributes:
        will_compile: Whether that process should do Inductor's start-up too, once for all engines.
        will_opcheck: Whether it should at least import Inductor, as opcheck does.
        will_trace: Whether it should at least import Dynamo, as a custom op does too.
        runs_pytest: Whether its engines run the project's pytest tests, and not its suites.
        on_seen: Is told what they see of the project's code, and given None when one is lost.
        shortages: How often its engines have lacked memory or time.
    """

    def __init__(
        self,
        python: str,
        root: Path,
        env: Mapping[str, str],
        import_path: tuple[Sequence[Path], Sequence[Path]],
        timeout: float,
        memory_limit: int,
        verbose: bool,
    ) -> None:
        """`import_path` holds the folders that go before Python's own, and those that go after."""
        self.timeout, self.memory_limit = timeout, memory_limit
        self.will_compile = self.will_opcheck = self.will_trace = self.runs_pytest = False
        self.shortages = 0
        self.on_seen: Callable[[common.Seen | None], None] = lambda seen: None
        self._output = None if verbose else tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._control, theirs = socket.socketpair()
        self._connection: socket.socket | None = None
        self._received, self._pid = b"", 0
        first, last = import_path
        harness = _PACKAGE / "__init__.py"
        places = json.dumps([list(map(str, first)), list(map(str, last)), str(harness)])
        # Torch looks for ninja on the path, though the environment may not have been activated.
        folders = [*os.get_exec_path(), str(Path(python).parent)]
        path = os.pathsep.join(folders if python == sys.executable else folders[-1:] + folders)
        with theirs:
            self._zygote = subprocess.Popen(
                [python, "-P", "-c", _BOOT, places, str(theirs.fileno())],
                cwd=root,
                env={**_DEFAULTS, **os.environ, "PATH": path, **env},
                stdin=subprocess.DEVNULL,
                stdout=self._output or 2,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._connection is not None

    def start(self) -> None:
        """Replaces any running engine with a fresh one."""
        self.stop()
        ours, theirs = socket.socketpair()
        purposes = {
            b"t": self.runs_pytest,
            b"c": self.will_compile,
            b"o": self.will_opcheck,
            b"d": self.will_trace,
        }
        purpose = next((code for code, applies in purposes.items() if applies), b".")
        with theirs, suppress(OSError):
            socket.send_fds(self._control, [purpose], [theirs.fileno()])
        if (pid := self._read_status()) is None:
            ours.close()
            raise EngineLost("crash", "torch does not import")
        self._connection, self._received, self._pid = ours, b"", pid

    def stop(self) -> int | None:
        """Ends the engine, and gives its exit code."""
        if self._connection is None:
            return None
        self._signal(signal.SIGKILL)
        self._connection.close()
        self._connection = None
        return self._read_status()

    def abort(self) -> None:
        """Safe while another thread waits on the engine, which then finds it lost."""
        self._zygote.terminate()

    def close(self) -> None:
        self.stop()
        self._zygote.terminate()
        self._control.close()
        self._zygote.wait()
        if self._output is not None:
            self._output.close()

    def ask(
        self,
        request: common.Request[AnswerT],
        on_event: Callable[[common.Event], None] | None = None,
    ) -> AnswerT:
        """Sends a request and waits for its answer. `on_event` gets the events about tests."""
        assert self._connection is not None
        with suppress(OSError):
            self._connection.sendall(wire.encode(request))
        limit = max(self.timeout, _START_SECONDS if isinstance(request, _STARTING) else 0)
        stage, so_far = "", None
        while True:
            match self._receive(limit, gather=on_event is not None):
                case common.Stage(name):
                    stage = name
                case common.SoFar(known):
                    so_far = known
                case common.Seen() as seen:
                    self.on_seen(seen)
                case common.LackedMemory():
                    self.shortages += 1
                case common.ImportedDynamo():
                    self.will_trace = True
                case common.SetTooLate(variables):
                    self._start_with(variables)
                    return self.ask(request, on_event)
                case common.DeviceLost(fault):
                    self.on_seen(None)
                    self.stop()
                    raise EngineLost("crash", f"caused a device fault ({fault})", stage, so_far)
                case EngineLost() as lost:
                    self.on_seen(None)
                    self.shortages += lost.ending != "crash"
                    raise EngineLost(lost.ending, str(lost), stage, so_far)
                case common.Event() as event:
                    assert on_event is not None
                    on_event(event)
                case answer:
                    return cast(AnswerT, answer)

    def take_output(self) -> str:
        """The end of what the engine printed since this was last called."""
        if self._output is None:
            return ""
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 8 * OUTPUT_LIMIT))
        text = self._output.read().decode(errors="replace")
        self._output.truncate(0)
        # A crash dump lists the newest call first, and the harness's own calls say nothing.
        lines = text.partition("\nExtension modules:")[0].splitlines()
        ours = (f'  File "{_PACKAGE}', '  File "<string>"')
        kept = (one for one in lines if not one.startswith(ours) and not _IN_PYTEST.match(one))
        return "\n".join(kept).strip()[-OUTPUT_LIMIT:]

    def _start_with(self, variables: Mapping[str, str | None]) -> None:
        """Has torch imported again with the variables set, for this engine and all later ones."""
        self.stop()
        self.take_output()
        with suppress(OSError):
            self._control.sendall(json.dumps(variables).encode() + b"\n")
        self.start()

    def _receive(self, limit: float, gather: bool) -> object:
        """The next message, or else how the engine was lost."""
        deadline = time.monotonic() + limit
        while b"\n" not in self._received:
            if lost := self._wait(deadline, limit, gather):
                return lost
        line, _, self._received = self._received.partition(b"\n")
        return wire.decode(line)

    def _wait(self, deadline: float, limit: float, gather: bool) -> EngineLost | None:
        """Waits a moment for more of a message. Says how the engine ended, if it did.

        `gather` lets events pile up first, as waking for each would slow a run of quick tests.
        """
        assert self._connection is not None
        if gather:
            time.sleep(_GATHER_SECONDS)
        ready = select.select([self._connection, self._control], [], [], _POLL_SECONDS)[0]
        if self._connection in ready:
            with suppress(OSError):
                if data := self._connection.recv(1 << 20):
                    self._received += data
                    return None
        if ready:
            select.select([self._control], [], [], 5)  # Let it finish dying, for its exit code.
            code = self.stop()  # SIGKILL is how the kernel ends a process when memory runs out.
            return EngineLost(
                "memory" if code == -signal.SIGKILL else "crash", _describe_exit(code)
            )
        if _resident_bytes(self._pid) > self.memory_limit:
            self.stop()
            past = f"past {self.memory_limit / 2**30:.3g} GiB"
            return EngineLost("memory", f"ran out of memory, {past},")
        if time.monotonic() > deadline:
            self._signal(signal.SIGUSR1)  # It prints where it is stuck.
            time.sleep(0.2)
            self.stop()
            return EngineLost("timeout", f"timed out after {limit:g} s")
        return None

    def _signal(self, number: signal.Signals) -> None:
        # Once the zygote has reported an exit, the id may be another process's.
        if not select.select([self._control], [], [], 0)[0]:
            with suppress(OSError):
                os.kill(self._pid, number)

    def _read_status(self) -> int | None:
        line = b""
        with suppress(OSError):
            while not line.endswith(b"\n") and (byte := self._control.recv(1)):
                line += byte
        return int(line) if line.endswith(b"\n") else None


def _resident_bytes(pid: int) -> int:
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    except (OSError, IndexError):
        return 0
    return pages * os.sysconf("SC_PAGE_SIZE")


def _describe_exit(code: int | None) -> str:
    if code is None or code >= 0:
        return "exited" if code is None else f"exited with code {code}"
    with suppress(ValueError):
        return f"crashed with {signal.Signals(-code).name}"
    return f"crashed with signal {-code}"
