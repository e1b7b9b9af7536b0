import unittest

import ops
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

IMAGES = [torch.randint(200, (4, 16), dtype=torch.float32) for _ in range(2)]


@pytest.mark.parametrize("width", [128, 256, 512])
def test_parameter(width):
    x = torch.randn(4, width)
    assert_close(ops.double(x), 2 * x)


def test_number_in_the_body():
    x = torch.randn(2, 128)
    y = ops.double(x)
    assert y.shape == (2, 128)
    assert_close(y, 2 * x)


@pytest.fixture
def rows():
    width = 64
    return torch.randn(3, width)


def test_fixture(rows):
    assert_close(ops.double(rows), 2 * rows)


class TestUnit(unittest.TestCase):
    WIDTH = 64

    def setUp(self):
        super().setUp()
        self.x = torch.randn(3, self.WIDTH)

    def test_class(self):
        self.assertTrue(torch.allclose(ops.double(self.x), 2 * self.x))


@given(width=st.sampled_from([64, 128]))
def test_hypothesis(width):
    x = torch.randn(2, width)
    assert_close(ops.double(x), 2 * x)


def test_drawn_values():
    x = torch.randn(4, 16)
    assert_close(ops.normalise(x), torch.nn.functional.normalize(x, dim=-1))


@pytest.mark.parametrize(("a", "b"), [IMAGES])
def test_given_tensors(a, b):
    assert_close(ops.squared_error(a, b), (a.double() - b.double()).square().mean())


def test_upstream_layout():
    x = torch.randn(4, 16, requires_grad=True)
    y = x.detach().clone().requires_grad_()
    gradient = torch.arange(64.0).view(4, 16)
    ops.Triple.apply(x).backward(gradient)
    (3 * y).backward(gradient)
    assert_close(x.grad, y.grad)


def test_upstream_that_is_not_written():
    x = torch.randn(16, requires_grad=True)
    [ours] = torch.autograd.grad(ops.Loss.apply(x), x)
    x.square().sum().backward()
    assert_close(ours, x.grad)


@pytest.mark.parametrize("reduction", ["sum"])
def test_a_loss_that_is_not_reduced(reduction):
    x = torch.randn(16, requires_grad=True)
    ours = ops.Squares.apply(x, reduction)
    theirs = torch.nn.functional.mse_loss(x, torch.zeros_like(x), reduction=reduction)
    assert_close(*(torch.autograd.grad(y, x, torch.ones_like(y)) for y in (ours, theirs)))


def test_mixed_dtypes():
    x, weight = torch.randn(4, 4), torch.randn(4, 4)
    assert_close(ops.project(x, weight).float(), x.float() @ weight.float())


def test_a_result_of_another_dtype():
    x = torch.randn(4)
    assert_close(ops.halve(x), x / 2)


def test_an_accidental_error():
    x = torch.randn(16)
    assert_close(ops.pairs(x), x)


def test_a_size_is_refused():
    x = torch.randn(16)
    assert_close(ops.aligned(x), x + 1)


def test_a_crash():
    x = torch.randn(16)
    assert_close(ops.crashes(x), x + 1)
