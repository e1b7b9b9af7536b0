import random

import pytest
import torch

from kernels.problems import FLOATS, assert_same, draw_lookups, misaligned, small_integers
from ulpwatch_kernels import TableBatchedEmbedding, reference

pytestmark = pytest.mark.usefixtures("device")

WIDTHS = [1, 2, 3, 7, 8, 16, 24, 33, 64, 80, 96, 100, 128, 136, 264, 301]
OPTIMIZERS = [None, "sgd", "rowwise_adagrad"]


def counting(**options):
    """One table whose rows are [1, 2], [3, 4] and [5, 6]."""
    module = TableBatchedEmbedding([(3, 2)], **options)
    module.table_weights()[0].copy_(torch.arange(1.0, 7.0).view(3, 2))
    return module


BAGS = ([0, 2, 2], [0, 2, 2, 3])  # {0, 2}, {} and {2}.


@pytest.mark.parametrize(
    ("pooling", "weights", "expected"),
    [
        ("sum", None, [[6, 8], [0, 0], [5, 6]]),
        ("mean", None, [[3, 4], [0, 0], [5, 6]]),
        ("sum", [2.0, 1.0, -1.0], [[7, 10], [0, 0], [-5, -6]]),
        ("mean", [2.0, 1.0, -1.0], [[3.5, 5], [0, 0], [-5, -6]]),
        ("none", None, [[1, 2], [5, 6], [5, 6]]),
    ],
)
def test_forward_by_hand(pooling, weights, expected):
    out = counting(pooling=pooling)(*map(torch.tensor, BAGS), weights and torch.tensor(weights))
    assert out.tolist() == expected


def test_weighted_mean_divides_both_gradients_by_the_length():
    module, weights = counting(pooling="mean"), torch.tensor([2.0, 1.0, -1.0], requires_grad=True)
    module(*map(torch.tensor, BAGS), weights).backward(torch.tensor([[2.0, 4], [9, 9], [3, 1]]))
    assert module.weights.grad.tolist() == [2, 4, 0, 0, -2, 1]
    assert weights.grad.tolist() == [5, 17, 21]


def test_adagrad_sums_duplicates_first_and_differentiates_the_old_rows():
    module = counting(optimizer="rowwise_adagrad", lr=0.5)
    weights = torch.ones(3, requires_grad=True)
    module(*map(torch.tensor, BAGS), weights).backward(torch.tensor([[1.0, 1], [9, 9], [1, -3]]))
    assert module.momentum.tolist() == [1, 0, 4]  # Row 2's gradient is [2, -2].
    assert module.weights.tolist() == [0.5, 1.5, 3, 4, 4.5, 6.5]
    assert weights.grad.tolist() == [3, 11, -13]
    assert module.weights.grad is None


def assert_rounded_once(got, exact):
    """Half a unit of the dtype, plus float32's error on sums of terms as large as the largest."""
    scale = max(1.0, exact.abs().max().item()) if exact.numel() else 1.0
    rounding = torch.finfo(got.dtype).eps / 2
    torch.testing.assert_close(got.double(), exact, rtol=rounding, atol=4e-6 * scale)


def compare(module, indices, offsets, weights=None, batch_sizes=None, place=lambda t: t):
    """Two steps beside the reference in float64, which starts each from the module's state."""
    plain = reference.TableBatchedEmbedding(
        module.tables, module.feature_table_map, module.pooling, module.optimizer, module.lr
    ).double()
    for _ in range(2):
        plain.load_state_dict(module.state_dict())
        module.weights.grad = plain.weights.grad = None
        ours = None if weights is None else weights.clone().requires_grad_()
        theirs = None if weights is None else weights.double().requires_grad_()
        out = module(indices, offsets, ours, batch_sizes)
        expected = plain(indices, offsets, theirs, batch_sizes)
        assert out.dtype == module.weights.dtype
        assert_rounded_once(out, expected)
        grad = torch.randn_like(out)
        if module.momentum is not None:  # Adagrad turns a sum that cancels into a step of any size.
            grad = grad.abs() + 0.5
        out.backward(place(grad))
        expected.backward(grad.double())
        if weights is not None:
            assert_rounded_once(ours.grad, theirs.grad)
        if module.optimizer is None:
            assert_rounded_once(module.weights.grad, plain.weights.grad)
        for name, state in module.state_dict().items():
            assert_rounded_once(state, plain.state_dict()[name])


