"""Times recorded tests beside bare pytest, and then a server that holds runs of 20,000 tests.

    python benchmarks/pytest_recording.py [--json FILE] [--rounds 3] [--only cost|server]

It writes three projects, with tiny, medium and large tensors. Each is run by `python -m pytest -q`
and by `ulpwatch check --json`, with no other plugin, and their CPU times are compared. Then a
server on loopback judges the tiny project's real reports for 21 commits, one of which loses
accuracy in 2,000 tests, and each page is asked for 20 times. It exits 1 past a limit below.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.repos import Repo
from support.services import Postgres
from support.site import Site, running_site
from ulpwatch import codec
from ulpwatch.report import Report
from ulpwatch_cli.starting import tune_garbage_collection

MOST_RATIO, MOST_P95_MS, MOST_JUDGING_SECONDS = 1.2, 1000, 30
COMMITS, REQUESTS = 21, 20
BARE, RECORDED = ("pytest", "-q"), ("ulpwatch", "check", "--json", "report.json")


class Workload(NamedTuple):
    """Each file has ten test functions, and each function has `cases` sets of parameters."""

    files: int
    cases: int
    shape: tuple[int, int]


WORKLOADS = {
    "tiny": Workload(200, 10, (2, 8)),
    "medium": Workload(20, 10, (128, 512)),
    "large": Workload(1, 5, (2048, 4096)),
}

PACKAGE = """
import torch

def norm(x, family):
    scale = torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6)
    return x * (scale.half().float() if family == {lossy} else scale)
"""

HEADER = "import pytest\nimport torch\nfrom package import norm\n"

TEST = """

@pytest.mark.parametrize("extra", range({cases}))
def test_norm_{family}(extra):
    x = torch.randn({rows}, {columns} + extra)
    expected = torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6)
    {assertion}(norm(x, {family}), expected, rtol=1e-2, atol=1e-2)
