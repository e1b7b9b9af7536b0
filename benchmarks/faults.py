"""Runs small jobs on three workers while it breaks everything that they depend on.

    python benchmarks/faults.py [--jobs 200] [--seed 0] [--pause 8] [--http] [--shards 1]

It starts its own PostgreSQL, Redis, server and workers, on loopback, and harms only those. One
more job has its worker killed whenever it is claimed. It exits 1 unless every run finishes, each
with its results stored exactly once, and that one as `error`.

With --http there is no Redis. The workers have only an address and a token, and each has a link to
the server that can be cut. To spare the CPU, only one commit in 25 is run. The others are
checked out, and reuse results if those are ready.

With --shards, every job is run and split, and the suite has as many checks as there are shards.
"""

import argparse
import itertools
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from textwrap import dedent

import httpx
import psycopg

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.fleet import SMALL_PROJECT, Fleet, name_of
from support.link import Link, link_to
from support.repos import Repo
from support.services import Postgres, Redis
from ulpwatch_service.queue.database_queue import MAX_ATTEMPTS

WORKERS, LEASE, CASES_OF_A_CHECK = 3, 5, 2
PATIENCE = 180  # Seconds in which some run must finish.
#: What workers hold: whole jobs, and the shards of others.
HELD = """(
    SELECT run_id, worker, attempts FROM jobs WHERE status = 'running' AND worker != ''
    UNION ALL SELECT run_id, shards.worker, shards.attempts
    FROM shards JOIN jobs ON jobs.id = job_id WHERE shards.lease IS NOT NULL
) AS held"""


class Trial:
    """Celery's workers."""

    FAULTS = (
        "kill_a_worker",
        "freeze_a_worker",
        "kill_the_server",
        "flush_redis",
        "restart_redis",
        "restart_postgres",
    )

    def __init__(
        self, fleet: Fleet, postgres: Postgres, redis: Redis, url: str, seed: int, shards: int
    ) -> None:
        self.fleet, self.postgres, self.redis, self.url = fleet, postgres, redis, url
        self.random, self.shards = random.Random(seed), shards
        self.server = fleet.start_server()
        self.workers = [self.start_worker(place) for place in range(WORKERS)]
        self.thaws: dict[int, float] = {}

    def start_worker(self, place: int) -> subprocess.Popen:
        return self.fleet.start_worker()

    def runs_in_full(self, number: int) -> bool:
        """Otherwise the results are carried over, and a fault has little work to interrupt."""
        return True

    def project(self) -> dict[str, str]:
        suite = dedent(SMALL_PROJECT["suite.py"])
        checks = (suite.replace("negate", f"negate_{number}") for number in range(self.shards))
        config = SMALL_PROJECT["ulpwatch.toml"] + f"shards = {self.shards}\n"
        return {"suite.py": "".join(checks), "ulpwatch.toml": config}

    def victim(self) -> int:
        return self.random.randrange(WORKERS)

    def kill_a_worker(self, place: int | None = None) -> None:
        place = self.victim() if place is None else place
        self.workers[place].kill()
        self.workers[place].wait()
        self.workers[place] = self.start_worker(place)

    def freeze_a_worker(self) -> None:
        self.workers[place := self.victim()].send_signal(signal.SIGSTOP)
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
        holders = self.holders("run_id = %s", poisoned_run)
        for place, worker in enumerate(self.workers):
            if self.thaws.get(place, float("inf")) < time.monotonic():
                worker.send_signal(signal.SIGCONT)
                del self.thaws[place]
            if worker.poll() is not None or place in holders:
                self.kill_a_worker(place)

    def holders(self, condition: str, *values: object) -> list[int]:
        """The places of the workers that run such jobs."""
        running = f"SELECT worker FROM {HELD} WHERE {condition}"
        names = {name.rpartition("/")[2] for (name,) in self.query(running, *values)}
        return [place for place, worker in enumerate(self.workers) if name_of(worker) in names]

    def query(self, statement: str, *values: object) -> list[tuple]:
        with psycopg.connect(self.url) as connection:
            return connection.execute(statement, values).fetchall()


class HttpTrial(Trial):
    """Workers that reach the server over HTTP."""

    FAULTS = (
        "kill_a_worker",
        "cut_off_a_worker",
        "lose_answers",
        "kill_the_server",
        "restart_postgres",
    )

    def __init__(self, links: list[Link], *arguments: object) -> None:
        self.links, self.repairs, self.token = links, [0.0] * WORKERS, ""
        super().__init__(*arguments)

    def start_worker(self, place: int) -> subprocess.Popen:
        self.token = self.token or self.fleet.token("worker")["token"]
        return self.fleet.start_http_worker(self.links[place].url, self.token)

    def project(self) -> dict[str, str]:
        files = super().project()
        files["ulpwatch.toml"] += 'paths = ["suite.py"]\n'
        return files

    def runs_in_full(self, number: int) -> bool:
        return self.shards > 1 or number % 25 == 0

    def victim(self) -> int:
        """A busy one if it can be. A job on its last attempt is spared, as it would be given up."""
        spared = self.holders("attempts >= %s", MAX_ATTEMPTS)
        others = [place for place in range(WORKERS) if place not in spared]
        return self.random.choice(self.holders("attempts < %s", MAX_ATTEMPTS) or others or [0])

    def cut_off_a_worker(self) -> None:
        self._break(self.victim(), "cut", 2.5 * LEASE)

    def lose_answers(self) -> None:
        """The server carries out a worker's calls, and the worker never hears so."""
        self._break(self.victim(), "deaf", 0.6 * LEASE)

    def tend(self, poisoned_run: int) -> None:
        for link, due in zip(self.links, self.repairs, strict=True):
            link.fault = link.fault if time.monotonic() < due else None
        super().tend(poisoned_run)

    def _break(self, place: int, fault: str, seconds: float) -> None:
        self.links[place].fault, self.repairs[place] = fault, time.monotonic() + seconds


