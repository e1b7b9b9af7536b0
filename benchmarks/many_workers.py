"""Times a server's pages with no workers, and then while it holds many that come over HTTP.

    python benchmarks/many_workers.py [--idle 200] [--busy 50] [--seconds 20] [--rounds 2]

It starts its own server on loopback, on SQLite unless --postgresql is given. The workers are
threads of another process, with the real worker's queue, loop and log. They build nothing: a busy
one prints a line and advances its progress five times a second, and hands in a report at the end.
It exits 1 unless all stayed live, and every job passed at its first attempt.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.api import wait_for
from support.reports import detailed, report
from support.repos import Repo
from support.server import Server, running_server
from support.services import Postgres
from ulpwatch_cli.work_remotely import take_jobs
from ulpwatch_service.queue.http_queue import HttpQueue
from ulpwatch_service.queue.interface import Claimant
from ulpwatch_worker.job_log import JobLog
from ulpwatch_worker.worker import remote_interval

HISTORY = 20
REPORT = report(*(detailed(f"check{n // 10}", params={"size": str(n)}) for n in range(200)))
PAGES = (
    "/",
    "/projects/demo",
    f"/runs/{HISTORY}",
    "/projects/demo/plot?check=check0",
    f"/api/v1/runs/{HISTORY}/results",
    "/queue",
)


class SimulatedWorker:
    def __init__(self, url: str, token: str, name: str) -> None:
        self.queue, self.claimant = HttpQueue(url, token), Claimant(name, "default", 0)

    def work_once(self, stop: threading.Event) -> bool:
        if (lease := self.queue.claim(self.claimant, lambda: "base")) is None:
            return False
        log, lines = JobLog(self.queue, lease, stop, remote_interval(lease)), iter(range(10**6))
        with log.beating():
            log.step("Checking", "Running the checks", lambda _: (next(lines), 10**6))
            while not stop.wait(0.2):
                log.write("pass  check[size=1000,dtype=bfloat16] eager\n")
            log.flush()
            self.queue.finish(lease, REPORT)
        return True

    def run(self, stop: threading.Event) -> None:
        take_jobs(self, self.queue, False, stop)
        self.queue.leave(self.claimant.name, self.claimant.pool)


def simulate(url: str, token: str, count: int, told_to_stop: threading.Event) -> None:
    stop = threading.Event()
    for number in range(count):
        worker = SimulatedWorker(url, token, f"worker-{number}")
        threading.Thread(target=worker.run, args=(stop,)).start()
        time.sleep(10 / count)  # Real ones do not start in the same instant.
    told_to_stop.wait()
    stop.set()


def time_pages(server: Server, seconds: float, times: dict[str, list[float]]) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for page in PAGES:
            started = time.perf_counter()
            server.http.get(page).raise_for_status()
            times[page].append(1000 * (time.perf_counter() - started))


def cpu_share(server: Server, seconds: float = 10) -> float:
    """Of one core, while nobody reads a page."""
    return psutil.Process(server.process.pid).cpu_percent(seconds)


def run(server: Server, repo: Repo, idle: int, busy: int, seconds: float, rounds: int) -> bool:
    def pool() -> tuple[int, int]:
        [found] = server.get("/pools")["items"]
        return found["workers"], found["idle"]

    repo.commit(), server.register(repo), server.register(repo, "busy")
    token, at_once = server.token("worker")["token"], threading.Event()
    at_once.set()
    filler = SimulatedWorker(server.url, token, "filler")
    for _ in range(HISTORY):  # The pages that are timed show this project, which stays as it is.
        server.post(repo.commit()), filler.work_once(at_once)
    filler.run(at_once)
    time_pages(server, 1, defaultdict(list))

    alone, loaded, ids, all_live = defaultdict(list), defaultdict(list), [], True
    for _ in range(rounds):
        resting = cpu_share(server, 3)
        time_pages(server, seconds, alone)
        ids += [server.post(repo.commit(), "busy") for _ in range(busy)]
        stop = multiprocessing.Event()
        workers = multiprocessing.Process(
            target=simulate, args=(server.url, token, idle + busy, stop)
        )
        workers.start()
        try:
            wait_for(lambda: time.sleep(1) or pool() == (idle + busy, idle))
            print(f"The server's CPU: {resting:.0f}% alone, {cpu_share(server):.0f}% with workers")
            time_pages(server, seconds, loaded)
            all_live &= pool() == (idle + busy, idle)
        finally:
            stop.set()
            workers.join()

    print(f"{'Median and p95 in ms':36}{'alone':>14}{'with workers':>14}{'ratio':>14}")
    for page in PAGES:
        before, after = (statistics.quantiles(t[page], n=20)[9::9] for t in (alone, loaded))
        ratios = "".join(f"{new / old:7.2f}" for old, new in zip(before, after, strict=True))
        print(f"{page:36}" + "".join(f"{ms:7.0f}" for ms in (*before, *after)) + ratios)
    good = [id for id in ids if server.run(id)["verdict"] == "pass"]
    good = [id for id in good if "start again" not in server.log(id)]
    print(
        f"{len(good)} of {len(ids)} jobs passed at the first attempt; all stayed live: {all_live}"
    )
    return all_live and good == ids


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--idle", type=int, default=200)
    parser.add_argument("--busy", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=20, help="of timing, each way and round")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--postgresql", action="store_true")
    options = vars(parser.parse_args())
    with ExitStack() as stack:
        folder, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), ""
        if options.pop("postgresql"):
            url = stack.enter_context(stack.enter_context(Postgres()).database())
        server = running_server(folder / "data", "--no-worker", ULPWATCH_DATABASE_URL=url)
        return 0 if run(stack.enter_context(server), Repo(folder / "repo"), **options) else 1


if __name__ == "__main__":
    sys.exit(main())
