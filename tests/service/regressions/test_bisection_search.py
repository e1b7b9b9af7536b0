import math
from dataclasses import replace

import pytest

from support.reports import BROKEN_BUILD, crashed, failed, measured, report
from ulpwatch.report import Report
from ulpwatch.verdict.compare import compare
from ulpwatch_service.regressions.bisection.search import MAX_STEPPED_OVER, divide, next_depth
from ulpwatch_service.regressions.worsenings import worsenings


def search(length, culprit, broken=()):
    good, bad, tried = 0, length, []
    while (depth := next_depth(good, bad, set(tried) & set(broken))) is not None:
        assert good < depth < bad and depth not in tried
        tried.append(depth)
        if depth not in broken:
            good, bad = (good, depth) if depth >= culprit else (depth, bad)
    return good, bad, len(tried)


def test_every_culprit_is_found_in_a_logarithmic_number_of_runs():
    for length in range(1, 40):
        for culprit in range(1, length + 1):
            good, bad, runs = search(length, culprit)
            assert (good, bad) == (culprit - 1, culprit)
            assert runs <= math.ceil(math.log2(length))


def test_a_broken_stretch_widens_only_the_ranges_that_it_touches():
    for culprit in range(1, 31):
        expected = (11, 18) if 12 <= culprit <= 18 else (culprit - 1, culprit)
        assert search(30, culprit, range(12, 18))[:2] == expected


def test_a_long_range_in_which_nothing_builds_is_given_up():
    assert search(1000, 500, range(1, 1000)) == (0, 1000, MAX_STEPPED_OVER)


@pytest.mark.parametrize(
    ("middle", "bad", "before", "after"),
    [
        (report(measured()), measured(rms=1.4), [], ["accuracy"]),
        (report(measured(rms=1.4)), measured(rms=1.4), ["accuracy"], []),
        (report(measured(rms=1.4)), measured(rms=6), ["accuracy"], ["accuracy"]),
        (report(measured(rms=1.4)), failed(), ["accuracy"], ["failure"]),
        (report(measured(rms=0.39)), measured(rms=0.5), [], ["accuracy"]),
        (Report(), failed(), [], ["failure"]),
        (report(crashed()), measured(rms=1.4), [], []),
        (report(measured(inputs="others")), measured(rms=1.4), [], []),
        (BROKEN_BUILD, failed(), [], []),
        (replace(report(failed()), errors=("another suite",)), failed(), ["failure"], []),
    ],
    ids=str.split("good bad twice two-kinds creep absent hidden other-inputs no-build half-built"),
)
def test_what_a_commit_inside_the_range_shows(middle, bad, before, after):
    good = report(measured())
    [(kind, members)] = worsenings(compare(report(bad), good)).items()
    division = divide(kind, members, good, middle, report(bad))
    assert (list(division.before), list(division.after)) == (before, after)
    assert division.undecided == ([] if before or after else members)
