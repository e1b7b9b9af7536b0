import random

import pytest
import torch
from torch import tensor

import ulpwatch_kernels as kernels
from kernels.problems import assert_same
from ulpwatch_kernels import KeyedJaggedTensor, TableBatchedEmbedding

pytestmark = pytest.mark.usefixtures("device")

TABLES = [(10, 4), (5, 8)]
INDICES, OFFSETS = [9, 0, 4, 1, 2], [0, 1, 2, 4, 5]
BAD_BAGS = [
    ([10, 0, 4, 1, 2], OFFSETS, r"index 10 at position 0 .* feature 0, .* of 10 rows"),
    ([9, 0, 4, 1, 5], OFFSETS, r"index 5 at position 4 .* feature 1, .* of 5 rows"),
    ([9, -1, 4, 1, 2], OFFSETS, r"index -1 at position 1 .* feature 0"),
    ([9, 0, 2**32, 1, 2], OFFSETS, r"index 4294967296 at position 2 .* feature 1"),
    ([9, 0, -(2**63), 1, 2], OFFSETS, r"index -9223372036854775808 at position 2"),
    (INDICES, [1, 1, 2, 4, 5], r"offsets for feature 0, bag 0: offsets\[0\] is 1"),
    (INDICES, [0, 1, 4, 2, 5], r"offsets for feature 1, bag 0: offsets\[2\] is 4 .* is 2"),
    (INDICES, [0, 1, 2, 4, 4], r"offsets for feature 1, bag 1: .* end at 5"),
    (INDICES, [0, 1, 2, 4, 6], r"offsets for feature 1, bag 1: .*offsets\[4\] is 6"),
    (INDICES, [0, -(2**63), 2**63 - 1, 4, 5], r"offsets for feature 0, bag 0"),
]


@pytest.mark.parametrize("pooling", ["sum", "none"])
@pytest.mark.parametrize(("indices", "offsets", "message"), BAD_BAGS)
def test_bad_bags_in_forward(indices, offsets, message, pooling):
    module = TableBatchedEmbedding([(10, 4), (5, 4)], pooling=pooling)
    with pytest.raises(RuntimeError, match=message):
        module(tensor(indices), tensor(offsets))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("optimizer", [None, "rowwise_adagrad"])
@pytest.mark.parametrize(("indices", "offsets", "message"), BAD_BAGS)
def test_bags_that_go_bad_before_backward_change_nothing(
    indices, offsets, message, optimizer, weighted
):
    module = TableBatchedEmbedding(TABLES, optimizer=optimizer)
    before = {name: state.clone() for name, state in module.state_dict().items()}
    bags = tensor(INDICES), tensor(OFFSETS)
    out = module(*bags, torch.ones(5, requires_grad=True) if weighted else None)
    for buffer, bad in zip(bags, (indices, offsets), strict=True):
        buffer.data.copy_(tensor(bad))  # As a loader that reuses its buffers would.
    with pytest.raises(RuntimeError, match=message):
        out.sum().backward()
    assert_same(dict(module.state_dict()), before)


@pytest.mark.parametrize("seed", range(20))
def test_one_bad_value_in_a_large_batch_is_found(seed):
    rng = random.Random(seed)
    module = TableBatchedEmbedding([(50, 64)] * 3)
    indices, offsets = torch.randint(50, (1200,)), torch.arange(301) * 4
    victim = rng.choice([indices, offsets])
    place = rng.randrange(len(victim))
    victim[place] = rng.choice([-1, 1201, 2**40, -(2**40)])
    message = f"at position {place} " if victim is indices else rf"offsets\[{place}\]"
    with pytest.raises(RuntimeError, match=message):
        module(indices, offsets)


def embed(indices=INDICES, offsets=OFFSETS, weights=None, batch_sizes=None, **options):
    module = TableBatchedEmbedding([(10, 4), (5, 4)], **options)
    bags = (tensor(x) if isinstance(x, list) else x for x in (indices, offsets))
    return module(*bags, weights, batch_sizes)


def permute(order=(1, 0), lengths=((1, 2), (0, 3)), size=6, weights=None, hint=None):
    values = torch.arange(size)
    return kernels.permute_2d_sparse_data(tensor(order), tensor(lengths), values, weights, hint)


