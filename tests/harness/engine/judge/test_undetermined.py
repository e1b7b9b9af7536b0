"""A tie, a pole or an overflow excuses the elements that it touches, and no others."""

import pytest
import torch

from support.engine import explore
from ulpwatch import Case


def has_zeros(x):
    return bool((x == 0).any())


@pytest.mark.parametrize(("factor", "outcome"), [(1, "right"), (2, "wrong")])
@pytest.mark.parametrize("spoilt", ["x", "w"])
def test_a_pole_excuses_no_other_gradient(spoilt, factor, outcome):
    def op(x, w):
        x, w = x.clone(), w.clone()
        if has_zeros(x):
            {"x": x, "w": w}[spoilt].register_hook(lambda gradient: factor * gradient)
        return (x.sqrt() + 0 * x.sqrt()) * w  # At zero its slope is NaN, and the reference's Inf.

    def make():
        x, w = torch.rand(8, 64) + 1, torch.randn(64)
        return Case(op, lambda x, w: x.sqrt() * w, (x.requires_grad_(), w.requires_grad_()))

    assert explore(make, "x=zero-row") == {"value x=zero-row": outcome}


@pytest.mark.parametrize(("factor", "outcome"), [(1, "right"), (2, "wrong")])
@pytest.mark.parametrize("change", ["zero-row", "some-zeros"])
def test_ties_excuse_neither_their_row_nor_their_tensor(change, factor, outcome):
    def op(x):
        """It takes the upper side at zero, and may spoil the last column."""
        y = torch.where(x >= 0, 1.0, -1.0) + x
        y[:, -1] *= factor if has_zeros(x) else 1
        return y

    def make():
        return Case(op, lambda x: x.sign() + x, (torch.randn(8, 64),))

    assert explore(make, change) == {f"value x={change}": outcome}


@pytest.mark.parametrize("extreme", [torch.max, torch.min])
def test_a_gradient_may_go_to_any_of_many_tied_elements(extreme):
    def make():
        x = torch.randn(8, 200, requires_grad=True)
        return Case(lambda x: extreme(x.flip(-1), -1).values, lambda x: extreme(x, -1).values, (x,))

    assert set(explore(make, "value").values()) == {"right"}


def test_no_side_of_a_tie_is_nan():
    def make():
        return Case(lambda x: x / x.abs(), torch.sign, (torch.randn(8, 64),))

    assert explore(make, "zero-row") == {"value x=zero-row": "wrong"}


def test_a_result_near_overflow_may_be_infinite_but_not_small():
    def exponential(limit):
        def op(x):
            return (x.exp() * 128 / 128).clamp(max=limit)

        return lambda: Case(op, torch.exp, (torch.randn(8, 64),))

    assert explore(exponential(torch.inf), "large") == {"value x=large": "right"}
    assert explore(exponential(1e36), "large") == {"value x=large": "wrong"}


def test_a_gradient_that_is_zero_beside_a_kink_must_be_zero():
    def op(x):
        return x.relu() + 0.01 * (x.shape[-1] == 33) * (x - x.detach()) * (x < 0)

    def make():
        return Case(op, torch.relu, (torch.randn(8, 64, requires_grad=True),))

    assert explore(make, "x[1]=33") == {"size x[1]=33": "wrong"}
