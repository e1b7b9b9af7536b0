"""Measures what judging costs the server, and what it costs other projects.

    python benchmarks/judging.py large [--results 60000]   # heartbeats, beside an idle server's
    python benchmarks/judging.py open [--regressions 100]  # CPU time, beside one open regression

Both use SQLite. `large` starts its own server on loopback, and hands in two reports over HTTP. The
second has a fault, so it is retried, bisected and compared again. All the while, a worker of
another project sends five heartbeats a second.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import threading
import time
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.api import wait_for
from support.reports import detailed, failed, report
from support.repos import Repo
from support.server import running_server
from support.site import running_site
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_cli.starting import tune_garbage_collection
from ulpwatch_service.queue.http_queue import HttpQueue
from ulpwatch_service.queue.interface import Claimant, Progress, RematchAssignment
from ulpwatch_service.regressions.settling import settle_all
from ulpwatch_worker.job_log import JobLog

CASES_OF_A_CHECK = 20


def made_up(results: int, failing: int = 0) -> Report:
    """The first case of so many checks fails."""
    found = []
    for number in range(results):
        check, size = divmod(number, CASES_OF_A_CHECK)
        make = failed if size == 0 and check < failing else detailed
        found.append(make(f"check{check}", params={"size": str(size)}))
    return report(*found)


def send_heartbeats(url: str, token: str, pipe: Connection) -> None:
    """Answers each message with the seconds that the heartbeats since the last one took."""
    queue, seconds = HttpQueue(url, token), []
    lease = queue.claim(Claimant("bystander", "other", 0), lambda: "base")
    while True:
        if pipe.poll(0.2):
            pipe.recv(), pipe.send(seconds)
            seconds = []
        started = time.perf_counter()
        queue.heartbeat(lease, Progress("Checking"))
        seconds.append(time.perf_counter() - started)


def large(folder: Path, results: int) -> None:
    def show(what: str, seconds: float) -> None:
        ours.send(None)
        times = ours.recv()
        figures = f"{len(times):12}{statistics.median(times):10.3f}{max(times):10.3f}"
        print(f"{what:36}{seconds:8.0f}{figures}", flush=True)

    def hand_in(whole: Report) -> None:
        while lease := queue.claim(Claimant("worker", "default", 0), lambda: "base"):
            if isinstance(task := lease.assignment, RematchAssignment):
                queue.finish(lease, Answer())
                continue
            chosen = (r for r in whole.results if not task.selection or r.key in task.selection)
            with JobLog(queue, lease, threading.Event(), 2).beating():
                queue.finish(lease, replace(whole, results=tuple(chosen)))

    repo = Repo(folder / "repo")
    with running_server(folder / "data", "--no-worker") as server:
        repo.commit(), server.register(repo), server.register(repo, "other", pools=["other"])
        token = server.token("worker")["token"]
        queue, (ours, theirs) = HttpQueue(server.url, token), multiprocessing.Pipe()
        server.post(repo.commit(), "other")
        bystander = multiprocessing.Process(
            target=send_heartbeats, args=(server.url, token, theirs)
        )
        bystander.start()
        try:
            print(f"{'':36}{'seconds':>8}{'heartbeats':>12}{'median':>10}{'slowest':>10}")
            time.sleep(5), show("An idle server", 5)
            started, good = time.monotonic(), server.post(repo.commit())
            hand_in(made_up(results))
            wait_for(lambda: server.run(good)["verdict"] == "pass", 600)
            show(f"A first report of {results:,}", time.monotonic() - started)
            started, culprit, bad = time.monotonic(), repo.commit(), made_up(results, failing=1)
            server.post(repo.commit())
            while [found["culprit"] for found in server.regressions()] != [culprit]:
                hand_in(bad), time.sleep(1)
            show("A second, with its bisection", time.monotonic() - started)
        finally:
            bystander.terminate()


def with_open(folder: Path, regressions: int, results: int = 2000, rounds: int = 5) -> None:
    def cpu_seconds(failing: int) -> float:
        site.post(site.repo.commit())
        lease, found = site.claim(), made_up(results, failing)
        started = time.process_time()
        site.answer(found, lease), settle_all(site.database)
        return time.process_time() - started

    tune_garbage_collection()
    with running_site(folder, f"sqlite:///{folder}/test.db", Repo(folder / "repo")) as site:
        cpu_seconds(0), cpu_seconds(1)
        one = statistics.median(cpu_seconds(1) for _ in range(rounds))
        for failing in range(2, regressions + 1):
            cpu_seconds(failing)
        many = statistics.median(cpu_seconds(regressions) for _ in range(rounds))
        listed = site.get("/projects/demo/regressions", state="open", limit=200)["items"]
    print(f"Judging {results:,} results takes {one:.2f} CPU seconds with 1 open regression,")
    print(f"and {many:.2f} with {len(listed)}, which is {many / one:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=("large", "open"))
    parser.add_argument("--results", type=int, default=60_000)
    parser.add_argument("--regressions", type=int, default=100)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.command == "large":
            large(Path(scratch), options.results)
        else:
            with_open(Path(scratch), options.regressions)
