"""Agreement with FBGEMM and TorchRec, and two of the differences in kernels/README.md."""

import random

import pytest
import torch

import ulpwatch_kernels as kernels
from kernels.problems import INTS, assert_same, draw_lookups, draw_order, small_integers

training = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
configs = pytest.importorskip("fbgemm_gpu.split_embedding_configs")
fbgemm = torch.ops.fbgemm

WIDTHS = [4, 8, 20, 64, 136]  # FBGEMM needs multiples of 4.


def twin(ours):
    """FBGEMM's module with the same tables, pooling and optimizer."""
    pooling = training.PoolingMode[ours.pooling.upper()]
    if ours.optimizer is None:
        theirs = training.DenseTableBatchedEmbeddingBagsCodegen(
            ours.tables, ours.feature_table_map, pooling_mode=pooling, use_cpu=True
        )
    else:
        place = (training.EmbeddingLocation.HOST, training.ComputeDevice.CPU)
        theirs = training.SplitTableBatchedEmbeddingBagsCodegen(
            [(*table, *place) for table in ours.tables],
            ours.feature_table_map,
            optimizer=configs.EmbOptimType[f"EXACT_{ours.optimizer.upper()}"],
            learning_rate=ours.lr,
            pooling_mode=pooling,
            weights_precision=configs.SparseType.from_dtype(ours.weights.dtype),
            stochastic_rounding=False,
        )
    for table, source in zip(theirs.split_embedding_weights(), ours.table_weights(), strict=True):
        table.detach().copy_(source)
    return theirs


