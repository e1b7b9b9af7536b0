"""Each test records its random numbers, by comparing them with themselves."""

import random

import mathlib
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

shared = np.random.default_rng(7)


def draw():
    others = [random.random(), np.random.rand(), np.random.default_rng().random()]
    return torch.cat([torch.rand(1), torch.tensor(others)])


@pytest.fixture(scope="module")
def wide():
    return draw()


@pytest.fixture
def narrow():
    return draw()


@pytest.mark.parametrize("collected", [draw(), draw()])
def test_draws(collected, wide, narrow):
    own = torch.cat([draw(), torch.tensor([shared.random()])])
    assert_close(collected, collected)
    assert_close(wide, wide)
    assert_close(narrow, narrow)
    assert_close(own, own)


@settings(max_examples=60, database=None, deadline=None)
@given(st.floats(0, 1), st.floats(0, 1))
def test_drawn_by_hypothesis(x, y):
    assert mathlib.total(torch.tensor([[x + y]])) == x + y
