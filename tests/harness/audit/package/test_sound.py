"""The audit must say nothing of these."""

import ops
import pytest
import torch
from torch.testing import assert_close


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_default_tolerances(dtype):
    assert_close(*ops.silu(dtype=dtype))


def test_a_tight_ratio():
    got, wanted = ops.silu()
    ops.assert_ratio("out", wanted, got, 1e-3)


def test_deliberately_apart():
    x = torch.rand(200) * 1e-3
    assert not torch.allclose(x, 1.01 * x)
    assert (x - 1.01 * x).abs().max() > 1e-9
    with pytest.raises(AssertionError):
        assert_close(x, x + 1)


def test_zero_is_expected():
    x = torch.randn(200, 8)
    assert_close((x - x.mean(1, keepdim=True)).sum(1), torch.zeros(200), rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_exact_op(dtype):
    x = torch.randn(32, 64, dtype=dtype)
    assert_close(x.flip(0).flip(0), x, rtol=1e-9, atol=1e-9)


def test_an_op_that_returns_its_input():
    x = torch.randn(200)
    assert (x.contiguous() - x).abs().max() < 1e-6


def test_fp8():
    x = torch.randn(500)
    assert_close(x.to(torch.float8_e4m3fn).float(), x, rtol=0.125, atol=0.01)


def test_half_a_step_bounds_the_error():
    x = torch.randn(5000)
    assert_close((x * 64).round() / 64, x, rtol=0, atol=1 / 128)


def test_written_out_numbers():
    assert_close(torch.tensor([1 / 3]), torch.tensor([0.33324]), rtol=0, atol=1e-4)


def test_a_mean_near_its_limit():
    x = torch.randn(5000)
    assert (x.half() - x).abs().mean() < 1.5e-4


@pytest.mark.parametrize("scale", [1e-4, 1.0])
def test_sound_in_another_parametrisation(scale):
    got, wanted = ops.silu(scale)
    assert (got - wanted).abs().max() < 1e-3


def test_an_earlier_assertion_is_strict():
    got, wanted = ops.silu()
    assert_close(got, wanted)
    assert_close(got, wanted.bfloat16().float(), rtol=0.2, atol=0.2)


def test_a_later_assertion_is_strict():
    got = torch.randn(8, 500).softmax(1)
    assert_close(got, torch.full_like(got, 1 / 500).lerp(got, 0.999), rtol=0, atol=1)
    assert 0.999 < got.sum(1).min() <= got.sum(1).max() < 1.001


def test_nan_is_looked_for_first():
    got, wanted = ops.silu()
    assert got.isfinite().all()
    ops.assert_blind_to_nan(got, wanted, 1e-5, 1e-6)
