import math

import numpy as np
import pytest

from ulpwatch_service.analysis import find_steps


def noisy(*levels, seed=0):
    """Each level is a value and a length. The noise is 0.3%, and one point in 20 is far slower."""
    random = np.random.default_rng(seed)
    flat = np.concatenate([np.full(length, value) for value, length in levels])
    spikes = np.where(random.random(len(flat)) < 0.05, 1.4, 1.0)
    return (flat * random.normal(1, 0.003, len(flat)) * spikes).tolist()


def assert_steps(values, *expected):
    found = find_steps(values)
    assert [step.index for step in found] == pytest.approx([i for i, _ in expected], abs=2)
    assert [step.ratio for step in found] == pytest.approx([r for _, r in expected], rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_several_steps_up_and_down_in_any_unit(seed):
    levels = (2e-6, 40), (2.2e-6, 30), (1.1e-6, 25), (1.155e-6, 50)
    assert_steps(noisy(*levels, seed=seed), (40, 1.1), (70, 0.5), (95, 1.05))


def test_a_slowdown_that_was_soon_reverted_in_a_long_history():
    assert_steps(noisy((1, 500), (1.2, 15), (1, 500)), (500, 1.2), (515, 1 / 1.2))


def test_gaps_keep_their_places():
    values = [None, *[1.0] * 10, math.nan, *[1.0] * 10, None, math.nan, *[1.5] * 10, None]
    [step] = find_steps(values)
    assert (step.index, step.ratio) == (24, pytest.approx(1.5))


@pytest.mark.parametrize(
    "values",
    [[], [None], [1.0], [1.0, 9.0], [math.nan] * 30, [3.0] * 200, [1.0] * 50 + [9.0] + [1.0] * 50],
    ids=["empty", "gap", "one", "two", "gaps", "constant", "spike"],
)
def test_no_step(values):
    assert find_steps(values) == []


def test_noise_and_small_changes_are_no_steps():
    assert sum(bool(find_steps(noisy((1, 100), seed=seed))) for seed in range(100)) <= 1
    assert find_steps([1.0] * 50 + [1.01] * 50) == []


@pytest.mark.parametrize("value", [0.0, -1.0, math.inf])
def test_what_is_no_time_is_named(value):
    with pytest.raises(ValueError, match="point 1 is"):
        find_steps([1.0, value, 1.0])
