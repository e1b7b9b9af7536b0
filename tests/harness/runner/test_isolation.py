import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from support.harness import SUITES, ulpwatch

HOSTILE = SUITES / "hostile.py"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("isolation")
    limits = ["--timeout", "15", "--memory-limit", "1.5"]
    return ulpwatch(folder, "check", HOSTILE, "--mode", "eager", *limits, to=folder / "r.json")


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("case", "status", "reason"),
    [
        ("segfault", "crash", "crashed with SIGSEGV in forward"),
        ("abort", "crash", "crashed with SIGABRT in forward"),
        ("exits_quietly", "crash", "exited with code 0 in forward"),
        ("hang", "timeout", "timed out after 15 s in forward"),
        ("out_of_memory", "crash", "ran out of memory, past 1.5 GiB, in forward"),
        ("crash_in_a_probe", "crash", "in the layout probe, with x sliced with a step"),
        ("crash_while_built", "crash", "in the check's function"),
        ("known_crash", "known", "it aborts"),
        ("last", "pass", ""),
    ],
)
def test_each_costs_one_result(ran, case, status, reason):
    assert ran[case].status == status
    assert reason in ran[case].reason


def test_a_crash_or_a_hang_shows_where_it_was(ran):
    assert "hostile.py" in ran["segfault"].traceback
    assert "in stuck" in ran["hang"].traceback


def test_a_crash_in_a_probe_keeps_the_figures(ran):
    assert ran["crash_in_a_probe"].outputs[0].rms < 1


def test_what_a_hung_case_started_dies_with_it(ran):
    assert not is_alive(int((ran.path.parent / "child.pid").read_text()))


def test_torch_is_imported_once(ran):
    parents = (ran.path.parent / "imports.txt").read_text().split()
    assert len(set(parents)) == 1


def test_what_a_passing_kernel_prints_stays_out_of_the_table(ran):
    assert "chatter" not in ran.out + ran.err


def test_a_result_is_the_same_alone(ran, tmp_path):
    cases = ["--case", "first", "--case", "victim", "--case", "last"]
    alone = ulpwatch(tmp_path, "check", HOSTILE, "--mode", "eager", *cases, to=tmp_path / "r.json")
    for case in ("victim", "last"):
        assert replace(ran[case], seconds=0, notes=(), flaky=False, unsteady="") == replace(
            alone[case], seconds=0
        )
    assert (ran["victim"].flaky, ran["last"].flaky) == (True, False)
    assert ran["victim"].notes[0].startswith("passed alone, but not after")
    assert len((tmp_path / "imports.txt").read_text().split()) == 1


def test_nothing_outlives_a_killed_harness(tmp_path):
    command = [sys.executable, "-m", "ulpwatch", "check", HOSTILE, "--case", "hang"]
    with subprocess.Popen(command, cwd=tmp_path) as harness:
        deadline = time.monotonic() + 120
        while not (tmp_path / "child.pid").exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        family = [child.pid for child in psutil.Process(harness.pid).children(recursive=True)]
        os.kill(harness.pid, signal.SIGKILL)
    assert len(family) == 3
    deadline = time.monotonic() + 10
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_alive, family))
