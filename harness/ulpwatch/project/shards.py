"""Dividing a run's checks and tests among several workers.

A case's shard follows from its name alone. So the shards need not collect in the same order, and a
case that the plan has never heard of is still in exactly one of them.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from ulpwatch.names import file_of_test, its_test, without_parameters
from ulpwatch.report import CaseRun, Kind

MAX_SHARDS = 64
#: It runs all the benchmarks, so that one machine times them.
BENCHMARK_SHARD = 0

#: A file's tests may depend on one another, so it is split only if it takes over so many shares.
_LONGEST_WHOLE_FILE = 1.5
#: Even a skipped test costs about this many seconds.
_SHORTEST_CASE = 1e-3


@dataclass(frozen=True)
class Shard:
    """One of `count` parts of a run. The default is the whole run.

    Attributes:
        plan: The index of the shard that each check, file or test function is in.
    """

    index: int = 0
    count: int = 1
    plan: dict[str, int] = field(default_factory=dict)

    def takes(self, case: str, kind: Kind = "check") -> bool:
        if kind == "benchmark":
            return self.index == BENCHMARK_SHARD
        function = without_parameters(case)
        file = file_of_test(function)
        if (planned := self.plan.get(function, self.plan.get(file))) is not None:
            return self.index == planned
        return self.index == int.from_bytes(hashlib.sha256(file.encode()).digest()) % self.count


def plan_shards(
    earlier: Iterable[CaseRun], count: int, likely: Container[str] = ()
) -> list[list[str]]:
    """The checks, files and test functions of each shard, going by how long each took before.

    Results whose `reach` is `likely` to be affected are dealt out first. So the shards are even
    both if only those run and if all do.
    """
    loads, likely_loads = [0.0] * count, [0.0] * count
    due: dict[str, float] = defaultdict(float)
    files: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for result in earlier:
        seconds = max(result.seconds, _SHORTEST_CASE)
        if result.kind == "benchmark":
            loads[BENCHMARK_SHARD] += seconds
        else:
            # A call that a test makes is checked in that test's shard.
            function = without_parameters(its_test(result.case) or result.case)
            files[file_of_test(function)][function] += seconds
            if result.reach in likely:
                for name in {function, file_of_test(function)}:
                    due[name] += seconds
    totals = {file: sum(functions.values()) for file, functions in files.items()}
    share = (sum(loads) + sum(totals.values())) / count
    durations: dict[str, float] = {}
    for file, total in totals.items():
        durations |= files[file] if total > _LONGEST_WHOLE_FILE * share else {file: total}
    shards: list[list[str]] = [[] for _ in loads]
    for name in sorted(durations, key=lambda name: (-due[name], -durations[name], name)):
        lightest = min(range(count), key=lambda n: (likely_loads[n] if due[name] else 0, loads[n]))
        likely_loads[lightest] += due[name]
        shards[lightest].append(name)
        loads[lightest] += durations[name]
    return shards
