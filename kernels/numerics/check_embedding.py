"""Table-batched embeddings: the forward, both gradients and the fused optimizers."""

import torch
from sparse_inputs import EAGER, FLOATS, UNCOMPILED, bags, floats, ragged_lengths

import ulpwatch_kernels as kernels
from ulpwatch import Case, Dynamic, check
from ulpwatch_kernels import reference

# Widths of one vector, of a vector and a tail, and of less than one. The odd width leaves the
# table after it misaligned, which takes CUDA off its 16-byte loads. Two features share table 0.
MIXED = {"tables": [(1500, 16), (301, 37), (1000, 8)], "feature_table_map": [0, 1, 0, 2]}
EQUAL = {"tables": [(2500, 8), (300, 8)], "feature_table_map": [1, 0, 1]}
OPTIMIZERS = [None, "sgd", "rowwise_adagrad"]


def embedding_case(
    layout, lengths, *, weighted=False, index_dtype=torch.int64, hot=0.0, modes=None, **options
):
    """`lengths` has one tensor per feature; a list of them means a variable batch."""
    op = kernels.TableBatchedEmbedding(**layout, lr=0.25, **options)
    plain = reference.TableBatchedEmbedding(**layout, lr=0.25, **options)
    for table in op.table_weights():
        table.normal_()
    rows = [op.tables[table][0] for table in op.feature_table_map]
    args = bags(rows, lengths, index_dtype, hot)
    if weighted:
        args += (floats(len(args[0])),)
    variable = {"batch_sizes": [len(each) for each in lengths]} if isinstance(lengths, list) else {}
    known = None
    if op.optimizer and torch.__version__ < "2.12":
        why = "torch 2.11 cannot trace a backward that updates a parameter"
        known = {"eager": why, "compile": why}
    return Case(op, plain, args, variable, modes=modes, known_failure=known)


@check(weighted=[False, True], batch=Dynamic(280, 171))
def embedding(weighted, batch):
    pooling = "mean" if weighted else "sum"
    return embedding_case(MIXED, ragged_lengths(4, batch), weighted=weighted, pooling=pooling)


@check(optimizer=["sgd", "rowwise_adagrad"], batch=Dynamic(280, 171))
def embedding_fused(optimizer, batch):
    weighted = optimizer == "rowwise_adagrad"
    return embedding_case(MIXED, ragged_lengths(4, batch), weighted=weighted, optimizer=optimizer)


@check(dtype=FLOATS, pooling=["sum", "mean"], weighted=[False, True])
def embedding_pooled(dtype, pooling, weighted):
    return embedding_case(
        MIXED,
        ragged_lengths(4, 280),
        weighted=weighted,
        index_dtype=torch.int32,
        pooling=pooling,
        dtype=dtype,
        modes=EAGER,
    )


@check(dtype=[torch.float16, torch.bfloat16], optimizer=["sgd", "rowwise_adagrad"])
def embedding_fused_narrow(dtype, optimizer):
    options = {"pooling": "mean", "optimizer": optimizer, "dtype": dtype}
    return embedding_case(MIXED, ragged_lengths(4, 280), weighted=True, modes=EAGER, **options)


@check(dtype=[torch.float32, torch.bfloat16], batch=Dynamic(280, 171))
def embedding_unpooled(dtype, batch):
    options = {} if dtype == torch.float32 else {"optimizer": "rowwise_adagrad", "modes": EAGER}
    return embedding_case(EQUAL, ragged_lengths(3, batch), pooling="none", dtype=dtype, **options)


@check(optimizer=[None, "rowwise_adagrad"])
def embedding_variable_batch(optimizer):
    lengths = [ragged_lengths(batch) for batch in (600, 0, 500, 3)]
    modes = EAGER if optimizer else None
    return embedding_case(MIXED, lengths, weighted=True, optimizer=optimizer, modes=modes)


# 1 and 3 fill no vector. 128 fills the CPU's registers and one warp exactly, 129 starts a second
# pass over the bag, and 300 a third.
@check(optimizer=[None, "rowwise_adagrad"])
def embedding_widths(optimizer):
    layout = {"tables": [(40, 128), (40, 300), (40, 129), (1400, 3), (1400, 1)]}
    lengths = ragged_lengths(5, 100)
    return embedding_case(layout, lengths, weighted=True, optimizer=optimizer, modes=EAGER)


# Bags longer than a warp, and rows with hundreds of uses, which CUDA gives to a whole block.
@check(optimizer=OPTIMIZERS)
def embedding_hot_rows(optimizer):
    layout = {"tables": [(2800, 12)], "feature_table_map": [0, 0]}
    lengths = ragged_lengths(2, 55, longest=70)
    return embedding_case(layout, lengths, weighted=True, hot=0.8, optimizer=optimizer, modes=EAGER)


@check(batch=[0, 5], optimizer=[None, "rowwise_adagrad"])
def embedding_empty(batch, optimizer):
    """No bags at all, or only empty ones."""
    lengths = torch.zeros(4, batch, dtype=torch.int64)
    options = {"pooling": "mean", "optimizer": optimizer, "modes": UNCOMPILED}
    return embedding_case(MIXED, lengths, weighted=True, **options)
