"""Checks that run side by side."""

import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

from support.api import wait_for
from support.harness import ulpwatch, write_suite

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it takes two cores")

SUITE = """
import os, pathlib, time, psutil

def meet(me, other):
    pathlib.Path(me).touch()
    while not pathlib.Path(other).exists():
        time.sleep(0.05)

def case(op=torch.exp):
    return Case(op, torch.exp, (torch.randn(9000, requires_grad=True),))

@check
def left():
    meet("left", "right")
    return case()

@check
def right():
    meet("right", "left")
    return case(lambda x: x.half().float().exp())

@benchmark
def timed():
    harness = psutil.Process().parent().parent()
    pathlib.Path("zygotes").write_text(str(len(harness.children())))
    return case()

@check
def aborts():
    return case(lambda x: os.abort())

held = {}

@check(turn=range(3))
def greedy(turn):
    if turn not in held:
        pathlib.Path(f"greedy {turn} {os.getpid()}").touch()
        held[turn] = torch.ones(2**29 * (turn == 1))  # 2 GiB, which is more than its share.
        time.sleep(0.2 if turn else 2)
    return case()

@check(says=["nothing", "timed out"])
def raises(says):
    def op(x):
        pathlib.Path(f"raises {says} {os.getpid()}").touch()
        raise (MemoryError() if says == "nothing" else ValueError(says))
    return case(op)

@check(name=["a", "b"])
def hangs(name):
    meet(name, "nobody")
"""
CASES = [f"--case={name}" for name in ("left", "right", "timed", "aborts")]


@pytest.fixture
def project(tmp_path):
    write_suite(tmp_path / "suite.py", SUITE)
    config = 'suites = ["suite.py"]\nbuild = []\nmodes = ["eager"]\njobs = 2\ntimeout = 60\n'
    (tmp_path / "ulpwatch.toml").write_text(config)
    return tmp_path


def test_checks_overlap_benchmarks_run_alone_and_the_results_are_those_of_one_job(project):
    both = ulpwatch(project, "check", *CASES, "--with-benchmarks", to=project / "b", jobs=None)
    statuses = [(result.case, result.status) for result in both.report.results]
    assert statuses == [("left", "pass"), ("right", "fail"), ("aborts", "crash"), ("timed", "pass")]
    assert (project / "zygotes").read_text() == "1"
    assert "[4/4]" in both.err

    one = ulpwatch(project, "check", *CASES, "--jobs", "1", to=project / "one.json")
    for case in ("left", "right"):
        assert replace(both[case], seconds=0) == replace(one[case], seconds=0)


def test_by_default_checks_overlap_and_one_that_lacks_memory_gets_all_of_it(project):
    (project / "ulpwatch.toml").write_text('suites = "suite.py"\nmodes = "eager"\ntimeout = 60')
    flags = ("-k", "greedy", "--memory-limit=4", "--explore=off")
    ran = ulpwatch(project, "check", *flags, to=project / "r.json", jobs=None)
    assert [(r.status, r.flaky) for r in ran.report.results] == [("pass", False)] * 3
    assert len(list(project.glob("greedy 1 *"))) > 1


def test_it_is_the_cause_that_earns_a_turn_alone_and_not_the_wording(project):
    ran = ulpwatch(project, "check", "-k", "raises", to=project / "r.json", jobs=None)
    assert [result.status for result in ran.report.results] == ["fail"] * 2
    tries = [len(list(project.glob(f"raises {says} *"))) for says in ("nothing", "timed out")]
    assert tries == [2, 1]


def test_an_interrupt_ends_every_engine_and_blames_no_case(project):
    command = [sys.executable, "-m", "ulpwatch", "check", "-k", "hangs"]
    command = ["env", "--default-signal=INT", *command]  # A background job starts with it ignored.
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as harness:
        wait_for(lambda: (project / "a").exists() and (project / "b").exists())
        family = psutil.Process(harness.pid).children(recursive=True)
        harness.send_signal(signal.SIGINT)
        assert (harness.communicate(timeout=30)[1], harness.returncode) == ("", 130)
    assert len(family) == 4
    wait_for(lambda: not any(p.is_running() and p.status() != "zombie" for p in family))


def test_a_bad_count_is_refused(project):
    refused = ulpwatch(project, "check", "--jobs", "0", to=project / "r.json")
    assert refused.code == 2 and "'0' is not a whole number, 1 or more" in refused.err
