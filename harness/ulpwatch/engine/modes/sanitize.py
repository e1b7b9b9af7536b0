"""Forward and backward in a process of their own, under each of compute-sanitizer's tools."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

import ulpwatch
from ulpwatch.engine.calls.observe import observe
from ulpwatch.engine.calls.program import eager_program
from ulpwatch.engine.cases.collect import collect
from ulpwatch.engine.device_faults import DeviceFault
from ulpwatch.engine.environment import choose_device
from ulpwatch.engine.errors import TRACEBACK_LIMIT, Unsupported, summary
from ulpwatch.engine.modes.base import Mode, Stage
from ulpwatch.engine.modes.sanitizer_log import SanitizerLog
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.report import Measurement, ProbeStatus

#: With padding, an access past the end cannot land in the next tensor. Libraries try API calls
#: that they expect to fail, so those are not reported.
_TOOLS = {"memcheck": ("--padding=256", "--report-api-errors=no"), "racecheck": ()}
_FLAGS = ("--show-backtrace=device", "--print-limit=20")
#: Torch's allocator hands out parts of large blocks, which would hide an overrun.
_UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}

_BOOT = """\
import importlib.util, json, sys
sys.path[:], harness, arguments = json.loads(sys.argv[1])
spec = importlib.util.spec_from_file_location("ulpwatch", harness)
sys.modules["ulpwatch"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["ulpwatch"])
from ulpwatch.engine.modes.sanitize import call_case
call_case(*arguments)
"""


def find_sanitizer(device: torch.device) -> str:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    places = os.pathsep.join([*os.get_exec_path(), str(toolkit)])
    if device.type != "cuda":
        raise Unsupported("compute-sanitizer did not run, as it needs a cuda device")
    if not (program := shutil.which("compute-sanitizer", path=places)):
        raise Unsupported(f"compute-sanitizer did not run, as it is not on PATH or in {toolkit}")
    return program


def sanitize(draws: Draws, measured: Measurement, stage: Stage) -> Measurement:
    program = find_sanitizer(draws.device)
    probes: dict[str, ProbeStatus] = {}
    measured = replace(measured, inputs=draws.fingerprint)
    for tool in _TOOLS:
        stage(f"compute-sanitizer's {tool}")
        log, ending, output = _run(program, tool, draws)
        has_run = log.has_summary and not log.trouble and ending is not None
        if ending is not None and (log.errors or (has_run and ending)):
            probes[tool] = "fail"
            sentence = log.errors[0].sentence if log.errors else ending
            return replace(
                measured,
                status="fail",
                reason=f"{tool}: {sentence}",
                faults=(tool,),
                probes=probes,
                traceback=(log.explain(Path.cwd()) or output)[:TRACEBACK_LIMIT],
            )
        if not has_run:
            why = log.trouble or output.rpartition("\n")[2] or "it ended early"
            raise Unsupported(f"compute-sanitizer's {tool} did not run: {why}")
        probes[tool] = "pass"
        warnings = (f"{tool} warns: {one.sentence}" for one in log.warnings[:3])
        measured = replace(measured, notes=(*measured.notes, *warnings))
    return replace(measured, probes=probes)


def _run(program: str, tool: str, draws: Draws) -> tuple[SanitizerLog, str | None, str]:
    """Also gives the child's ending, or None if it never had the device, and its last output."""
    with tempfile.TemporaryDirectory() as folder:
        log, ending = Path(folder, "log"), Path(folder, "ending")
        log.touch()
        spec = draws.spec
        arguments = [spec.suite, spec.name, str(draws.device), draws.seed, str(ending)]
        child = [sys.executable, "-c", _BOOT, json.dumps([sys.path, ulpwatch.__file__, arguments])]
        done = subprocess.run(
            [program, f"--tool={tool}", f"--log-file={log}", *_TOOLS[tool], *_FLAGS, *child],
            env=os.environ | _UNCACHED,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        return (
            SanitizerLog(log.read_text(errors="replace")),
            ending.read_text() if ending.exists() else None,
            done.stdout.strip()[-TRACEBACK_LIMIT:],
        )


def call_case(suite: str, case: str, device: str, seed: int, ending: str) -> None:
    """Calls the op at each `Dynamic` value, and writes what went wrong, or nothing, to `ending`.

    If the device does not even start under the tool, that is not the op's fault: no file is made.
    """
    torch.ones(1, device=(chosen := choose_device(device))).item()
    Path(ending).write_text("the process died")
    raised = ""
    try:
        draws = Draws(collect([suite], lambda _: None).specs[case], chosen, seed)
        for sample in draws.first(draws.spec.period):
            observe(eager_program(sample), sample, draws.case.steps)
    except (Exception, DeviceFault) as error:
        raised = f"the op raised {summary(error)}"
    Path(ending).write_text(raised, errors="replace")


MODE = Mode(lambda samples: eager_program(samples[0]), instead_of_judging=sanitize)
