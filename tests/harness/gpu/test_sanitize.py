"""A stand-in for compute-sanitizer runs the case, and writes a log. racecheck.txt is an H100's."""

import sys
from pathlib import Path

import pytest
import torch

from support.harness import write_suite
from ulpwatch.engine.cases.collect import collect
from ulpwatch.engine.errors import Unsupported
from ulpwatch.engine.modes import sanitize
from ulpwatch.engine.modes.sanitizer_log import SanitizerLog
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.report import Measurement

RACE = Path(__file__).with_name("racecheck.txt").read_text()
CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"
NOT_ATTACHED = "========= Error: Target application terminated before first instrumented API call\n"
OVERRUN = "".join(
    f"""========= Invalid __global__ read of size 4 bytes
=========     at twice(const float *, float *, long)+0x70 in twice.cu:2
=========     by thread ({thread},0,0) in block (0,0,0)
=========     Access at 0x7f00000{thread}0 is out of bounds
========= \n"""
    for thread in range(3)
)
OVERRUN += "========= ERROR SUMMARY: 3 errors\n"
UNSUPPORTED = "========= Error: Device not supported. Please refer to the documentation\n"
DIED = """========= Error: process didn't terminate successfully
=========     The application may have hit an error when dereferencing Unified Memory from the host.
========= Target application returned an error
"""

PROGRAM = """#!/bin/sh
tool=${1#--tool=} log=${2#--log-file=}
while [ "${1#--}" != "$1" ]; do shift; done
cp "$tool.log" "$log"
[ ! -e unstartable ] && exec "$@"
"""
SUITE = """
    import os

    def op(x):
        with open("calls", "a") as calls:
            print(len(x), os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"], file=calls)
        if os.path.exists("fatal"):
            os._exit(1)
        assert not os.path.exists("broken"), "it is broken"
        return 2 * x

    @check(rows=Dynamic(4, 7))
    def twice(rows):
        return Case(op, lambda x: 2 * x, (torch.randn(rows),))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    program = tmp_path / "compute-sanitizer"
    program.write_text(PROGRAM)
    program.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sanitize, "find_sanitizer", lambda device: str(program))
    write_suite(tmp_path / "sanitized_suite.py", SUITE)
    [spec] = collect(["sanitized_suite.py"], print).specs.values()

    def run(**logs):
        for tool, text in logs.items():
            (tmp_path / f"{tool}.log").write_text(text)
        measured = Measurement(check="twice", mode="sanitize", status="pass")
        with torch.random.fork_rng():
            return sanitize.sanitize(Draws(spec, torch.device("cpu"), 0), measured, print)

    return run


def test_a_race_fails_and_shows_both_of_its_lines(run, tmp_path):
    (tmp_path / "csrc").mkdir()
    (tmp_path / "csrc/cuda_changes.cu").write_text("".join(f"  line {n}\n" for n in range(1, 99)))
    result = run(memcheck=CLEAN, racecheck=RACE)
    assert (result.status, result.probes) == ("fail", {"memcheck": "pass", "racecheck": "fail"})
    assert result.reason == (
        "racecheck: Race reported between Write access at centred in cuda_changes.cu:65 "
        "and Read access at centred in cuda_changes.cu:68 [928 hazards]"
    )
    assert result.traceback.endswith(".cu:65: line 65\ncsrc/cuda_changes.cu:68: line 68")
    assert (tmp_path / "calls").read_text() == "4 1\n7 1\n" * 2


def test_a_clean_log_does_not_pass_an_op_that_raised(run, tmp_path):
    (tmp_path / "broken").touch()
    assert run(memcheck=CLEAN).reason == "memcheck: the op raised AssertionError: it is broken"


def test_a_tool_that_did_not_attach_passes_nothing(run):
    with pytest.raises(Unsupported, match="memcheck did not run: Target application terminated"):
        run(memcheck=NOT_ATTACHED + CLEAN.replace("0 errors", "1 error"))


def test_a_process_that_dies_fails_only_if_the_tool_had_attached(run, tmp_path):
    (tmp_path / "fatal").touch()
    with pytest.raises(Unsupported, match="memcheck did not run: Device not supported"):
        run(memcheck=UNSUPPORTED + DIED + CLEAN.replace("0 errors", "1 error"))
    assert run(memcheck=DIED + CLEAN).reason == "memcheck: the process died"
    (tmp_path / "unstartable").touch()
    with pytest.raises(Unsupported, match="memcheck did not run"):
        run(memcheck=DIED + CLEAN.replace("0 errors", "1 error"))


def test_without_a_gpu_or_the_tool_it_says_that_it_did_not_run(monkeypatch, tmp_path):
    for name in ("PATH", "CUDA_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    for device, why in (("cpu", "it needs a cuda device"), ("cuda", "it is not on PATH")):
        with pytest.raises(Unsupported, match=f"did not run, as {why}"):
            sanitize.find_sanitizer(torch.device(device))


def test_many_threads_at_one_line_are_one_error(tmp_path):
    log = SanitizerLog(OVERRUN)
    sentence = "Invalid __global__ read of size 4 bytes at twice in twice.cu:2"
    assert [error.sentence for error in log.errors] == [sentence]
    for folder in "ab":  # Either could be meant, so neither is quoted.
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "twice.cu").write_text(f"\nfrom {folder}\n")
    assert "from" not in log.explain(tmp_path)
    assert "-lineinfo" in SanitizerLog(OVERRUN.replace(" in twice.cu:2", "")).explain(tmp_path)


def test_a_warning_is_no_error_and_an_unknown_error_is_one():
    warned = SanitizerLog(RACE.replace("Error: ", "Warning: ").replace("1 error", "0 errors"))
    assert (warned.errors, len(warned.warnings), warned.trouble) == ([], 1, "")
    assert len(SanitizerLog("========= News\n========= ERROR SUMMARY: 2 errors").errors) == 1
