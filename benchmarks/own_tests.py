"""Times `ulpwatch check` on a package's own tests, beside bare pytest.

    python benchmarks/own_tests.py FOLDER

FOLDER is a checkout whose config has `pytest`, and whose package this Python can import. Bare
pytest, `--explore off` and the default depth run at once on one core, and their CPU times are
compared. It exits 1 past a limit below, which is meant for 1,000 tests or more: a small project
gets about half a minute of derived inputs however quick its tests are.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from ulpwatch import codec
from ulpwatch.project.config import load_config

MOST_RATIOS = {"off": 1.2, "quick": 3.0}


def cpu_seconds(root: Path, commands: list[list[str]]) -> list[float]:
    """A slow spell of the machine hits them all. The times include their child processes."""
    core, quiet = {max(os.sched_getaffinity(0))}, subprocess.DEVNULL
    running = [
        subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=root,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
            stdout=quiet,
            stderr=quiet,
            preexec_fn=lambda: os.sched_setaffinity(0, core),
        )
        for command in commands
    ]
    usages = [os.wait4(process.pid, 0)[2] for process in running]
    return [usage.ru_utime + usage.ru_stime for usage in usages]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    root = parser.parse_args().folder
    bare = ["pytest", "-q", *load_config(root).pytest]
    check = ["ulpwatch", "check", "--memory-limit", "4"]
    # Each then finds its bytecode cached.
    cpu_seconds(root, [[*bare, "--collect-only"], [*check, "-k", "no test is called this"]])
    with tempfile.TemporaryDirectory() as scratch:
        paths = {depth: Path(scratch, f"{depth}.json") for depth in MOST_RATIOS}
        checks = [[*check, "--explore", d, "--json", str(paths[d])] for d in paths]
        own, *seconds = cpu_seconds(root, [bare, *checks])
        reports = [codec.loads(path.read_bytes()) for path in paths.values()]
    print(f"bare pytest: {own:.1f} CPU seconds")
    is_within = True
    for (depth, most), spent, report in zip(MOST_RATIOS.items(), seconds, reports, strict=True):
        assert report.results and not report.errors, report.errors
        derived = sum(len(result.derived) for result in report.results)
        counts = f"{len(report.results):,} results and {derived:,} derived inputs"
        print(f"{depth}: {spent:.1f} CPU seconds, {spent / own:.2f} times as much, for {counts}")
        is_within &= spent <= most * own
    return 0 if is_within else 1


if __name__ == "__main__":
    sys.exit(main())