@pytest.mark.parametrize("seed", range(60))
def test_embedding_training(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    optimizer = [None, "sgd", "rowwise_adagrad"][seed % 3]
    pooling, weighted = rng.choice([("sum", False), ("sum", True), ("mean", False)])
    variable = optimizer is not None and rng.random() < 0.25
    problem = draw_lookups(rng, WIDTHS, variable=variable, smallest_batch=2)
    ours = kernels.TableBatchedEmbedding(
        problem.tables, problem.feature_table_map, pooling, optimizer, lr=0.1
    )
    theirs = twin(ours)
    bags = problem.indices.long(), problem.offsets.long()
    sizes = problem.batch_sizes if variable else None
    per_rank = {"batch_size_per_feature_per_rank": [[b] for b in sizes]} if variable else {}
    for _ in range(2):
        start = torch.rand(len(problem.indices))
        weights = [start.clone().requires_grad_() if weighted else None for _ in range(2)]
        out, expected = ours(*bags, weights[0], sizes), theirs(*bags, weights[1], **per_rank)
        torch.testing.assert_close(out, expected, rtol=1e-5, atol=1e-4)
        grad = torch.rand_like(out)
        out.backward(grad)
        expected.backward(grad)
        if weighted:
            torch.testing.assert_close(weights[0].grad, weights[1].grad, rtol=1e-5, atol=1e-3)
    if optimizer is None:
        torch.testing.assert_close(ours.weights.grad, theirs.weights.grad, rtol=1e-5, atol=1e-6)
    else:
        tables = theirs.split_embedding_weights()
        torch.testing.assert_close(ours.table_weights(), tables, rtol=1e-5, atol=1e-5)
    if optimizer == "rowwise_adagrad":
        momentum = torch.cat([state[0] for state in theirs.split_optimizer_states()])
        torch.testing.assert_close(ours.momentum, momentum, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_embedding_forward_in_half_weighted_mean_and_unpooled(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    pooling, dtype = rng.choice(["mean", "none"]), rng.choice([torch.float16, torch.float32])
    problem = draw_lookups(rng, [rng.choice(WIDTHS)], smallest_batch=2)
    ours = kernels.TableBatchedEmbedding(
        problem.tables, problem.feature_table_map, pooling, "sgd", dtype=dtype
    )
    weights = torch.rand(len(problem.indices)) if pooling == "mean" else None
    args = (problem.indices.long(), problem.offsets.long(), weights)
    torch.testing.assert_close(ours(*args), twin(ours)(*args).to(dtype))


@pytest.mark.parametrize("seed", range(30))
def test_permute_sparse_data_and_cumsum(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    shape = (rng.randint(1, 6), rng.randint(1, 9))[: 1 + seed % 2]
    lengths = torch.randint(5, shape, dtype=rng.choice(INTS))
    order = draw_order(rng, shape[0]) or [0]
    size = int(lengths.sum())
    weights = torch.randn(size) if rng.random() < 0.7 else None
    args = (torch.tensor(order, dtype=torch.int32), lengths, torch.randint(999, (size,)), weights)
    assert_same(
        getattr(kernels, f"permute_{len(shape)}d_sparse_data")(*args),
        getattr(fbgemm, f"permute_{len(shape)}D_sparse_data")(*args),
    )
    assert_same(kernels.complete_cumsum(lengths), fbgemm.asynchronous_complete_cumsum(lengths))


def assert_same_with_gradient(ours, theirs, x):
    x.requires_grad_()
    out, expected = ours(x), theirs(x)
    grad = small_integers(*out.shape)
    assert_same(out, expected)
    assert_same(torch.autograd.grad(out, x, grad), torch.autograd.grad(expected, x, grad))


@pytest.mark.parametrize("seed", range(10))
def test_permute_sparse_data_gradient_of_a_true_permutation(seed):
    torch.manual_seed(seed)
    lengths, order = torch.randint(1, 5, (5, 3)), torch.randperm(5).int()
    values = torch.arange(int(lengths.sum()))
    assert_same_with_gradient(
        lambda w: kernels.permute_2d_sparse_data(order, lengths, values, w)[2],
        lambda w: fbgemm.permute_2D_sparse_data(order, lengths, values, w)[2],
        torch.randn(len(values)),
    )


@pytest.mark.parametrize("seed", range(10))
def test_permute_pooled_embs(seed):
    torch.manual_seed(seed)
    widths, order = torch.randint(1, 9, (5,)), torch.randperm(5)
    starts, new_starts = map(kernels.reference.complete_cumsum, (widths, widths[order]))
    assert_same_with_gradient(
        lambda x: kernels.permute_pooled_embs(x, widths, order),
        lambda x: fbgemm.permute_pooled_embs_auto_grad(
            x, starts, order, new_starts, order.argsort()
        ),
        torch.randn(4, int(widths.sum())),
    )


@pytest.mark.parametrize("seed", range(10))
def test_batch_index_select_dim0(seed):
    rng = random.Random(seed)
    rows, columns = rng.choices(range(1, 9), k=3), rng.choices([1, 4, 7, 32], k=3)
    counts = [rng.randint(1, 9)] * 3 if seed % 2 else rng.choices(range(1, 9), k=3)
    indices = torch.cat([torch.randint(r, (n,)) for r, n in zip(rows, counts, strict=True)])
    rest = (indices, counts, rows, columns, seed % 2 == 1)
    assert_same_with_gradient(
        lambda x: kernels.batch_index_select_dim0(x, *rest),
        lambda x: fbgemm.batch_index_select_dim0(x, *rest),
        torch.randn(sum(r * c for r, c in zip(rows, columns, strict=True))),
    )


@pytest.mark.parametrize("seed", range(20))
def test_keyed_jagged_tensor(seed):
    torchrec = pytest.importorskip("torchrec")
    rng = random.Random(seed)
    torch.manual_seed(seed)
    keys = list("abcde")[: rng.randint(2, 5)]
    lengths = torch.randint(rng.choice([1, 4, 4]), (len(keys) * rng.randint(1, 4),))
    values = torch.randint(999, (int(lengths.sum()),))
    weights = torch.randn(len(values)) if seed % 3 else None
    cut, order = rng.randint(0, len(keys)), draw_order(rng, len(keys)) or [1]

    def parts(jagged):
        return jagged.values(), jagged.lengths(), jagged.offsets(), jagged.weights_or_none()

    def survey(kjt):
        groups = [*kjt.split([cut, len(keys) - cut]), kjt.permute(order)]
        filled = [group for group in [kjt, *groups] if group.keys()]
        facts = [(g.keys(), g.stride(), g.length_per_key(), g.offset_per_key()) for g in filled]
        return facts, [parts(j) for j in (*filled, *kjt.to_dict().values(), kjt[keys[1]])]

    ours = survey(kernels.KeyedJaggedTensor(keys, values, lengths, weights))
    theirs = survey(torchrec.KeyedJaggedTensor(keys, values, lengths=lengths, weights=weights))
    assert ours[0] == theirs[0]
    assert_same(ours[1], theirs[1])


def test_difference_weighted_mean_gradients_include_the_length():
    ours = kernels.TableBatchedEmbedding([(2, 4)], pooling="mean")
    ours.weights.data.fill_(1)
    gradients = []
    for module in (ours, twin(ours)):
        weights = torch.ones(2, requires_grad=True)
        module(torch.tensor([0, 1]), torch.tensor([0, 2]), weights).backward(torch.ones(1, 4))
        gradients.append((module.weights.grad[0].item(), weights.grad[0].item()))
    assert gradients == [(0.5, 2), (1, 4)]


def test_difference_a_bad_index_is_an_error_and_is_not_rewritten():
    ours = kernels.TableBatchedEmbedding([(2, 4)], optimizer="sgd")
    indices, offsets = torch.tensor([1, 2]), torch.tensor([0, 2])
    with pytest.raises(RuntimeError, match="index 2 at position 1"):
        ours(indices, offsets)
    assert indices.tolist() == [1, 2]
    twin(ours)(indices, offsets)
    assert indices.tolist() == [1, 0]
