"""Scores `find_steps` beside asv and Apache Otava, on steps planted in real timing noise.

    python -m venv /tmp/peers && /tmp/peers/bin/pip install asv==0.6.6 apache-otava==0.8.0
    PYTHONPATH=service /tmp/peers/bin/python benchmarks/steps.py SERIES.jsonl [--seed N]

Each line of the file is a JSON object whose `ms` is one kernel's times along the commits.
It exits 1 if the F1 of `find_steps` is under `LEAST_F1`. `docs/internals.md` has the method.
"""

import argparse
import json
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from ulpwatch_service.analysis import find_steps

LEAST_F1 = 0.93
SIZES = (1.03, 1.06, 1.10, 1.25)
SHORTEST, LONGEST, MARGIN, TOLERANCE = 40, 160, 5, 3
MAX_SPREAD = 0.10

#: Gives the index of each step that it finds.
Detector = Callable[[tuple[float, ...]], list[int]]


@dataclass(frozen=True)
class Trial:
    values: tuple[float, ...]
    step: int | None


def read_noise(path: Path) -> list[list[float]]:
    """The series whose interquartile range is under a tenth of their median."""
    quiet = []
    for line in path.read_text().splitlines():
        times = json.loads(line)["ms"]
        low, median, high = np.quantile(times, [0.25, 0.5, 0.75])
        if min(times) > 0 and high - low < MAX_SPREAD * median:
            quiet.append(times)
    if not quiet:
        raise ValueError("it has no series that is quiet enough")
    return quiet


def make_trials(noise: list[list[float]], count: int, seed: int) -> list[Trial]:
    """Resampling keeps a series' noise and loses its own steps. Every other trial gets one."""
    random, trials = np.random.default_rng(seed), []
    for number in range(count):
        length, step = int(random.integers(SHORTEST, LONGEST + 1)), None
        values = random.choice(noise[random.integers(len(noise))], length)
        if number % 2:
            step = int(random.integers(MARGIN, length - MARGIN + 1))
            values[step:] *= random.choice(SIZES)
        trials.append(Trial(tuple(values.tolist()), step))
    return trials


def score(detect: Detector, trials: list[Trial]) -> tuple[float, float, float]:
    """Precision, recall and F1. A planted step is hit once at most; any other report is false."""
    hits = reports = 0
    for trial in trials:
        found = detect(trial.values)
        reports += len(found)
        hits += trial.step is not None and any(abs(i - trial.step) <= TOLERANCE for i in found)
    planted = sum(trial.step is not None for trial in trials)
    return hits / max(reports, 1), hits / planted, 2 * hits / (reports + planted)


def peers() -> dict[str, Detector]:
    from asv.step_detect import detect_regressions, detect_steps
    from otava.analysis import compute_change_points

    asv_levels = cache(lambda values: detect_steps(list(values)))

    def asv(threshold: float) -> Detector:
        return lambda values: [
            after for _, after, *_ in detect_regressions(asv_levels(values), threshold)[2] or ()
        ]

    def otava(threshold: float) -> Detector:
        return lambda values: [
            point.index for point in compute_change_points(values, min_magnitude=threshold)[0]
        ]

    return {"asv": asv(0.05), "asv, 2%": asv(0.02), "Otava": otava(0), "Otava, 2%": otava(0.02)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("series", type=Path)
    parser.add_argument("--seed", type=int, default=1, help="the constants were tuned on 0")
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    if arguments.trials < 2 or arguments.seed < 0:
        parser.error("--trials must be at least 2, and --seed at least 0")
    detectors: dict[str, Detector] = {"find_steps": lambda v: [s.index for s in find_steps(v)]}
    try:
        noise = read_noise(arguments.series)
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"cannot use {arguments.series}: {error!r}")
    try:
        detectors |= {} if arguments.no_peers else peers()
    except ImportError as error:
        parser.error(f"{error}; pip install asv apache-otava, or pass --no-peers")
    warnings.filterwarnings("ignore", module="scipy")  # Otava's t-test, on nearly equal times.

    trials = make_trials(noise, arguments.trials, arguments.seed)
    print(f"{len(trials)} trials from {len(noise)} series, seed {arguments.seed}")
    print(f"{'':12}{'precision':>10}{'recall':>8}{'F1':>8}")
    scores = {}
    for name, detect in detectors.items():
        precision, recall, scores[name] = score(detect, trials)
        print(f"{name:12}{precision:10.3f}{recall:8.3f}{scores[name]:8.3f}", flush=True)
    return 0 if scores["find_steps"] >= LEAST_F1 else 1


if __name__ == "__main__":
    sys.exit(main())
