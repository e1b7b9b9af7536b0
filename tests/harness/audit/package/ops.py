"""Ops with their references, and a package's own ways of comparing them."""

import torch


def silu(scale=1.0, dtype=torch.float32):
    """The two sides round differently in float32."""
    x = torch.randn(32, 64).to(dtype).float()
    return (scale * x * x.sigmoid()).to(dtype), (scale * x.double() / (1 + (-x).exp())).to(dtype)


def assert_blind_to_nan(got, wanted, rtol, atol):
    assert not ((got - wanted).abs() > atol + rtol * wanted.abs()).any()


def assert_ratio(label, wanted, got, ratio):
    assert (wanted - got).norm() / wanted.norm() < ratio, label


def check_allclose(got, wanted):
    return torch.allclose(got, wanted, atol=1e-5)