@pytest.mark.parametrize("seed", range(90))
def test_agrees_with_the_reference(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    pooling, variable = rng.choice(["sum", "sum", "mean", "none"]), rng.random() < 0.25
    widths = [rng.choice(WIDTHS)] if pooling == "none" or seed % 2 else WIDTHS
    problem = draw_lookups(rng, widths, variable=variable)
    dtype, optimizer = FLOATS[seed % 3], OPTIMIZERS[seed // 3 % 3]
    module = TableBatchedEmbedding(
        problem.tables, problem.feature_table_map, pooling, optimizer, 0.1, dtype
    )
    module.weights.data.normal_()
    if rng.random() < 0.15:
        module.weights.data = misaligned(module.weights.data)
    weights = None
    if pooling != "none" and rng.random() < 0.6:
        weights = (torch.rand(len(problem.indices)) + 0.5).to(rng.choice([dtype, torch.float32]))
    place = misaligned if rng.random() < 0.15 else torch.clone
    batch_sizes = problem.batch_sizes if variable else None
    compare(module, problem.indices, problem.offsets, weights, batch_sizes, place)


# CUDA gives a run of 256 or more to a block, which finds it by the multiples of 256 it covers.
@pytest.mark.parametrize(
    "runs", [[255, 256, 257], [256, 256], [1, 255, 1, 700, 2], [200, 255, 300], [513]], ids=str
)
@pytest.mark.parametrize(
    ("optimizer", "width", "dtype"),
    [
        (None, 5, torch.float32),
        ("sgd", 16, torch.bfloat16),
        ("rowwise_adagrad", 136, torch.float32),
        ("rowwise_adagrad", 33, torch.float16),
    ],
)
def test_hot_rows(runs, optimizer, width, dtype):
    module = TableBatchedEmbedding([(len(runs), width)], optimizer=optimizer, dtype=dtype)
    indices = torch.repeat_interleave(torch.tensor(runs))[torch.randperm(sum(runs))]
    compare(module, indices, torch.tensor([*range(0, sum(runs), 50), sum(runs)]))


def test_features_that_share_a_table_may_differ_in_alignment_and_need_not_be_adjacent():
    module = TableBatchedEmbedding([(4, 8), (4, 2), (9, 5)], [0, 1, 0, 1], optimizer="sgd")
    compare(module, torch.randint(4, (24,)), torch.arange(13) * 2)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_sum_is_kept_in_float32_and_rounded_to_nearest_even(dtype):
    eps = torch.finfo(dtype).eps
    module = TableBatchedEmbedding([(2, 19)], dtype=dtype)
    module.table_weights()[0].copy_(torch.tensor([[1.0], [eps / 4]]))
    lengths = torch.tensor([3, 4, 7])  # 1 plus a half, three quarters and three halves of eps.
    indices = torch.cat([(torch.arange(n) > 0).long() for n in lengths.tolist()])
    out = module(indices, torch.tensor([0, 3, 7, 14]))
    assert out.tolist() == [[value] * 19 for value in (1, 1 + eps, 1 + 2 * eps)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_and_infinity_reach_their_own_bag_and_no_other(dtype):
    module = TableBatchedEmbedding([(3, 5)], dtype=dtype)
    column = torch.tensor([[torch.nan], [1.0], [-torch.inf]])
    module.table_weights()[0].copy_(column)
    assert_same(module(torch.arange(3), torch.arange(4)), column.expand(3, 5).to(dtype))


def test_strided_inputs_and_an_expanded_gradient():
    module = counting()
    indices, offsets = (torch.tensor(each).repeat_interleave(2)[::2] for each in BAGS)
    weights = torch.tensor([2.0]).expand(3)
    out = module(indices, offsets, weights)
    out.sum().backward()
    assert out.tolist() == [[12, 16], [0, 0], [10, 12]]
    assert module.weights.grad.tolist() == [2, 2, 0, 0, 4, 4]


def test_second_derivatives():
    results = []
    for kind in (TableBatchedEmbedding, reference.TableBatchedEmbedding):
        torch.manual_seed(1)
        start, weights = small_integers(20), small_integers(8).requires_grad_()
        indices, offsets = torch.randint(4, (8,)), torch.tensor([0, 2, 2, 6, 8])
        module = kind([(4, 5)], pooling="mean")
        module.weights.data.copy_(start)
        leaves = (module.weights, weights)
        loss = module(indices, offsets, weights).square().sum()
        first = torch.autograd.grad(loss, leaves, create_graph=True)
        results.append(torch.autograd.grad(sum(g.square().sum() for g in first), leaves))
    assert_same(*results)