"""

_P = "/projects/demo"
_CASE = "check={file}&case={file}::test_norm_0[3]"
ROUTES = {
    "overview": _P,
    "run": "/runs/{run}",
    "run, with 2,000 regressed": "/runs/{bad_run}",
    "run, searched": "/runs/{run}?q=test_norm_3",
    "regression": "/regressions/{regression}",
    "list of regressions": _P + "/regressions",
    "coverage": _P + "/coverage",
    "list of histories": _P + "/history",
    "a file's histories": _P + "/history?check={file}",
    "a test's plot": _P + "/plot?" + _CASE + "&part=assert_close(norm(x, 0), expected)",
    "two commits compared": _P + "/compare?base={first}&head={second}",
    "two commits compared, 2,000 regressed": _P + "/compare?base={first}&head={last}",
}


def write_project(root: Path, workload: Workload) -> None:
    (root / "tests").mkdir(parents=True)
    (root / "ulpwatch.toml").write_text('pytest = ["tests/"]\nbuild = []\nexplore = "off"\n')
    (root / "package.py").write_text(PACKAGE.format(lossy=None))
    (rows, columns), ways = workload.shape, ("torch.testing.assert_close", "assert torch.allclose")
    sizes = {"cases": workload.cases, "rows": rows, "columns": columns}
    tests = "".join(TEST.format(family=n, assertion=ways[n % 2], **sizes) for n in range(10))
    for number in range(workload.files):
        (root / f"tests/test_{number}.py").write_text(HEADER + tests)


def cpu_seconds(root: Path, *commands: tuple[str, ...]) -> list[float]:
    """Runs the commands at once on one core, so that a slow spell of the machine hits them all."""
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    core, quiet = {max(os.sched_getaffinity(0))}, subprocess.DEVNULL
    options = {"cwd": root, "env": env, "stdout": quiet, "stderr": quiet}
    running = [
        subprocess.Popen(
            [sys.executable, "-m", *command],
            preexec_fn=lambda: os.sched_setaffinity(0, core),
            **options,
        )
        for command in commands
    ]
    ended = [os.wait4(process.pid, 0) for process in running]  # It counts their children too.
    assert not any(status for _, status, _ in ended), f"one of {commands} failed"
    return [usage.ru_utime + usage.ru_stime for _, _, usage in ended]


def read_report(root: Path, workload: Workload) -> Report:
    report = codec.loads((root / "report.json").read_bytes())
    expected = [1] * (10 * workload.files * workload.cases)
    assert [len(result.outputs) for result in report.results] == expected, "some went unrecorded"
    return report


def cost(root: Path, workload: Workload, rounds: int) -> dict[str, float]:
    cpu_seconds(root, (*BARE, "--collect-only"))  # Both then find the bytecode cached.
    pairs = [cpu_seconds(root, BARE, RECORDED) for _ in range(rounds)]
    ratios = [recorded / bare for bare, recorded in pairs]
    return {
        "tests": len(read_report(root, workload).results),
        "bare_seconds": round(statistics.median(bare for bare, _ in pairs), 1),
        "ratio": round(statistics.median(ratios), 2),
        "lowest_ratio": round(min(ratios), 2),
        "highest_ratio": round(max(ratios), 2),
    }


def browse(site: Site, good: Report, bad: Report) -> dict:
    seconds, runs = [], []
    for report in [good] * (COMMITS - 2) + [bad] * 2:
        run = site.post(site.repo.commit())
        lease, started = site.claim(600), time.perf_counter()
        site.answer(report, lease)
        seconds.append(time.perf_counter() - started)
        runs.append(site.run(run))
    [regression] = site.regressions()
    assert regression["culprit"] == runs[-2]["commit"]
    ids = {"regression": regression["id"], "bad_run": runs[-2]["id"], "last": runs[-1]["commit"]}
    times: dict[str, list[float]] = {name: [] for name in ROUTES}
    draw = random.Random(0)
    for _ in range(REQUESTS):
        first, second = draw.sample(runs[:-2], 2)
        ids |= {"run": first["id"], "first": first["commit"], "second": second["commit"]}
        ids |= {"file": draw.choice(good.results).check}
        for name, route in ROUTES.items():
            started = time.perf_counter()
            site.http.get(route.format(**ids)).raise_for_status()
            times[name].append(1e3 * (time.perf_counter() - started))
    return {
        "tests_in_the_regression": len(regression["results"]),
        "median_judging_seconds": round(statistics.median(seconds), 1),
        "worst_judging_seconds": round(max(seconds), 1),
        "p95_ms": {name: round(sorted(taken)[-2]) for name, taken in times.items()},
    }


def serve(folder: Path, root: Path) -> dict:
    reports = []
    for lossy in (None, 0):
        (root / "package.py").write_text(PACKAGE.format(lossy=lossy))
        cpu_seconds(root, RECORDED)
        reports.append(read_report(root, WORKLOADS["tiny"]))
    tune_garbage_collection()  # As a server and a worker do.
    found = {}
    for name in ("sqlite", "postgresql"):
        with ExitStack() as stack:
            url = f"sqlite:///{folder}/ulpwatch.db"
            if name == "postgresql":
                url = stack.enter_context(stack.enter_context(Postgres()).database())
            site = running_site(folder / name, url, Repo(folder / f"{name}-repo"))
            found[name] = browse(stack.enter_context(site), *reports)
            print(name, json.dumps(found[name], indent=2), flush=True)
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=("cost", "server"))
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    if options.only != "cost" and not Postgres.program():
        parser.error("it needs PostgreSQL (apt install postgresql), or else --only cost")
    costs, servers = {}, {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, workload in WORKLOADS.items():
            write_project(folder / name, workload)
            if options.only != "server":
                costs[name] = cost(folder / name, workload, options.rounds)
                print(name, costs[name], flush=True)
        if options.only != "cost":
            servers = serve(folder, folder / "tiny")
    if options.json:
        options.json.write_text(json.dumps({"cost": costs, "server": servers}, indent=2) + "\n")
    met = all(one["ratio"] <= MOST_RATIO for one in costs.values()) and all(
        max(one["p95_ms"].values()) < MOST_P95_MS
        and one["worst_judging_seconds"] < MOST_JUDGING_SECONDS
        for one in servers.values()
    )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