def run(trial: Trial, folder: Path, jobs: int, pause: float) -> bool:
    fleet, repo, poison = trial.fleet, Repo(folder / "repo"), Repo(folder / "poison")
    config = f'suites = "x.py"\nbuild = "sleep 600"\nshards = {trial.shards}'
    poison.commit(files={"ulpwatch.toml": config})
    repo.commit(files=trial.project())
    fleet.register(poison, "poison", pools=["cpu"])
    fleet.register(repo, pools=["cpu"])
    poisoned, accepted, faults = fleet.post("main", "poison"), set(), Counter[str]()
    turns = itertools.chain.from_iterable(
        trial.random.sample(trial.FAULTS, len(trial.FAULTS)) for _ in itertools.count()
    )
    started = last_fault = last_progress = time.monotonic()
    done = 0
    while done <= jobs and time.monotonic() < last_progress + PATIENCE:
        trial.tend(poisoned)
        # Posts are spread out so that they meet the faults too. The last one waits until every kind
        # of fault has happened, however fast the machine is.
        untried = len(faults) < len(trial.FAULTS)
        if len(accepted) < min(jobs - untried, done + 2 * WORKERS):
            with suppress(httpx.TransportError):
                body = {"commit": repo.commit(), "all": trial.runs_in_full(len(accepted))}
                answer = fleet.http.post("/api/v1/projects/demo/runs", json=body)
                accepted |= {answer.json()["id"]} if answer.status_code == 202 else set()
        # The last fault is followed by work, which shows that the fleet has recovered from it.
        if time.monotonic() > last_fault + pause and (done < jobs or untried):
            getattr(trial, fault := next(turns))()
            faults[fault.replace("_", " ")] += 1
            last_fault = time.monotonic()
        [(count,)] = trial.query("SELECT count(*) FROM runs WHERE status = 'finished'")
        done, last_progress = count, time.monotonic() if count > done else last_progress
        time.sleep(0.2)

    verdicts = dict(trial.query("SELECT id, verdict FROM runs"))
    stored = defaultdict(set)
    counts = "SELECT run_id, check_name, count(*) FROM results JOIN jobs ON jobs.id = job_id"
    for id, check, count in trial.query(f"{counts} WHERE outcome != 'removed' GROUP BY 1, 2"):
        stored[id].add((check, count))
    logs = [fleet.log(id) for id in accepted]
    retried, shards = (sum(f"{x} will start again" in log for log in logs) for x in ("", "shard"))
    cases = {(f"negate_{number}", CASES_OF_A_CHECK) for number in range(trial.shards)}
    passed = [id for id in accepted if verdicts.get(id) == "pass" and stored[id] == cases]
    print(f"{time.monotonic() - started:.0f} s, with {faults.total()} faults: {dict(faults)}")
    print(f"{len(accepted)} runs accepted; {len(passed)} passed, with their results stored once")
    [(reused,)] = trial.query("SELECT count(reused_id) FROM jobs")
    print(f"{retried} were tried again ({shards} for a lost shard), and {reused} reused results")
    for id in sorted(accepted.difference(passed)):
        print(f"run {id}: {verdicts.get(id)}, results {stored[id]}, {fleet.run(id)['reason']}")
    ending = f"{verdicts[poisoned]}: {fleet.run(poisoned)['reason']}"
    print(f"The job that kills its workers ended as {ending}")
    return (
        len(passed) == jobs and verdicts[poisoned] == "error" and len(faults) == len(trial.FAULTS)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pause", type=float, default=8, help="seconds between faults")
    parser.add_argument("--http", action="store_true", help="workers that come over HTTP")
    parser.add_argument("--shards", type=int, default=1, help="of each job")
    arguments = parser.parse_args()
    if not (Postgres.program() and (arguments.http or Redis.program())):
        parser.error(
            "it needs PostgreSQL and Redis (Debian, Ubuntu: apt install postgresql redis-server)"
        )
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        url = stack.enter_context((postgres := stack.enter_context(Postgres())).database())
        redis = None if arguments.http else stack.enter_context(Redis())
        variables = {"ULPWATCH_LEASE_TIMEOUT": str(LEASE), "ULPWATCH_NO_WORKER": "1"}
        fleet = Fleet(Path(folder), url, redis.url() if redis else "", **variables)
        parts = stack.enter_context(fleet), postgres, redis, url, arguments.seed, arguments.shards
        if arguments.http:
            trial = HttpTrial(
                [stack.enter_context(link_to(fleet.url)) for _ in range(WORKERS)], *parts
            )
        else:
            trial = Trial(*parts)
        if not (sound := run(trial, Path(folder), arguments.jobs, arguments.pause)):
            print(fleet.output()[-20_000:], file=sys.stderr)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
