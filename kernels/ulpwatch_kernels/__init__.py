"""Sparse and embedding operators for recommendation models, on CPU and CUDA."""

from ulpwatch_kernels import reference
from ulpwatch_kernels._cumsum import complete_cumsum
from ulpwatch_kernels._embedding import TableBatchedEmbedding
from ulpwatch_kernels._index_select import batch_index_select_dim0
from ulpwatch_kernels._jagged import JaggedTensor, KeyedJaggedTensor
from ulpwatch_kernels._non_blocking import non_blocking, raise_if_faulted
from ulpwatch_kernels._permute_pooled import permute_pooled_embs
from ulpwatch_kernels._permute_sparse import permute_1d_sparse_data, permute_2d_sparse_data

__all__ = [
    "JaggedTensor",
    "KeyedJaggedTensor",
    "TableBatchedEmbedding",
    "batch_index_select_dim0",
    "complete_cumsum",
    "non_blocking",
    "permute_1d_sparse_data",
    "permute_2d_sparse_data",
    "permute_pooled_embs",
    "raise_if_faulted",
    "reference",
]
