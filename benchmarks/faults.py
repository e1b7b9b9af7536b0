"""Runs small jobs on three workers while it breaks everything that they depend on.

    python benchmarks/faults.py [--jobs 200] [--seed 0] [--pause 8]

It starts its own PostgreSQL, Redis, server and workers, on loopback, and harms only those. One
more job has its worker killed whenever it is claimed. It exits 1 unless every run finishes, each
with its results stored exactly once, and that one as `error`.
"""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fleet import SMALL_PROJECT, Fleet, name_of
from support.repos import Repo
from support.services import Postgres, Redis

WORKERS, LEASE, RESULTS = 3, 5, 2
PATIENCE = 180  # Seconds in which some run must finish.


class Trial:
    def __init__(self, fleet: Fleet, postgres: Postgres, redis: Redis, url: str, seed: int) -> None:
        self.fleet, self.postgres, self.redis, self.url = fleet, postgres, redis, url
        self.random = random.Random(seed)
        self.server = fleet.start_server()
        self.workers = [fleet.start_worker() for _ in range(WORKERS)]
        self.thaws: dict[int, float] = {}

    def kill_a_worker(self, place: int | None = None) -> None:
        place = self.random.randrange(WORKERS) if place is None else place
        self.workers[place].kill()
        self.workers[place].wait()
        self.workers[place] = self.fleet.start_worker()

    def freeze_a_worker(self) -> None:
        self.workers[place := self.random.randrange(WORKERS)].send_signal(signal.SIGSTOP)
        self.thaws[place] = time.monotonic() + 2.5 * LEASE

    def kill_the_server(self) -> None:
        self.server.kill()
        self.server.wait()
        self.server = self.fleet.start_server()

    def flush_redis(self) -> None:
        self.redis.flush()

    def restart_redis(self) -> None:
        self.redis.stop()
        time.sleep(1)
        self.redis.start()

    def restart_postgres(self) -> None:
        self.postgres.stop()
        time.sleep(1)
        self.postgres.start()

    def tend(self, poisoned_run: int) -> None:
        """Thaws what is due, restarts what could not start, and kills for the poisoned job."""
        running = "SELECT worker FROM jobs WHERE status = 'running' AND run_id = %s"
        holders = {name for (name,) in self.query(running, poisoned_run)}
        for place, worker in enumerate(self.workers):
            if self.thaws.get(place, float("inf")) < time.monotonic():
                worker.send_signal(signal.SIGCONT)
                del self.thaws[place]
            if worker.poll() is not None or name_of(worker) in holders:
                self.kill_a_worker(place)

    def query(self, statement: str, *values: object) -> list[tuple]:
        with psycopg.connect(self.url) as connection:
            return connection.execute(statement, values).fetchall()


FAULTS = (
    Trial.kill_a_worker,
    Trial.freeze_a_worker,
    Trial.kill_the_server,
    Trial.flush_redis,
    Trial.restart_redis,
    Trial.restart_postgres,
)


def run(trial: Trial, folder: Path, jobs: int, pause: float) -> bool:
    fleet, repo, poison = trial.fleet, Repo(folder / "repo"), Repo(folder / "poison")
    poison.commit(files={"ulpwatch.toml": 'suites = "x.py"\nbuild = "sleep 600"'})
    repo.commit(files=SMALL_PROJECT)
    fleet.register(poison, "poison", pools=["cpu"])
    fleet.register(repo, pools=["cpu"])
    poisoned, accepted, faults = fleet.post("main", "poison"), set(), Counter[str]()
    turns = itertools.chain.from_iterable(
        trial.random.sample(FAULTS, len(FAULTS)) for _ in itertools.count()
    )
    started = last_fault = last_progress = time.monotonic()
    done = 0
    while done <= jobs and time.monotonic() < last_progress + PATIENCE:
        trial.tend(poisoned)
        # Posts are spread out so that they meet the faults too. The last one waits until every kind
        # of fault has happened, however fast the machine is.
        untried = len(faults) < len(FAULTS)
        if len(accepted) < min(jobs - untried, done + 2 * WORKERS):
            with suppress(httpx.TransportError):
                answer = fleet.http.post(
                    "/api/v1/projects/demo/runs", json={"commit": repo.commit()}
                )
                accepted |= {answer.json()["id"]} if answer.status_code == 202 else set()
        # The last fault is followed by work, which shows that the fleet has recovered from it.
        if time.monotonic() > last_fault + pause and (done < jobs or untried):
            (fault := next(turns))(trial)
            faults[fault.__name__.replace("_", " ")] += 1
            last_fault = time.monotonic()
        [(count,)] = trial.query("SELECT count(*) FROM runs WHERE status = 'finished'")
        done, last_progress = count, time.monotonic() if count > done else last_progress
        time.sleep(0.2)

    verdicts = dict(trial.query("SELECT id, verdict FROM runs"))
    stored = dict(
        trial.query("SELECT run_id, count(*) FROM results JOIN jobs ON jobs.id = job_id GROUP BY 1")
    )
    [(retried,)] = trial.query(
        "SELECT count(*) FROM jobs WHERE attempts > 1 AND run_id != %s", poisoned
    )
    passed = [id for id in accepted if verdicts.get(id) == "pass" and stored.get(id) == RESULTS]
    print(f"{time.monotonic() - started:.0f} s, with {faults.total()} faults: {dict(faults)}")
    print(f"{len(accepted)} runs accepted; {len(passed)} passed, with their results stored once")
    print(f"{retried} of them took more than one attempt")
    for id in sorted(accepted.difference(passed)):
        print(
            f"run {id}: {verdicts.get(id)}, {stored.get(id, 0)} results, {fleet.run(id)['reason']}"
        )
    ending = f"{verdicts[poisoned]}: {fleet.run(poisoned)['reason']}"
    print(f"The job that kills its workers ended as {ending}")
    return len(passed) == jobs and verdicts[poisoned] == "error" and len(faults) == len(FAULTS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pause", type=float, default=8, help="seconds between faults")
    arguments = parser.parse_args()
    if not (Postgres.program() and Redis.program()):
        parser.error(
            "it needs PostgreSQL and Redis (Debian, Ubuntu: apt install postgresql redis-server)"
        )
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        Redis() as redis,
        postgres.database() as url,
        Fleet(Path(folder), url, redis.url(), ULPWATCH_LEASE_TIMEOUT=str(LEASE)) as fleet,
    ):
        trial = Trial(fleet, postgres, redis, url, arguments.seed)
        if not (sound := run(trial, Path(folder), arguments.jobs, arguments.pause)):
            print(fleet.output()[-20_000:], file=sys.stderr)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
