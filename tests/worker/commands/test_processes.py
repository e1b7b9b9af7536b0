import os
import sys
import threading

import psutil
import pytest

from support.api import wait_for
from ulpwatch_service.queue.database_queue import expire_leases
from ulpwatch_service.queue.interface import Released
from ulpwatch_worker.commands.processes import ResourceLimits, run_command
from ulpwatch_worker.errors import Interrupted
from ulpwatch_worker.job_log import HEAD_CHARACTERS, TAIL_CHARACTERS, JobLog

pytestmark = pytest.mark.only_on("sqlite")

DAEMON = "setsid sh -c 'sleep 100 & echo $! > daemon'"


class Job:
    def __init__(self, site, cwd):
        self.site, self.cwd, self.id = site, cwd, site.post("main")
        self.lease = site.claim(seconds=2)
        self.log = JobLog(site.queue, self.lease, threading.Event())

    def run(self, script, seconds=60, memory_gib=1):
        with self.log.beating():
            limits = ResourceLimits(seconds, memory_gib)
            return run_command(["sh", "-c", script], self.cwd, os.environ, limits, self.log)

    def daemon_lives(self):
        return psutil.pid_exists(int((self.cwd / "daemon").read_text()))


@pytest.fixture
def job(site, tmp_path):
    return Job(site, tmp_path)


def test_status_and_output_come_back_and_a_daemon_does_not_survive(job):
    exit = job.run(rf"{DAEMON}; printf '\033[31mred\033[0m \377\n' >&2; exit 3")
    assert (str(exit), exit.ending) == ("exited with status 3", "red \ufffd")
    assert job.site.log(job.id) == "red \ufffd\n"
    assert not job.daemon_lives()


@pytest.mark.parametrize(
    "error", ["a.cpp:3:5: error: no such name", "b.cu(7): error: no such name"]
)
def test_a_compilers_first_error_is_not_buried(job, error):
    lines = job.run(
        f"echo '  {error}'; echo 'a.cpp:9:1: error: next'; seq 5000"
    ).ending.splitlines()
    assert (lines[0], lines[-1]) == (error, "5000")


def test_a_signal_is_named(job):
    assert str(job.run("kill -SEGV $$")) == "was killed by SIGSEGV"


def test_the_time_limit_holds_against_a_command_that_ignores_signals(job):
    exit = job.run(f"trap '' TERM INT; {DAEMON}; sleep 100", seconds=2)
    assert str(exit) == "was stopped at the time limit of 2 s"
    assert not job.daemon_lives()


def test_the_memory_limit_counts_all_the_processes(job):
    hog = f"{sys.executable} -c 'import time; kept = b\"x\" * 2**27; time.sleep(30)'"
    exit = job.run(f"{hog} & {hog} & wait", memory_gib=0.2)
    assert str(exit) == "was stopped at the memory limit of 0.2 GiB"


def test_a_flood_of_output_keeps_its_start_and_its_end(job):
    assert job.run("echo first; yes | head -c 20000000; echo last").succeeded
    log = job.site.log(job.id)
    assert (log[:6], log[-5:]) == ("first\n", "last\n")
    assert "[18,800,011 characters left out]" in log
    assert len(log) < HEAD_CHARACTERS + TAIL_CHARACTERS + 100


def test_the_heartbeat_holds_the_lease_and_reports_progress(job, clock):
    with job.log.beating():
        job.log.step("Checking", "The checks", lambda text: (len(text), 40))
        job.log.write("abc")
        wait_for(lambda: job.site.run(job.id)["jobs"][0]["progress"] == "Checking 3/40")
        clock.shift(job.lease.seconds + 0.5)
        job.log.write("d")
        wait_for(lambda: job.site.run(job.id)["jobs"][0]["progress"] == "Checking 4/40")
        expire_leases(job.site.database)
        assert job.site.run(job.id)["status"] == "running"


def test_losing_the_lease_stops_the_command(job):
    job.site.queue.finish(job.lease, Released())
    with pytest.raises(Interrupted):
        job.run("sleep 100")
