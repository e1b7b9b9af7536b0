import time

import ops
import pytest
import torch
from torch.testing import assert_close


def test_a_tolerance_that_fits_only_its_own_input():
    x = torch.randn(4, 64)
    assert_close(ops.total(x), x.sum(-1), atol=4e-6, rtol=0)


def test_a_written_answer():
    size = 4
    assert_close(ops.total(torch.ones(size)), torch.tensor(4.0))


def test_a_reference_that_rejects():
    x = torch.randn(2, 64)
    assert_close(ops.total(x), x.view(2, 8, 8).sum((1, 2)))


@pytest.mark.parametrize("factor", [2.0])
def test_a_new_check_of_an_option(factor):
    x = torch.randn(8)
    assert_close(ops.scale(x, factor), x * factor)


def test_an_error_is_expected():
    with pytest.raises(ValueError, match="vector"):
        ops.only_vectors(torch.randn(2, 4))


def test_an_error_is_expected_beside_a_comparison():
    x = torch.randn(2, 4)
    assert_close(ops.scale(x, 2), 2 * x)
    with pytest.raises(ValueError, match="vector"):
        ops.only_vectors(x)


def test_no_tensors():
    assert sorted("ab", reverse=False) == ["a", "b"]


def test_a_flag_with_effects():
    pretrained, transposed = False, False
    x = torch.randn(2, 2)
    assert not pretrained
    assert_close((x.T if transposed else x).sum(), x.sum())


def test_it_sleeps():
    time.sleep(0.01)
    assert_close(ops.total(torch.randn(0, 8)), torch.zeros(0))


def test_tensors_with_no_values():
    assert torch.randn(4, 4, device="meta").shape == (4, 4)


def test_it_ends_pytest_on_another_input():
    x = torch.zeros(2)
    if x.dtype == torch.float64:
        pytest.exit("no float64")


def test_a_fault_that_was_always_there():
    x = torch.randn(4, 16)
    assert_close(ops.always_assumes_contiguous(x), x + 1)
