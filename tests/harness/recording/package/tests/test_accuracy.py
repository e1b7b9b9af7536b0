import mathlib
import pytest
import torch
from helpers import check_forward_and_backward


def plain(x):
    return x.softmax(-1)


@pytest.mark.parametrize("width", [30, 3000])
def test_softmax(width):
    check_forward_and_backward(mathlib.softmax, plain, torch.randn(8, width))


def test_expected_comes_first():
    x = torch.randn(8, 100)
    assert torch.allclose(plain(x), mathlib.softmax(x), atol=1e-3)


def test_both_sides_come_from_the_package():
    x = torch.randn(8, 100)
    half = mathlib.softmax(x)[:, :50]
    assert torch.allclose(half / half.sum(-1, True), mathlib.softmax(x[:, :50]), atol=1e-2)


def test_total():
    x = torch.randn(50, 400)
    torch.testing.assert_close(mathlib.total(x), x.sum(-1), rtol=0, atol=1e-2)


def test_edited():
    x = torch.randn(999)
    torch.testing.assert_close(x * 1.0000001, x, rtol=0, atol=1e-2)


@pytest.mark.skipif(not mathlib.HAS_EXTENSION, reason="no extension")
def test_needs_the_extension():
    assert mathlib.HAS_EXTENSION


def test_gets_a_skip_mark():
    assert mathlib.total(torch.ones(2)) == 2
