"""The count that bounds a reference's work on a derived input."""

import pytest
import torch

from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.meter import Meter


@pytest.mark.parametrize(
    "square",
    [
        lambda x: x[:, None] + x,
        lambda x: x[:, None] @ x[None],
        lambda x: torch.eye(len(x)),
        lambda x: x.expand(len(x), -1),
        lambda x: torch.meshgrid(x, x, indexing="ij"),
    ],
)
def test_a_result_that_is_too_large_is_never_made(square):
    short, long = torch.ones(100), torch.ones(2**20)
    with Meter(64_000_000) as meter:
        square(short)
        assert 100 * 99 <= meter.work < 100_000
        with pytest.raises(NotDerivable, match="too much work"):
            square(long)
