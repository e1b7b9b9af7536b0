"""Times every page and read route over HTTP, on a long history and on a tenth of it.

    python benchmarks/dashboard.py [--json FILE] [--commits 2500] [--requests 40] [--only DATABASE]

It fills a database with 2,000 series by so many commits, and starts `ulpwatch serve` on it, on
loopback. Each request has ids of its own, none is sent ahead to warm anything up, and the server
has no response cache. The peer of each route is itself, at a tenth of the history. Last come
reports of 2,000 results, and their pages. It exits 1 if one of the limits below is passed.
"""

import argparse
import json
import math
import pkgutil
import random
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

import psutil
from sqlalchemy import func, select, text

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from long_history import BENCHMARKS, CHECKS, ERA, POOL, Filler, make_repo, report_of

from support.server import Server, running_server
from support.services import Postgres
from ulpwatch_cli.starting import open_database, tune_garbage_collection
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.db.tables.results import Series, SeriesPoint
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import register_project
from ulpwatch_service.settings import Settings
from ulpwatch_web import pages

MOST_P95_MS, MOST_GROWTH, MOST_JUDGING_SECONDS = 150, 2, 2
WIDE_RESULTS, WIDE_COMMITS = 2000, 4
_P, _API = "/projects/long", "/api/v1/projects/long"
_ERROR = "check={check}&case={check}[size={size}]&part=grad+of+x"
_TIME = "check={bench}&case={bench}[size=0]&figure=time"
ROUTES = (
    *("/", "/queue", "/settings", "/login", "/docs", "/static/style.css", "/healthz", "/metrics"),
    *(_P, _P + "?below={depth}", _P + "/badge.svg", _P + "/coverage"),
    *(_P + "/regressions", _P + "/runs?before={run}", _P + "/runs?q=take+{depth}"),
    *("/regressions/{regression}", "/regressions/{regression}/diff"),
    *("/runs/{run}", "/runs/{bad_run}", "/runs/{run}?q={check}&mode=compile"),
    *(_P + "/compare?base={sha}&head={other_sha}", _P + "/compare?base=v{era}&head={sha}"),
    *(_P + "/history", _P + "/history?check={check}&run={run}"),
    *(_P + "/plot?check={check}", _P + "/plot?run={run}&" + _ERROR),
    *(_P + "/plot?commits=5000&" + _ERROR, _P + "/plot?commits=5000&" + _TIME),
    *(_API + "/history?commits=5000&" + _ERROR, _API + "/history.csv?commits=5000&" + _TIME),
    *("/api/v1/projects", "/api/v1/pools", "/api/v1/tokens", _API),
    *(_API + "/hooks", "/settings/projects/long/hooks", "/settings/github/creation"),
    *(_API + "/runs?cursor={run}", _API + "/regressions", "/api/v1/regressions/{regression}"),
    *("/api/v1/runs/{run}", "/api/v1/runs/{run}/results", "/api/v1/runs/{run}/log"),
    _API + "/comparison?base={sha}&head={other_sha}",
)
WIDE_ROUTES = (
    *(_P + "?pool=" + POOL, _P + "/coverage?gaps=0", "/runs/{wide_run}"),
    *("/api/v1/runs/{wide_run}/results", _P + "/compare?base={wide_sha}&head={next_wide_sha}"),
)


def unlisted_routes(server: Server) -> list[str]:
    """So that a new route cannot go untimed. GitHub alone can call the one that is excused."""
    documented = server.http.get("/openapi.json").json()["paths"]
    paths = [path for path, methods in documented.items() if "get" in methods]
    for module in pkgutil.iter_modules(pages.__path__):
        routes = import_module(f"{pages.__name__}.{module.name}").router.routes
        paths += [route.path for route in routes if "GET" in route.methods]
    listed = {_shape(route.partition("?")[0].replace("/long", "/{}")) for route in ROUTES}
    return sorted({_shape(path) for path in paths} - listed - {"/settings/github"})


def _shape(path: str) -> str:
    return re.sub(r"\{\w*\}", "{}", path)


