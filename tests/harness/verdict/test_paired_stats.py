import math
import random

import pytest

from ulpwatch.verdict.paired_stats import (
    MAX_SETS,
    MIN_ROUNDS,
    ROUNDS_PER_SET,
    inverted,
    needs_more,
    needs_new_parents,
    t_quantile,
    weigh_pairs,
    weigh_rounds,
)


@pytest.mark.parametrize(
    ("coverage", "freedom", "tabulated"),
    [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.95, 3, 3.182), (0.99, 7, 3.499), (0.999, 20, 3.850)],
)
def test_students_quantiles(coverage, freedom, tabulated):
    assert t_quantile(coverage, freedom) == pytest.approx(tabulated, abs=1e-3)


def race(draw, ratio, noise, comparisons=1, parent_noise=0):
    """Adds rounds until there is a verdict, as a rematch does."""
    levels = [draw.gauss(math.log(ratio), parent_noise) for _ in range(MAX_SETS)]
    logs = [draw.gauss(level, noise) for level in levels for _ in range(ROUNDS_PER_SET)]
    for count in range(MIN_ROUNDS, len(logs) + 1):
        if not needs_more(paired := weigh_rounds(logs[:count], comparisons)):
            break
    return paired


@pytest.mark.parametrize("noise", [0.005, 0.03, 0.2])
def test_looking_again_and_again_at_noise_seldom_finds_a_slowdown(noise):
    draw = random.Random(0)
    assert sum(race(draw, 1, noise).pace == "slower" for _ in range(500)) <= 5


def test_parents_that_differ_seldom_make_a_change_and_do_not_hide_a_large_one():
    draw = random.Random(0)
    equal = [race(draw, 1, 0.013, parent_noise=0.025).pace for _ in range(1000)]
    assert equal.count("slower") + equal.count("faster") <= 20
    slowed = [race(draw, 1.1, 0.013, parent_noise=0.025).pace for _ in range(100)]
    assert slowed.count("slower") >= 98


def test_a_small_change_takes_more_than_two_pairs_of_parents_to_agree_by_chance():
    first, second = [0.035, 0.036] * 2, [0.044, 0.045] * 2
    doubtful = weigh_rounds(first + second, 1)
    assert (doubtful.pace, needs_new_parents(doubtful)) == ("inconclusive", True)
    assert weigh_rounds((first + second) * 2, 1).pace == "slower"


def test_a_change_needs_two_sets_and_a_small_one_is_ignored():
    draw = random.Random(0)
    slower = race(draw, 1.1, 0.002)
    assert (slower.pace, slower.rounds) == ("slower", 2 * ROUNDS_PER_SET)
    assert slower.low < slower.ratio < slower.high == pytest.approx(1.1, abs=0.005)
    assert (inverted(slower).pace, inverted(slower).low) == ("faster", 1 / slower.high)
    assert race(draw, 0.9, 0.002).pace == "faster"
    small = race(draw, 1.02, 0.002)
    assert (small.pace, small.rounds) == ("same", MIN_ROUNDS)


def test_on_a_noisy_machine_a_large_change_gets_the_rounds_that_it_takes():
    draw = random.Random(0)
    assert sum(race(draw, 1.1, 0.1, comparisons=30).pace == "slower" for _ in range(100)) >= 90


def test_more_comparisons_need_more_evidence():
    logs = [0.08, 0.02] * 6
    assert [weigh_rounds(logs, count).pace for count in (1, 100)] == ["slower", "inconclusive"]


def test_a_change_counts_only_if_no_two_parents_gave_most_of_the_rounds():
    paces = [weigh_rounds([0.1, 0.101] * n, 1, kindred=8).pace for n in (4, 6, 8)]
    assert paces == ["inconclusive", "inconclusive", "slower"]


def test_new_parents_are_started_only_for_what_may_be_a_change():
    clear, noise, slight = [0.1, 0.101] * 2, [0.1, -0.02] * 2, [0.04, -0.03] * 4
    found = [needs_new_parents(weigh_rounds(logs, 1)) for logs in (clear, noise, noise * 2, slight)]
    assert found == [True, False, True, False]


def test_timing_goes_on_while_same_is_within_reach_and_seldom_mistakes_a_slowdown_for_it():
    draw = random.Random(0)
    assert sum(race(draw, 1, 0.025).pace == "same" for _ in range(100)) >= 90
    assert sum(race(draw, 1.05, 0.025).pace == "same" for _ in range(100)) <= 3


def test_timing_stops_once_a_slowdown_is_ruled_out_unless_it_may_be_faster():
    spread = [0.015, 0, -0.015]
    paces = [weigh_rounds([mean + x for x in spread], 1).pace for mean in (0.01, -0.01, -0.025)]
    assert paces == ["inconclusive", "same", "inconclusive"]


def test_a_round_is_moved_neither_by_a_spike_nor_by_who_goes_first():
    logs = [0.1 + 0.2, 0.1 - 0.2] * 4
    logs[2] = 3.0
    assert weigh_pairs(logs) == pytest.approx((0.1, 0))
    assert weigh_pairs([0.1, 0.1, 0.0, 0.0, -0.1, -0.1, 0.05, 0.05])[1] > 0.02
