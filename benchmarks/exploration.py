"""Measures derived inputs: what they catch, how quiet they are, and what they cost.

    python benchmarks/exploration.py score    # changes from bug reports, at each depth
    python benchmarks/exploration.py quiet    # PyTorch's op_db, the same code twice
    python benchmarks/exploration.py cost     # quick beside off, on the catalogue and the reports

The peer is ulpwatch itself with `--explore off`.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from ulpwatch import codec
from ulpwatch.names import DEPTHS
from ulpwatch.report import Report

HERE = Path(__file__).resolve().parent
CATALOGUE = HERE.parent / "tests/harness/catalogue"
REPORTS = HERE.parent / "tests/harness/bug_reports"
HELD_OUT = HERE / "held_out"


def check(
    folder: Path, *arguments: str, side: str = "before", baseline: Report | None = None
) -> Report:
    env = {"CATALOGUE_SIDE": side, "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        old, new = Path(scratch, "old.json"), Path(scratch, "new.json")
        command = [sys.executable, "-m", "ulpwatch", "check", *arguments, "--json", str(new)]
        if baseline:
            old.write_text(codec.dumps(baseline))
            command += ["--baseline", str(old)]
        subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True)
        report = codec.loads(new.read_text())
    if report.errors:
        sys.exit(report.errors[0])
    return report


def score() -> None:
    for folder in (REPORTS, HELD_OUT):
        flagged: dict[str, list[bool]] = {}
        for depth in DEPTHS:
            flags = ("--explore", depth, "--jobs", "2")
            after = check(folder, *flags, side="after", baseline=check(folder, *flags))
            for result in after.results:
                flagged.setdefault(result.check, []).append(result.newly_wrong)
        print(f"{folder.name:40}" + "".join(f"{depth:10}" for depth in DEPTHS))
        for kind in ("fault", "harmless"):
            rows = {name: row for name, row in flagged.items() if name.startswith(kind)}
            for name, row in rows.items():
                print(f"{name:40}" + "".join(f"{'flagged' if x else '-':10}" for x in row))
            totals = (
                f"{sum(column)} of {len(rows)}" for column in zip(*rows.values(), strict=True)
            )
            print(f"{kind.upper():40}" + "".join(f"{total:10}" for total in totals), flush=True)


def quiet() -> None:
    second = check(HERE / "op_db", "--all", baseline=check(HERE / "op_db"))
    for result in second.results:
        for finding in result.findings:
            print(f"{result.case}: {finding.summary}\n  {finding.arguments}\n  {finding.reason}")
        if result.change == "regressed":
            print(f"REGRESSED {result.case}: {result.reason}")
    explored = [result for result in second.results if result.derived]
    outcomes = Counter(outcome for result in explored for outcome in result.derived.values())
    print(f"{len(explored)} of {len(second.results)} operators explored: {dict(outcomes)}")
    print(f"{sum(len(result.findings) for result in explored)} findings")
    print(f"{sum(result.change == 'regressed' for result in second.results)} regressions")


def cost() -> None:
    """One thread runs at a time, so on an idle machine a result's seconds are CPU seconds."""
    for folder in (CATALOGUE, REPORTS, HELD_OUT):
        reports, cpu = {}, {}
        for depth in ("off", "quick"):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            reports[depth] = check(folder, "--mode", "eager", "--jobs", "1", "--explore", depth)
            cpu[depth] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        pairs = zip(reports["off"].results, reports["quick"].results, strict=True)
        rows = [
            (quick.seconds - off.seconds, len(quick.derived))
            for off, quick in pairs
            if quick.derived
        ]
        seconds, inputs = zip(*rows, strict=True)
        print(
            f"{folder.name}: {len(rows)} cases, a median of {statistics.median(inputs):.0f} inputs "
            f"and {statistics.median(seconds):.2f} s each, and at most {max(seconds):.1f} s. "
            f"In all, quick takes {cpu['quick'] / cpu['off']:.1f}× the CPU time of off "
            f"({cpu['quick']:.0f} s and {cpu['off']:.0f} s)",
            flush=True,
        )


if __name__ == "__main__":
    commands = {command.__name__: command for command in (score, quiet, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("command", choices=commands)
    commands[parser.parse_args().command]()
