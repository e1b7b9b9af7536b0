"""Most of these compare ones with ones that are off by 2**-10."""

import unittest

import mathlib
import numpy as np
import pytest
import torch
from helpers import assert_few_mismatches, assert_verbose_allclose
from numpy.testing import assert_allclose
from torch.testing import assert_close

OFF = 2**-10
a, b = torch.ones(1000), torch.ones(1000) + OFF


def test_assert_close():
    assert_close(a, b, rtol=0, atol=1e-2)


def test_containers():
    torch.testing.assert_close({"x": a, "y": [a]}, {"x": b, "y": [b]}, rtol=0, atol=1e-2)


def test_numbers():
    assert_close(1.0, 1 + OFF, rtol=0, atol=1e-2)


def test_allclose():
    assert torch.allclose(b, a, 0, 1e-2)


def test_method():
    assert a.allclose(other=b, rtol=0, atol=1e-2)


def test_under_a_default_device():
    with torch.device("cpu"):
        assert_close(a, b, rtol=0, atol=1e-2)


def test_numpy():
    assert_allclose(np.ones(9)[::-1], [1 + OFF] * 9, rtol=0, atol=1e-2)


def test_helper_on_isclose():
    assert_few_mismatches(a, b)


def test_helper_with_its_own_arithmetic():
    assert_verbose_allclose(a, b, rtol=0, atol=1e-2)


class TestUnit(unittest.TestCase):
    def test_loop(self):
        for size in (10, 500):
            with self.subTest(size=size):
                assert_close(a[:size], b[:size], rtol=0, atol=1e-2)

    def test_one_subtest_fails(self):
        for size in (1, 2):
            with self.subTest(size=size):
                self.assertEqual(size, 2)


def test_expects_a_difference():
    assert not torch.allclose(a, b)
    with pytest.raises(AssertionError):
        assert_close(a, b)
    with pytest.raises(AssertionError):
        assert_allclose(1, 2)


def test_only_the_package_compares():
    assert mathlib.rotate(torch.eye(2), torch.ones(2)).shape == (2,)


def test_fails():
    assert_close(a, a)
    assert_close(a, b)


@pytest.fixture
def broken():
    raise OSError("no such data")


def test_setup_fails(broken):
    raise AssertionError("not reached")


@pytest.mark.skip(reason="no GPU")
def test_skipped():
    raise AssertionError("not reached")


@pytest.mark.xfail(reason="overflows")
def test_xfailed():
    assert_close(a, b)


@pytest.mark.slow
def test_deselected():
    raise AssertionError("not reached")


@pytest.mark.parametrize("value", [object(), object(), __file__, "it's <b> & \0"], ids=str)
def test_ids(value):
    assert value
