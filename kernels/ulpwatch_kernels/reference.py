"""What each operator computes, in plain PyTorch. Slow, and without checks on the input."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

__all__ = [
    "TableBatchedEmbedding",
    "batch_index_select_dim0",
    "complete_cumsum",
    "permute_1d_sparse_data",
    "permute_2d_sparse_data",
    "permute_pooled_embs",
]


def _widened(x: Tensor) -> Tensor:
    """Sums, those of a gradient included, run in at least float32 and are rounded once."""
    return x.to(torch.promote_types(x.dtype, torch.float32)) if x.is_floating_point() else x


def _take(x: Tensor, dim: int, positions: Tensor) -> Tensor:
    return _widened(x).index_select(dim, positions).to(x.dtype)


def _positions(sizes: Tensor, chosen: Tensor) -> Tensor:
    """The positions of the chosen segments' elements, given every segment's size."""
    counts = sizes[chosen]
    shifts = complete_cumsum(sizes)[chosen] - complete_cumsum(counts)[:-1]
    shifts = shifts.repeat_interleave(counts)
    return shifts + torch.arange(shifts.shape[0], device=sizes.device)


def complete_cumsum(x: Tensor) -> Tensor:
    return nn.functional.pad(x.cumsum(-1, dtype=x.dtype), (1, 0))


def permute_2d_sparse_data(
    permute: Tensor | Sequence[int],
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    chosen = torch.as_tensor(permute, dtype=torch.int64, device=lengths.device)
    positions = _positions(lengths.sum(1), chosen)
    new_weights = None if weights is None else _take(weights, 0, positions)
    return lengths[chosen], _take(values, 0, positions), new_weights


def permute_1d_sparse_data(
    permute: Tensor | Sequence[int],
    lengths: Tensor,
    values: Tensor,
    weights: Tensor | None = None,
    permuted_lengths_sum: int | None = None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    lengths, values, weights = permute_2d_sparse_data(permute, lengths[:, None], values, weights)
    return lengths[:, 0], values, weights


def permute_pooled_embs(x: Tensor, widths: Sequence[int], permute: Sequence[int]) -> Tensor:
    sizes = torch.as_tensor(widths, dtype=torch.int64, device=x.device)
    chosen = torch.as_tensor(permute, dtype=torch.int64, device=x.device)
    return _take(x, 1, _positions(sizes, chosen))


def batch_index_select_dim0(
    inputs: Tensor,
    indices: Tensor,
    num_indices: Sequence[int],
    rows: Sequence[int],
    columns: Sequence[int],
    side_by_side: bool = False,
) -> Tensor:
    matrices = _matrices(inputs, list(zip(rows, columns, strict=True)))
    selections = indices.split(list(num_indices))
    parts = [_take(m, 0, chosen) for m, chosen in zip(matrices, selections, strict=True)]
    if side_by_side:
        return torch.cat(parts, 1).flatten()
    return torch.cat([part.flatten() for part in parts])


def _matrices(flat: Tensor, shapes: Sequence[tuple[int, int]]) -> list[Tensor]:
    parts = flat.split([rows * width for rows, width in shapes])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


class TableBatchedEmbedding(nn.Module):
    """Has the arguments and the state of the real module. Its tables start at zero."""

    momentum: Tensor | None

    def __init__(
        self,
        tables: Sequence[tuple[int, int]],
        feature_table_map: Sequence[int] | None = None,
        pooling: str = "sum",
        optimizer: str | None = None,
        lr: float = 0.01,
        dtype: torch.dtype = torch.float32,
        *,
        eps: float = 1e-8,
        device: torch.device | str | None = None,
    ) -> None:
        super().__init__()
        self.tables = list(tables)
        self.feature_table_map = list(feature_table_map or range(len(tables)))
        self.pooling, self.optimizer, self.lr, self.eps = pooling, optimizer, lr, eps
        size = sum(rows * width for rows, width in tables)
        self.weights = nn.Parameter(torch.zeros(size, dtype=dtype, device=device))
        momentum = torch.zeros(sum(rows for rows, _ in tables), device=device)
        self.register_buffer("momentum", momentum if optimizer == "rowwise_adagrad" else None)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_sizes: Sequence[int] | None = None,
    ) -> Tensor:
        flat = _widened(self.weights) if self.optimizer is None else _stepping(self.weights, self)
        tables = _matrices(flat, self.tables)
        features = len(self.feature_table_map)
        batches = batch_sizes or [(len(offsets) - 1) // features] * features
        parts, first = [], 0
        for table, batch in zip(self.feature_table_map, batches, strict=True):
            bounds = offsets[first : first + batch + 1].long()
            span = slice(int(bounds[0]), int(bounds[-1]))
            first += batch
            rows = tables[table].index_select(0, indices[span])
            if per_sample_weights is not None:
                rows = rows * per_sample_weights[span, None]
            parts.append(rows if self.pooling == "none" else self._pool(rows, bounds.diff()))
        if self.pooling == "none":
            out = torch.cat(parts)
        elif batch_sizes is None:
            out = torch.cat(parts, 1)
        else:
            out = torch.cat([part.flatten() for part in parts])
        return out.to(self.weights.dtype)

    def _pool(self, rows: Tensor, lengths: Tensor) -> Tensor:
        bags = torch.repeat_interleave(lengths)
        sums = rows.new_zeros(len(lengths), rows.shape[1]).index_add(0, bags, rows)
        return sums / lengths.clamp(min=1)[:, None] if self.pooling == "mean" else sums

    @torch.no_grad()
    def _step(self, grad: Tensor) -> None:
        """An untouched row has a gradient of zero, so updating every row leaves it as it is."""
        if self.momentum is not None:
            grads = _matrices(grad, self.tables)
            self.momentum += torch.cat([g.square().mean(1) for g in grads])
            roots = (self.momentum.sqrt() + self.eps).split([rows for rows, _ in self.tables])
            scaled = [g / root[:, None] for g, root in zip(grads, roots, strict=True)]
            grad = torch.cat([g.flatten() for g in scaled])
        self.weights.copy_(_widened(self.weights) - self.lr * grad)


class _Step(torch.autograd.Function):
    """Gives a copy of the tables, and spends their gradient on the module's optimizer."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, module: TableBatchedEmbedding) -> Tensor:
        ctx.module = module
        return _widened(weights).clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None]:
        ctx.module._step(grad)
        return None, None


_stepping: Callable[..., Tensor] = _Step.apply
