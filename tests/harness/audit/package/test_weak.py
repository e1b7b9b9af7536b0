"""Each line that the audit must name ends in a comment with its kind."""

import ops
import pytest
import torch
from torch.testing import assert_close

SHARED = torch.full((200,), 1e-4)


@pytest.mark.skip("needs a GPU")
def test_skipped():
    torch.allclose(*ops.silu())  # dropped


def test_a_helpers_answer_is_dropped():
    got, wanted = ops.silu()
    ops.check_allclose(got, wanted)  # dropped


@pytest.mark.parametrize("scale", [1e-4, 1e-5, 0])
def test_small_values(scale):
    got, wanted = ops.silu(scale)
    assert_close(got, wanted, rtol=1e-5, atol=1e-2)  # zeros


def test_a_shared_tensor_is_put_back():
    assert SHARED[0] > 0
    assert_close(SHARED, SHARED.clone(), rtol=0, atol=1)  # zeros


def test_loose():
    got, wanted = ops.silu()
    assert_close(got, wanted, rtol=0.1, atol=1e-5)  # 5% error


def test_a_loose_ratio():
    got, wanted = ops.silu()
    ops.assert_ratio("out", wanted, got, 0.2)  # 5% error


def test_inline_arithmetic():
    got, wanted = ops.silu(1e-3)
    assert (got - wanted).abs().max() < 0.1  # zeros


def test_a_helper_that_is_blind_to_nan():
    got, wanted = ops.silu()
    ops.assert_blind_to_nan(got, wanted, 1e-5, 1e-6)  # NaN


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_one_tolerance_for_all_types(dtype):
    got, wanted = ops.silu(dtype=dtype)
    assert_close(got, wanted, rtol=1e-5, atol=1e-5)  # under a ULP


def test_little_room():
    x = torch.randn(500)
    assert_close(x + 0.95e-3, x, rtol=0, atol=1e-3)  # nearly used up


def test_little_room_inline():
    x = torch.randn(500)
    got = x + 0.95e-3
    assert (got - x).abs().max() < 1e-3  # nearly used up
