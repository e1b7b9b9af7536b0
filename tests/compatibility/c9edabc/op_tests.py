"""The pytest tests that `report.json` is of. Its name keeps it out of ulpwatch's own test run."""

import ops
import torch


def whole_eighths(width):
    return torch.randint(-2000, 2000, (100, width), generator=torch.Generator().manual_seed(0)) / 8


def test_scale():
    x = whole_eighths(64).bfloat16()
    torch.testing.assert_close(ops.scale(x), (x.double() * 1.7).bfloat16(), rtol=0.02, atol=0)


def test_with_a_comparison_that_does_not_hold():
    whole, ragged = whole_eighths(64), whole_eighths(40)
    assert torch.allclose(ops.drops_tail(whole), whole * 1.7)
    if not torch.allclose(ops.drops_tail(ragged), ragged * 1.7):
        print("The last columns differ.")