def select(indices=(1, 2), counts=(1, 1), rows=(2, 3), columns=(2, 1), **options):
    inputs = torch.ones(7)
    return kernels.batch_index_select_dim0(
        inputs, tensor(indices), counts, rows, columns, **options
    )


def jagged(lengths, size):
    return KeyedJaggedTensor(["a", "b"], torch.arange(size), tensor(lengths))


MISTAKES = {
    "indices must be int32 or int64, not float32": lambda: embed(indices=[0.0] * 5),
    "offsets must be int32 or int64, not int16": lambda: embed(offsets=tensor(OFFSETS).short()),
    "indices must be 1-D, not 2-D": lambda: embed(indices=[INDICES]),
    "offsets has 4 entries, but 2 features need": lambda: embed(offsets=[0, 1, 2, 5]),
    "offsets has 0 entries": lambda: embed(offsets=torch.zeros(0, dtype=torch.int64)),
    "an empty batch needs offsets of [0] and no indices": lambda: embed(offsets=[0]),
    "per_sample_weights must have shape [5], not [4]": lambda: embed(weights=torch.ones(4)),
    "bfloat16, not float64": lambda: embed(weights=torch.ones(5).double()),
    "needs pooling 'sum' or 'mean'": lambda: embed(weights=torch.ones(5), pooling="none"),
    "batch_sizes has 1 entries for 2 features": lambda: embed(batch_sizes=[4]),
    "batch_sizes need 3 + 1": lambda: embed(batch_sizes=[1, 2]),
    "batch_sizes[0] is -1": lambda: embed(batch_sizes=[-1, 5]),
    "overflow 64 bits": lambda: embed(batch_sizes=[2**62, 2**62]),
    "indices is on meta": lambda: embed(indices=tensor(INDICES).to("meta")),
    "permute[1] is 2, out of range for 2 features": lambda: permute(order=(0, 2)),
    "permute[0] is -1": lambda: permute(order=(-1,)),
    "permute must be int32 or int64": lambda: permute(order=(0.0,)),
    "lengths holds -1 for feature 1 at position 0": lambda: permute(lengths=((1, 2), (-1, 4))),
    f"lengths holds {2**62}": lambda: permute(lengths=((2**62, 2**62), (2**62, 2**62 + 6))),
    "lengths add up to 6 but there are 5 values": lambda: permute(size=5),
    "lengths add up to 6 but there are 7 values": lambda: permute(size=7),
    "lengths must be 2-D, not 1-D": lambda: permute(lengths=(3, 3)),
    "weights must have shape [6], not [5]": lambda: permute(weights=torch.ones(5)),
    "permuted_lengths_sum is 5 but the permuted lengths add up to 6": lambda: permute(hint=5),
    "permuted_lengths_sum is 7": lambda: permute(hint=7),
    "permuted_lengths_sum is -1": lambda: permute(hint=-1),
    "a sum overflows int32": lambda: kernels.complete_cumsum(tensor([2**31 - 1, 1, -5]).int()),
    "x must be int32 or int64": lambda: kernels.complete_cumsum(torch.ones(2)),
    "x must be 1-D or 2-D, not 0-D": lambda: kernels.complete_cumsum(tensor(1)),
    "widths add up to 4 but x has 5": lambda: kernels.permute_pooled_embs(
        torch.ones(2, 5), [4], [0]
    ),
    "widths[1] is -1": lambda: kernels.permute_pooled_embs(torch.ones(2, 5), [6, -1], [0, 1]),
    "out of range for 1 blocks": lambda: kernels.permute_pooled_embs(torch.ones(2, 5), [5], [1]),
    "index 2 at position 0 is out of range for matrix 0 of 2 rows": lambda: select(indices=(2, 2)),
    "num_indices add up to 3 but there are 2": lambda: select(counts=(1, 2)),
    "inputs has 7 elements but the given shapes need 8": lambda: select(rows=(2, 4)),
    "must be equally long": lambda: select(columns=(2,)),
    "matrix 1 has the negative shape": lambda: select(rows=(4, -1)),
    "needs equal num_indices": lambda: select(counts=(0, 2), side_by_side=True),
    "lengths add up to 3 but there are 4 values": lambda: jagged([1, 2], 4).to_dict(),
    "lengths holds -1 for feature 0": lambda: jagged([-1, 2, 1, 1], 3).split([1, 1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_error_names_the_cause(message):
    with pytest.raises(RuntimeError) as error:
        MISTAKES[message]()
    assert message in str(error.value)
