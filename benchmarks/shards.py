"""Measures what shards gain, and what a very large run costs the server.

    python benchmarks/shards.py speed [--seconds 240] [--http]   # three workers, beside one
    python benchmarks/shards.py large [--tests 200000]           # beside a tenth as many tests

`speed` starts its own PostgreSQL, Redis, server and workers, on loopback. One worker runs tests
that sleep, in files of uneven length. Then three run them with `shards = 3`. It exits 1 unless the
verdict comes 2.4 times as soon, with the same tests and none carried over.

`large` starts a server on SQLite, and hands in made-up results over HTTP, as eight shards. The
second of two commits loses accuracy in one test of a thousand. It gives the server's CPU time for
each commit and for the pages, and its peak memory. It exits 1 if one grows over 12 times.
"""

import argparse
import random
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.api import Api, wait_for
from support.fleet import Fleet, name_of
from support.reports import ENVIRONMENT, recorded
from support.repos import Repo
from support.server import running_server
from support.services import Postgres, Redis
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_cli.starting import tune_garbage_collection
from ulpwatch_service.queue.http_queue import HttpQueue
from ulpwatch_service.queue.interface import Claimant, QueueUnavailable, RematchAssignment, Split
from ulpwatch_worker.job_log import JobLog

LEAST_GAIN, MOST_GROWTH = 2.4, 12
FILES, TESTS_IN_A_FILE = 24, 10
CONFIG = 'pytest = ["tests/"]\nbuild = []\nexplore = "off"\n'
SLEEPING = """
    import time
    import pytest

    @pytest.mark.parametrize("number", range({tests}))
    def test_waiting(number):
        time.sleep({seconds})
"""


def speed(folder: Path, seconds: float, http: bool) -> bool:
    draw = random.Random(0)
    weights = [draw.lognormvariate(0, 1) for _ in range(FILES)]
    each = seconds / sum(weights) / TESTS_IN_A_FILE
    files = {
        f"tests/test_{number}.py": SLEEPING.format(tests=TESTS_IN_A_FILE, seconds=weight * each)
        for number, weight in enumerate(weights)
    }
    repo, times, cases = Repo(folder / "repo"), [], []
    repo.commit(files=files)
    with ExitStack() as stack:
        url = stack.enter_context(stack.enter_context(Postgres()).database())
        broker = "" if http else stack.enter_context(Redis()).url()
        fleet = stack.enter_context(Fleet(folder, url, broker, ULPWATCH_NO_WORKER="1"))
        fleet.start_server()
        fleet.register(repo, pools=["cpu"])
        token = fleet.token("worker")["token"]
        for added, config in ((1, CONFIG), (2, CONFIG + "shards = 3\n")):
            for _ in range(added):
                worker = fleet.start_http_worker(fleet.url, token) if http else fleet.start_worker()
                wait_for(lambda worker=worker: name_of(worker))
            sha, started = repo.commit(files={"ulpwatch.toml": config}), time.monotonic()
            id = fleet.post(sha, all=True)
            while not fleet.run(id)["finished_at"]:
                assert time.monotonic() < started + 2 * seconds + 300, fleet.log(id)
                time.sleep(0.5)
            times.append(time.monotonic() - started)
            assert fleet.run(id)["verdict"] == "pass", fleet.log(id)
            cases.append(sorted(x["case"] for x in fleet.results(id) if not x["carried"]))
    assert cases[0] == cases[1] and len(cases[0]) == FILES * TESTS_IN_A_FILE
    print(f"From the post to the verdict, one worker takes {times[0]:.0f} s and three take", end="")
    print(f" {times[1]:.0f} s, which is {times[0] / times[1]:.2f}× as soon")
    return times[0] / times[1] >= LEAST_GAIN


