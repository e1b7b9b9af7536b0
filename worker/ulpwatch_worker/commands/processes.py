"""Running a job's commands under limits."""

import codecs
import json
import math
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ulpwatch.builds.compiler_cache import COMPILER_ERROR
from ulpwatch_service.settings import GIB
from ulpwatch_worker.commands.machine_faults import MachineFault, Part, machine_faults
from ulpwatch_worker.errors import Interrupted
from ulpwatch_worker.job_log import JobLog

_CHECK_INTERVAL = 0.25
_ENDING_CHARACTERS = 4000


@dataclass(frozen=True)
class ResourceLimits:
    """The time and memory that one stage of a job may use. The time counts from their creation.

    Attributes:
        silence: The seconds for which a command may print nothing.
    """

    seconds: float
    memory_gib: float
    silence: float = math.inf
    started: float = field(default_factory=time.monotonic)


@dataclass(frozen=True)
class Exit:
    """How a command ended.

    Attributes:
        breach: The limit that the command was stopped for, or "".
        ending: The last lines that it printed, after the first error of any compiler.
        machine_faults: What it printed, anywhere, that blames the worker and not the commit.
    """

    status: int
    breach: str
    ending: str
    machine_faults: tuple[MachineFault, ...] = ()

    @property
    def succeeded(self) -> bool:
        return self.status == 0 and not self.breach

    def __str__(self) -> str:
        if self.breach:
            return f"was stopped at {self.breach}"
        with suppress(ValueError):
            return f"was killed by {signal.Signals(self.status - 128).name}"
        return f"exited with status {self.status}"


def run_command(
    args: Sequence[str], cwd: Path, env: Mapping[str, str], limits: ResourceLimits, log: JobLog
) -> Exit:
    """Runs a command, with its output going to the job's log. None of its processes survives it."""
    reaper = subprocess.Popen(
        [sys.executable, "-P", "-m", "ulpwatch_worker.commands.reaper"],
        env={name: value for name, value in os.environ.items() if not name.startswith("ULPWATCH_")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,  # Ctrl-C is for the worker, which then stops the job in order.
    )
    assert reaper.stdin and reaper.stdout
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    breach, ending, first_error, checked = "", "", "", 0.0
    faults: dict[Part, MachineFault] = {}
    heard = time.monotonic()
    with reaper:  # Leaving the block closes the reaper's input, and waits for it.
        request = {"args": list(args), "cwd": str(cwd), "env": dict(env)}
        reaper.stdin.write(json.dumps(request).encode() + b"\n")
        reaper.stdin.flush()
        while not breach:
            if log.interrupted:
                raise Interrupted
            if select.select([reaper.stdout], [], [], _CHECK_INTERVAL)[0]:
                if not (raw := os.read(reaper.stdout.fileno(), 65536)):
                    reaper.wait()
                    break
                text = log.write(decoder.decode(raw))
                first_error = first_error or _compiler_error(ending + text)
                faults = machine_faults(ending.rpartition("\n")[2] + text) | faults
                heard = time.monotonic()
                ending = (ending + text)[-_ENDING_CHARACTERS:]
            elif reaper.poll() is not None:
                break
            if time.monotonic() - checked >= _CHECK_INTERVAL:
                breach, checked = _breach(reaper.pid, limits, heard), time.monotonic()
    last_line = log.end_output()
    faults = machine_faults(last_line) | faults
    ending = (ending + last_line)[-_ENDING_CHARACTERS:]
    ending = "\n".join(ending.rstrip().splitlines()[-30:])
    if first_error not in ending:
        ending = f"{first_error}\n[…]\n{ending}"
    if first_error:  # The build got as far as compiling, so it did without what it could not reach.
        faults.pop("network", None)
    return Exit(reaper.returncode, breach, ending, tuple(faults.values()))


def _compiler_error(text: str) -> str:
    if not COMPILER_ERROR.search(text):
        return ""
    whole_lines = text.split("\n")[:-1]
    return next((line.strip()[:500] for line in whole_lines if COMPILER_ERROR.search(line)), "")


def _breach(reaper: int, limits: ResourceLimits, heard: float) -> str:
    if time.monotonic() - heard > limits.silence:
        return f"the limit of {limits.silence:g} s with no output"
    if time.monotonic() - limits.started > limits.seconds:
        return f"the time limit of {limits.seconds:g} s"
    resident = 0
    with suppress(psutil.Error):
        for process in psutil.Process(reaper).children(recursive=True):
            with suppress(psutil.Error):
                resident += _own_memory(process)
    if resident > limits.memory_gib * GIB:
        return f"the memory limit of {limits.memory_gib:g} GiB"
    return ""


def _own_memory(process: psutil.Process) -> int:
    # Without this, torch's libraries would count once for each of the processes that map them.
    memory = process.memory_info()
    return int(memory.rss - memory.shared)
