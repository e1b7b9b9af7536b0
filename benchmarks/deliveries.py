"""Sends a burst of signed deliveries to a server that it starts on loopback, on both databases.

    python benchmarks/deliveries.py [--count 1000] [--at-once 50] [--payloads DIR]

Each is the push of a new commit, which the server starts to fetch and queue while the burst goes
on. The peer is the same burst of `ping`s, which are checked and not stored. DIR holds example
bodies in a folder for each event, as octokit/webhooks does; each must get a 2xx in both encodings.
It exits 1 if any answer is not a 2xx, or if p99 is a second or more.
"""

import argparse
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.deliveries import push, signed
from support.github import REPO, SECRET
from support.repos import Repo
from support.server import Server, running_server
from support.services import Postgres

PADDING = "x" * 8000  # A real push's body is about this long.


def burst(server: Server, requests: list[dict], at_once: int) -> tuple[int, float, float]:
    """How many got a 2xx, and the median and p99 in seconds. Each has a connection of its own."""

    def send(request: dict) -> tuple[bool, float]:
        started, connection = (
            time.perf_counter(),
            HTTPConnection(server.url.removeprefix("http://")),
        )
        connection.request("POST", request["url"], request["content"], request["headers"])
        status = connection.getresponse().status
        connection.close()
        return 200 <= status < 300, time.perf_counter() - started

    with ThreadPoolExecutor(at_once) as pool:
        good, seconds = zip(*pool.map(send, requests), strict=True)
    return sum(good), statistics.median(seconds), statistics.quantiles(seconds, n=100)[98]


def measure(name: str, server: Server, shas: list[str], options: argparse.Namespace) -> bool:
    bursts = {
        "pings": [signed("ping", {"zen": PADDING}) for _ in shas],
        "pushes": [signed(*push(sha, padding=PADDING)) for sha in shas],
    }
    if options.payloads:
        files = sorted(options.payloads.glob("*/*.json"))
        bursts["examples"] = [
            signed(f.parent.name, f.read_bytes(), form=form)
            for f in files
            for form in (False, True)
        ]
    met = True
    for what, requests in bursts.items():
        good, median, p99 = burst(server, requests, options.at_once)
        times = f"{median * 1e3:.0f} ms | {p99 * 1e3:.0f} ms"
        print(f"| {name}, {what} | {good} of {len(requests)} | {times} |", flush=True)
        met &= good == len(requests) and p99 < 1
    return met


def queued_in_the_end(server: Server) -> int:
    while "inbox_lag_seconds 0.0\n" not in server.http.get("/metrics").text:
        time.sleep(1)
    return {pool["name"]: pool["queued"] for pool in server.get("/pools")["items"]}["idle"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=50)
    parser.add_argument("--payloads", type=Path, metavar="DIR")
    options = parser.parse_args()
    if options.payloads and not any(options.payloads.glob("*/*.json")):
        parser.error(f"{options.payloads} holds no EVENT/NAME.json")
    if not Postgres.program():
        parser.error("it needs PostgreSQL (Debian, Ubuntu: apt install postgresql)")
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres() as postgres,
        postgres.database() as url,
    ):
        repo = Repo(Path(folder, "repo"))
        shas = [repo.commit() for _ in range(options.count)]
        print("| Burst | 2xx | Median | p99 |\n|---|--:|--:|--:|")
        servers, met = {}, []
        with ExitStack() as stack:
            for name, at in {"SQLite": "", "PostgreSQL": url}.items():
                variables = {"ULPWATCH_GITHUB_WEBHOOK_SECRET": SECRET, "ULPWATCH_DATABASE_URL": at}
                servers[name] = stack.enter_context(running_server(Path(folder, name), **variables))
                servers[name].register(repo, github=REPO, pools=["idle"])  # No worker takes these.
                met.append(measure(name, servers[name], shas, options))
            for name, server in servers.items():
                print(f"\n{name}: {(queued := queued_in_the_end(server))} runs were queued.")
                met.append(queued == len(shas) and "Traceback" not in server.output)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
