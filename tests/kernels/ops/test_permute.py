import random

import pytest
import torch

import ulpwatch_kernels as kernels
from kernels.problems import FLOATS, INTS, assert_same, draw_order, small_integers
from ulpwatch_kernels import reference

pytestmark = pytest.mark.usefixtures("device")


def test_a_repeated_feature_adds_its_gradients_and_a_dropped_one_gets_zeros():
    weights = torch.arange(6.0, requires_grad=True)
    lengths, values, out = kernels.permute_2d_sparse_data(
        torch.tensor([0, 0, 1]), torch.tensor([[2], [2], [2]]), torch.arange(10, 16), weights
    )
    out.backward(torch.arange(1.0, 7.0))
    assert lengths.tolist() == [[2], [2], [2]]
    assert values.tolist() == [10, 11, 10, 11, 12, 13]
    assert weights.grad.tolist() == [4, 6, 5, 6, 0, 0]


def with_gradients(function, *args):
    """The outputs, then the gradients of the floating arguments under a fixed upstream."""
    floating = lambda x: isinstance(x, torch.Tensor) and x.is_floating_point()  # noqa: E731
    args = [x.clone().requires_grad_() if floating(x) else x for x in args]
    outputs = function(*args)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    torch.manual_seed(0)
    for out in filter(floating, outputs):
        out.backward(small_integers(*out.shape, dtype=out.dtype), retain_graph=True)
    return outputs, [x.grad for x in args if floating(x)]


def compare(name, *args):
    assert_same(*(with_gradients(getattr(ops, name), *args) for ops in (kernels, reference)))


@pytest.mark.parametrize("seed", range(40))
def test_sparse_data_agrees_with_the_reference(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = (
        (rng.randint(1, 6), rng.choice([0, 1, 3, 70])) if seed % 2 else (rng.choice([1, 9, 2500]),)
    )
    lengths = torch.randint(rng.choice([1, 3, 40]), shape, dtype=rng.choice(INTS))
    permute = torch.tensor(draw_order(rng, shape[0]), dtype=rng.choice(INTS))
    size = int(lengths.sum())
    dtype = rng.choice([*INTS, *FLOATS, torch.float64, torch.bool, torch.complex128])
    weights = torch.randn(size, dtype=rng.choice(FLOATS)) if rng.random() < 0.6 else None
    hint = int(lengths[permute].sum()) if rng.random() < 0.5 else None
    values = small_integers(size, dtype=dtype)
    compare(f"permute_{len(shape)}d_sparse_data", permute, lengths, values, weights, hint)


@pytest.mark.parametrize("seed", range(20))
def test_pooled_embs_agrees_with_the_reference(seed):
    rng = random.Random(seed)
    widths = rng.choices([0, 1, 4, 37, 300], k=rng.randint(1, 6))
    x = torch.randn(rng.choice([0, 1, 7, 130]), sum(widths), dtype=rng.choice(FLOATS))
    compare("permute_pooled_embs", x, widths, draw_order(rng, len(widths)))


@pytest.mark.parametrize("seed", range(20))
def test_index_select_agrees_with_the_reference(seed):
    rng = random.Random(seed)
    count, side_by_side = rng.randint(1, 4), seed % 2 == 1
    rows, columns = rng.choices([1, 5, 40], k=count), rng.choices([0, 1, 8, 37, 136], k=count)
    counts = [rng.choice([0, 9, 300])] * count if side_by_side else rng.choices([0, 3, 50], k=count)
    size = sum(r * c for r, c in zip(rows, columns, strict=True))
    inputs = torch.randn(size, dtype=rng.choice(FLOATS))
    indices = torch.cat([torch.randint(r, (n,)) for r, n in zip(rows, counts, strict=True)])
    args = (inputs, indices.to(rng.choice(INTS)), counts, rows, columns, side_by_side)
    compare("batch_index_select_dim0", *args)


def test_index_select_by_hand():
    inputs, indices = torch.arange(7.0), torch.tensor([1, 0, 2, 2])  # [[0 1] [2 3]], [[4] [5] [6]]
    args = (inputs, indices, [2, 2], [2, 3], [2, 1])
    assert kernels.batch_index_select_dim0(*args).tolist() == [2, 3, 0, 1, 6, 6]
    assert kernels.batch_index_select_dim0(*args, side_by_side=True).tolist() == [2, 3, 6, 0, 1, 6]


@pytest.mark.parametrize(
    "function",
    [
        lambda ops, x: ops.permute_1d_sparse_data([2, 0, 2], torch.tensor([1, 2, 3]), x)[1],
        lambda ops, x: ops.permute_2d_sparse_data([1, 1], torch.tensor([[1, 2], [3, 0]]), x)[1],
        lambda ops, x: ops.permute_pooled_embs(x.view(2, 3), [1, 2], [1, 1]),
        lambda ops, x: ops.batch_index_select_dim0(x, torch.tensor([2, 0, 2]), [3], [3], [2]),
    ],
)
def test_second_derivatives(function):
    results = []
    for ops in (kernels, reference):
        x = torch.arange(6.0, requires_grad=True)
        (first,) = torch.autograd.grad(function(ops, x).pow(3).sum(), x, create_graph=True)
        results.append(torch.autograd.grad(first.square().sum(), x))
    assert_same(*results)


def test_an_unused_output_gives_its_input_no_gradient():
    values, weights = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    kernels.permute_1d_sparse_data([1], torch.tensor([1, 2]), values, weights)[2].sum().backward()
    assert values.grad is None
    assert weights.grad.tolist() == [0, 1, 1]