def ids_within(commits: int, filler: Filler, draw: random.Random) -> Callable[[], dict]:
    with filler.database.read() as session:
        regressions = [(r.id, r.job.run_id) for r in session.scalars(select(Regression))]

    def ids() -> dict:
        regression, bad_run = draw.choice(regressions)
        wide = commits + draw.randrange(WIDE_COMMITS - 1)
        return {
            "run": draw.randint(1, commits),
            "depth": draw.randrange(commits),
            "era": draw.randrange(commits // ERA),
            "sha": draw.choice(filler.shas[:commits]),
            "other_sha": draw.choice(filler.shas[:commits]),
            "regression": regression,
            "bad_run": bad_run,
            "check": draw.choice(CHECKS),
            "bench": draw.choice(list(BENCHMARKS)),
            "size": draw.randrange(5),
            "wide_run": wide + 2,
            "wide_sha": filler.shas[wide],
            "next_wide_sha": filler.shas[wide + 1],
        }

    return ids


def p95_of(server: Server, routes: tuple[str, ...], ids: Callable[[], dict], count: int) -> dict:
    """In milliseconds, by route. The routes take turns, so that a slow spell hits them all."""
    times: dict[str, list[float]] = {route: [] for route in routes}
    for _ in range(count):
        for route in routes:
            url, started = route.format(**ids()), time.perf_counter()
            server.http.get(url).raise_for_status()
            times[route].append(1e3 * (time.perf_counter() - started))
    rank = math.ceil(0.95 * count) - 1
    return {route: round(sorted(taken)[rank], 1) for route, taken in times.items()}


def sizes(filler: Filler) -> dict:
    """PostgreSQL is analysed first, as autovacuum would have done along the way."""
    engine = filler.database.writer
    if engine.dialect.name == "sqlite":
        whole = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        table = "SELECT pgsize FROM dbstat WHERE name = 'measurements' AND aggregate = TRUE"
    else:
        with filler.database.write() as session:
            session.execute(text("ANALYZE"))
        whole = "SELECT pg_database_size(current_database())"
        table = "SELECT pg_total_relation_size('measurements')"
    with filler.database.read() as session:
        count, series = (
            session.scalar(select(func.count()).select_from(t)) for t in (SeriesPoint, Series)
        )
        return {
            "measurements": count,
            "series": series,
            "bytes_per_measurement": round(session.scalar(text(table)) / count, 1),
            "database_bytes_per_measurement": round(session.scalar(text(whole)) / count, 1),
        }


def measure(folder: Path, url: str, shas: list[str], options: argparse.Namespace) -> dict:
    settings, draw = Settings(data=folder / "data", database_url=url), random.Random(0)

    @contextmanager
    def serving() -> Iterator[Server]:
        with running_server(settings.data, ULPWATCH_DATABASE_URL=url) as server:
            if missing := unlisted_routes(server):
                sys.exit(f"add these to ROUTES: {', '.join(missing)}")
            yield server

    settings.data.mkdir()
    with open_database(settings) as (database, github):
        project = register_project(database, github, "long", str(folder / "repo"), pools=[POOL])
        filler = Filler(database, Mirrors(DataFolder(settings.data), github), project, shas)
        p95, done = [], 0
        for commits in (options.commits // 10, options.commits):
            filler.fill(done, done := commits)
            figures, ids = sizes(filler), ids_within(commits, filler, draw)
            print(f"  {figures['measurements']:,} measurements", file=sys.stderr)
            with serving() as server:
                p95.append(p95_of(server, ROUTES, ids, options.requests))
                memory = psutil.Process(server.process.pid).memory_info().rss
        judged = [
            filler.judge(done + n, report_of(done // ERA + n, WIDE_RESULTS))
            for n in range(WIDE_COMMITS)
        ]
        with serving() as server:
            wide = p95_of(server, WIDE_ROUTES, ids, options.requests)
    tenth, whole = p95
    slowest = max(whole, key=whole.get)
    return figures | {
        "worst_p95_ms": max(whole[slowest], *wide.values()),
        "slowest": slowest,
        "slowest_over_tenth": round(whole[slowest] / tenth[slowest], 2),
        "judging_seconds": round(max(seconds for _, seconds, _ in judged), 2),
        "step_search_seconds": round(max(seconds for _, _, seconds in judged), 2),
        "server_rss_mib": round(memory / 2**20),
        "p95_ms": whole,
        "p95_ms_at_a_tenth": tenth,
        "p95_ms_at_2000_results": wide,
    }


def show(name: str, figures: dict) -> None:
    print(f"\n| {name}, p95 in ms | A tenth | All | Ratio |\n|---|--:|--:|--:|")
    for route, ms in sorted(figures["p95_ms"].items(), key=lambda item: -item[1]):
        tenth = figures["p95_ms_at_a_tenth"][route]
        print(f"| `{route}` | {tenth:.0f} | {ms:.0f} | {ms / tenth:.2f} |")
    for route, ms in figures["p95_ms_at_2000_results"].items():
        print(f"| `{route}`, at 2,000 results | | {ms:.0f} | |")
    print("\n" + "\n".join(f"{k}: {v}" for k, v in figures.items() if not isinstance(v, dict)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--commits", type=int, default=2500)
    parser.add_argument("--requests", type=int, default=40, help="to each route, at each size")
    parser.add_argument("--only", choices=("sqlite", "postgresql"))
    options = parser.parse_args()
    if options.commits < 20 * ERA or options.commits % (10 * ERA) or options.requests < 1:
        parser.error(
            f"--commits takes a multiple of {10 * ERA} from {20 * ERA}, --requests 1 or more"
        )
    if options.only != "sqlite" and not Postgres.program():
        parser.error("it needs PostgreSQL (apt install postgresql), or else --only sqlite")
    tune_garbage_collection()  # As a server and a worker do.
    found = {}
    for name in [options.only] if options.only else ("sqlite", "postgresql"):
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            url = f"sqlite:///{folder}/ulpwatch.db"
            if name == "postgresql":
                url = stack.enter_context(stack.enter_context(Postgres()).database())
            shas = make_repo(folder / "repo", options.commits + WIDE_COMMITS)
            found[name] = measure(folder, url, shas, options)
            show(name, found[name])
    summary = {"measurements": min(figures["measurements"] for figures in found.values())}
    for key in ("worst_p95_ms", "slowest_over_tenth", "judging_seconds"):
        summary[key] = max(figures[key] for figures in found.values())
    if options.json:
        options.json.write_text(json.dumps(summary | found, indent=2) + "\n")
    met = (
        summary["worst_p95_ms"] < MOST_P95_MS
        and summary["slowest_over_tenth"] <= MOST_GROWTH
        and summary["judging_seconds"] < MOST_JUDGING_SECONDS
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
