"""Times the verdict on each of a package's last commits, beside bare pytest and a full run.

    python benchmarks/commits.py CLONE CONFIG [--commits 30] [--bare-every 1] [--full-runs FOLDER]

CLONE is a git repository, which is cloned again and not changed. CONFIG is an `ulpwatch.toml` with
`pytest` and `build = []`. Each commit is checked with the report of the one before as its baseline,
so results are carried over from commit to commit. Each is also run in full, and judged against the
full run of its parent. Times are CPU seconds on one thread, with child processes. It exits 1 if a
verdict differs, or if the median one takes over half of bare pytest's time.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from ulpwatch import codec
from ulpwatch.project.config import load_config
from ulpwatch.report import Report
from ulpwatch.verdict.compare import compare

MOST_RATIO = 0.5
CHECK = ["ulpwatch", "check", "--memory-limit", "4"]
_SECONDS_FOR_A_RUN = "3600"


def git(folder: Path, *arguments: str | Path) -> str:
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True)


def cpu_seconds(root: Path, *command: str | Path) -> float:
    # Bytecode is cached for both sides, or compiling would weigh on every start.
    env = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": ""}
    words = ["timeout", _SECONDS_FOR_A_RUN, sys.executable, "-m", *command]
    quiet = subprocess.DEVNULL
    process = subprocess.Popen(words, cwd=root, env=env, stdout=quiet, stderr=quiet)
    usage = os.wait4(process.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime


def read(path: Path) -> Report:
    report = codec.loads(path.read_bytes())
    assert report.results and not report.errors, report.errors
    return report


def verdict(report: Report) -> set[tuple[str, str]]:
    """What a commit is blamed for."""
    return {result.key for result in report.results if result.newly_wrong}


def outcomes(report: Report) -> set[object]:
    """Finer than a verdict: each result's status and bits."""
    return {(x.key, x.status, *(one.digest for one in x.outputs)) for x in report.measurements}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("clone", type=Path)
    parser.add_argument("config", type=Path)
    parser.add_argument("--commits", type=int, default=30)
    parser.add_argument("--bare-every", type=int, default=1, help="others get the last one's time")
    parser.add_argument("--full-runs", type=Path, help="keeps their reports for another time")
    options = parser.parse_args()
    count = f"--max-count={options.commits + 1}"
    first, *commits = git(
        options.clone, "rev-list", "--first-parent", "--reverse", count, "HEAD"
    ).split()
    ratios, differing, bare = [], 0, 0.0
    with tempfile.TemporaryDirectory() as name:
        root, last, new = (Path(name, x) for x in ("checkout", "last.json", "new.json"))
        kept = (options.full_runs or Path(name)).resolve()
        git(Path(name), "clone", "--quiet", "--shared", "-n", options.clone.resolve(), root)

        def check_out(commit: str) -> None:
            git(root, "checkout", "--quiet", "--force", commit)
            shutil.copy(options.config, root / "ulpwatch.toml")

        def full_run(commit: str) -> Report:
            if not (path := kept / f"{commit}.json").exists():
                cpu_seconds(root, *CHECK, "--json", path)
            return read(path)

        check_out(first)
        before = full_run(first)
        cpu_seconds(root, *CHECK, "--json", last)
        print("| Commit | Ran | Seconds | Bare | Blamed for | Unlike a full run | Why all ran |")
        print("|---|--:|--:|--:|--:|--:|---|")
        for number, commit in enumerate(commits):
            check_out(commit)
            seconds = cpu_seconds(root, *CHECK, "--baseline", last, "--json", new)
            report, full = read(new.replace(last)), full_run(commit)
            if number % options.bare_every == 0:
                bare = cpu_seconds(root, "pytest", "-q", *load_config(root).pytest)
            is_equal = verdict(report) == verdict(compare(full, before))
            before, differing = full, differing + (not is_equal)
            ratios.append(seconds / bare)
            ran = sum(not one.carried for one in report.measurements)
            print(
                f"| {commit[:9]} | {ran} of {len(report.measurements)} | {seconds:.1f} "
                f"| {bare:.1f} | {len(verdict(report))}{'' if is_equal else ', which DIFFERS'} "
                f"| {len(outcomes(report) - outcomes(full))} | {report.not_carried} |",
                flush=True,
            )
    median, mean = statistics.median(ratios), statistics.mean(ratios)
    print(
        f"\nThe median verdict takes {median:.2f} of bare pytest's time, and the mean {mean:.2f}."
    )
    print(f"{differing} of {len(commits)} verdicts differ from a full run's.")
    return 0 if median <= MOST_RATIO and not differing else 1


if __name__ == "__main__":
    sys.exit(main())
