"""The error measure, on tensors whose error is known by construction."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ulpwatch.engine.judge import measure
from ulpwatch.engine.reference.precision import ulp
from ulpwatch.engine.reference.target import Target
from ulpwatch.report import INFINITE_ERROR, Figures

NARROW = [torch.bfloat16, torch.float16, torch.float32]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
dtypes, seeds = st.sampled_from(NARROW), st.integers(0, 2**31)


def exact_values(seed=0, count=4000):
    """Of both signs and across several powers of two, well inside float16's range."""
    draw = torch.Generator().manual_seed(seed)
    sizes = 2 ** (8 * torch.rand(count, generator=draw, dtype=torch.float64) - 4)
    return sizes * (2 * torch.randint(2, (count,), generator=draw) - 1)


def figures(got, value, dtype, spread=0.0):
    unit = ulp(value, dtype) + spread
    target = Target(value, dtype, unit, unit, value.isfinite() & (value != 0))
    return measure.figures([measure.errors(got, target)])


@given(dtypes, seeds)
@seeded
def test_a_ulp_is_the_gap_to_the_next_number(dtype, seed):
    rounded = exact_values(seed).abs().to(dtype)
    above = torch.nextafter(rounded, torch.tensor(math.inf, dtype=dtype))
    assert torch.equal(ulp(rounded.double(), dtype), above.double() - rounded.double())


@given(dtypes, seeds)
@seeded
def test_correct_rounding_measures_one_over_root_twelve(dtype, seed):
    value = exact_values(seed)
    found = figures(value.to(dtype), value, dtype)
    assert found.rms == pytest.approx(12**-0.5, abs=0.012)
    assert 0.49 < found.max <= 0.501
    assert abs(found.bias) < 0.03


@given(dtypes, seeds, st.integers(-50, 50))
@seeded
def test_an_error_of_so_many_ulp_measures_so_many(dtype, seed, steps):
    value = exact_values(seed)
    found = figures(value + steps * value.sign() * ulp(value, dtype), value, dtype)
    expected = (abs(steps), abs(steps), steps)
    assert (found.rms, found.max, found.bias) == pytest.approx(expected, rel=1e-5)


@given(dtypes, seeds, st.integers(-6, 6), st.sampled_from([1, -1]))
@seeded
def test_neither_sign_nor_a_power_of_two_changes_the_figures(dtype, seed, power, sign):
    value, scale = exact_values(seed), sign * 2.0**power
    got = (value * 1.01).to(dtype)
    assert figures(got * scale, value * scale, dtype) == figures(got, value, dtype)


@given(dtypes, seeds, st.integers(0, 3999), st.floats(10, 1e6))
@seeded
def test_one_bad_element_sets_the_maximum_and_hardly_moves_the_rms(dtype, seed, at, steps):
    value = exact_values(seed)
    got = value.to(dtype).double()
    before = figures(got, value, dtype)
    got[at] = value[at] + steps * ulp(value, dtype)[at]
    after = figures(got, value, dtype)
    assert after.max == pytest.approx(steps, rel=1e-5)
    assert after.rms == pytest.approx(before.rms, rel=0.01)


@given(st.lists(st.tuples(st.floats(width=32), st.floats()), max_size=20), dtypes)
@seeded
def test_every_figure_is_finite_whatever_the_values(pairs, dtype):
    got, value = torch.tensor(pairs, dtype=torch.float64).reshape(-1, 2).T
    found = vars(figures(got.to(dtype), value, dtype))
    assert all(math.isfinite(x) for name, x in found.items() if name != "approximation")


def test_the_stated_noise_is_the_scatter_between_draws():
    values = [exact_values(seed, 1000) for seed in range(200)]
    found = [figures(value.bfloat16(), value, torch.bfloat16) for value in values]
    for name in ("rms", "bias"):
        scatter = torch.tensor([getattr(one, name) for one in found]).std()
        stated = torch.tensor([getattr(one, f"{name}_noise") for one in found]).mean()
        assert 0.85 < stated / scatter < 1.3


def test_truncation_is_biased_toward_zero_by_half_a_ulp():
    value = exact_values()
    truncated = (value.float().view(torch.int32) & -(2**16)).view(torch.float32)
    found = figures(truncated, value, torch.bfloat16)
    assert (found.bias, found.rms) == pytest.approx((-0.5, 3**-0.5), abs=0.02)


def test_an_element_that_its_inputs_move_gets_that_much_more_room():
    value = torch.ones(100, dtype=torch.float64)
    gap = torch.finfo(torch.float32).eps
    assert figures(value + 100 * gap, value, torch.float32, spread=99 * gap).rms == 1


def test_exact_zeros_do_not_dilute_the_rms():
    value = exact_values()
    padded = torch.cat([value, torch.zeros(100_000)])
    assert figures(padded.half(), padded, torch.float16) == figures(
        value.half(), value, torch.float16
    )


@pytest.mark.parametrize(
    ("got", "value", "largest"),
    [
        (math.nan, math.nan, 0),
        (math.inf, math.inf, 0),
        (math.inf, 1e6, 0),
        (math.inf, 65510.0, 0),
        (65504.0, 65530.0, 0),
        (65504.0, 1e6, INFINITE_ERROR),
        (-math.inf, math.inf, INFINITE_ERROR),
        (math.nan, 1.0, INFINITE_ERROR),
        (1.0, math.nan, INFINITE_ERROR),
    ],
)
def test_nan_and_overflow_must_agree_except_at_the_edge_of_the_range(got, value, largest):
    got, value = torch.tensor([got]).half(), torch.tensor([value], dtype=torch.float64)
    assert figures(got, value, torch.float16).max == largest


def test_an_empty_tensor_has_no_error():
    assert figures(torch.ones(0), torch.ones(0).double(), torch.float32) == Figures()