def made_up(tests: int, takes: Callable[[str], bool], is_lossy: bool) -> Report:
    """A file has ten functions, each with 50 sets of parameters."""
    results = []
    for number in range(tests):
        file, name = f"tests/test_{number // 500}.py", f"test_{number // 50 % 10}[{number % 50}]"
        if takes(f"{file}::{name}"):
            error = 1e-4 if is_lossy and number % 1000 == 0 else 1e-7 * (1 + number / tests)
            results.append(recorded(name, error, file, seconds=0.01 * (1 + number // 500 % 7)))
    return Report(environment=ENVIRONMENT, results=tuple(results))


def hand_in(server: Api, queue: HttpQueue, run: int, tests: int, is_lossy: bool) -> None:
    while not server.run(run)["finished_at"]:
        if (lease := queue.claim(Claimant("worker", "default", 0), lambda: "base")) is None:
            time.sleep(1)
            continue
        # The last call judges the run, which may outlast its timeout.
        with JobLog(queue, lease, threading.Event(), 2).beating(), suppress(QueueUnavailable):
            if isinstance(task := lease.assignment, RematchAssignment):
                queue.finish(lease, Answer())
            elif task.shard is None:
                queue.finish(lease, Split(8))
            else:
                queue.finish(lease, made_up(tests, task.shard.takes, is_lossy))


def browse(server: Api, good: dict, bad: dict, tests: int) -> None:
    project, file = "/projects/demo", "tests/test_0.py"
    for path in (
        project,
        f"/runs/{good['id']}",
        f"/runs/{bad['id']}",
        f"/runs/{bad['id']}?q=test_3",
        f"/runs/{bad['id']}?offset={tests - 50}",
        f"/regressions/{server.regressions()[0]['id']}",
        f"{project}/coverage",
        f"{project}/history",
        f"{project}/history?check={file}",
        f"{project}/compare?base={good['commit']}&head={bad['commit']}",
        f"/api/v1/runs/{bad['id']}/results",
    ):
        started = time.monotonic()
        server.http.get(path).raise_for_status()
        print(f"{time.monotonic() - started:8.2f} s  {path[:60]}", flush=True)


def costs(folder: Path, tests: int) -> dict[str, float]:
    repo, found, runs = Repo(folder / "repo"), {}, []
    with running_server(folder / "data", "--no-worker") as server:
        process = psutil.Process(server.process.pid)
        repo.commit(), server.register(repo)
        queue = HttpQueue(server.url, server.token("worker")["token"])
        for name, is_lossy in (("A first commit", False), ("A second, with a regression", True)):
            started, id = sum(process.cpu_times()[:2]), server.post(repo.commit())
            hand_in(server, queue, id, tests, is_lossy)
            if is_lossy:
                wait_for(lambda: time.sleep(1) or server.regressions(), 600)
            found[f"{name}, CPU s"] = sum(process.cpu_times()[:2]) - started
            runs.append(server.run(id))
        counts = [run["jobs"][0]["counts"] for run in runs]
        assert [sum(one.values()) for one in counts] == [tests, tests], counts
        assert counts[1]["newly_wrong"] == tests // 1000, counts
        started = sum(process.cpu_times()[:2])
        browse(server, *runs, tests)
        found["The pages, CPU s"] = sum(process.cpu_times()[:2]) - started
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{process.pid}/status").read_text())
        found["Peak memory, MiB"] = int(peak[1]) / 1024
    found["The data folder, MiB"] = sum(f.stat().st_size for f in folder.rglob("*.db*")) / 2**20
    return found


def large(folder: Path, tests: int) -> bool:
    tune_garbage_collection()
    few, many = costs(folder / "few", tests // 10), costs(folder / "many", tests)
    print(f"{'':36}{tests // 10:10,}{tests:10,}")
    for name in few:
        print(f"{name:36}{few[name]:10.1f}{many[name]:10.1f}{many[name] / few[name]:8.1f}×")
    return all(many[name] <= MOST_GROWTH * few[name] for name in few)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=("speed", "large"))
    parser.add_argument("--seconds", type=float, default=240, help="that the tests sleep in all")
    parser.add_argument("--http", action="store_true", help="workers that come over HTTP")
    parser.add_argument("--tests", type=int, default=200_000)
    options = parser.parse_args()
    if options.tests <= 0 or options.tests % 10_000:
        parser.error("--tests takes a multiple of 10,000")
    if options.command == "speed" and not (Postgres.program() and Redis.program()):
        parser.error("it needs PostgreSQL and Redis (apt install postgresql redis-server)")
    with tempfile.TemporaryDirectory() as scratch:
        if options.command == "speed":
            return 0 if speed(Path(scratch), options.seconds, options.http) else 1
        return 0 if large(Path(scratch), options.tests) else 1


if __name__ == "__main__":
    sys.exit(main())
