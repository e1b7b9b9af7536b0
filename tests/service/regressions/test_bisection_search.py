import math

from ulpwatch_service.regressions.bisection.search import MAX_STEPPED_OVER, next_depth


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
