"""`TableBatchedEmbedding`: many embedding tables, looked up in one call."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from ulpwatch_kernels._embedding_ops import lookup
from ulpwatch_kernels._huge_pages import advise_huge_pages
from ulpwatch_kernels._library import int_list, ops
from ulpwatch_kernels._update_count import new_count

_POOLINGS = ("sum", "mean", "none")
_OPTIMIZERS = (None, "sgd", "rowwise_adagrad")
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class TableBatchedEmbedding(nn.Module):
    """Embedding tables in one flat parameter, `weights`, with an optional fused optimizer.

    Args:
        tables: `(rows, width)` for each table.
        feature_table_map: The table of each feature. By default feature t uses table t.
        pooling: "sum" or "mean" over each bag, or "none" for one row per index.
        optimizer: With None, `weights` gets an ordinary gradient. With "sgd" or
            "rowwise_adagrad", backward updates the touched rows and stores no gradient.
        lr: The fused optimizer's rate. Assigning to `lr` later causes no recompilation.
        dtype: Of the tables and the output: float32, float16 or bfloat16.
        eps: Added to the root of Adagrad's state, the float32 buffer `momentum`.
    """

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
        _check_choice("pooling", pooling, _POOLINGS)
        _check_choice("optimizer", optimizer, _OPTIMIZERS)
        _check_choice("dtype", dtype, _DTYPES)
        self.tables = _table_shapes(tables)
        self.feature_table_map = _feature_tables(feature_table_map, len(self.tables))
        self.pooling = pooling
        self.optimizer = optimizer
        self.lr = lr
        self.eps = _non_negative("eps", eps)
        self._update_count = new_count()
        self._rows = [rows for rows, _ in self.tables]
        self._widths = [width for _, width in self.tables]
        used = sorted({self._widths[table] for table in self.feature_table_map})
        if pooling == "none" and len(used) > 1:
            raise ValueError(f"pooling 'none' needs equal widths, not {used}")

        size = sum(rows * width for rows, width in self.tables)
        self.weights = nn.Parameter(torch.empty(size, dtype=dtype, device=device))
        advise_huge_pages(self.weights)
        momentum = None
        if optimizer == "rowwise_adagrad":
            momentum = torch.empty(sum(self._rows), dtype=torch.float32, device=device)
        self.register_buffer("momentum", momentum)
        self.reset_parameters()

    @property
    def lr(self) -> float:
        """The rate that the backward of the next forward will use."""
        return self._lr.item()

    @lr.setter
    def lr(self, value: float) -> None:
        # A tensor, because compile would bake a float into the graph.
        self._lr = torch.tensor(_non_negative("lr", value), dtype=torch.float64, device="cpu")

    def reset_parameters(self) -> None:
        """Draws each table uniformly from ±1/√rows, and clears the optimizer's state."""
        for table in self.table_weights():
            bound = table.shape[0] ** -0.5
            table.uniform_(-bound, bound)
        if self.momentum is not None:
            self.momentum.zero_()

    def table_weights(self) -> list[Tensor]:
        """One `[rows, width]` view of `weights` per table, detached so that it can be written."""
        parts = self.weights.detach().split([rows * width for rows, width in self.tables])
        return [part.view(shape) for part, shape in zip(parts, self.tables, strict=True)]

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor,
        per_sample_weights: Tensor | None = None,
        batch_sizes: Sequence[int] | Tensor | None = None,
    ) -> Tensor:
        """Looks up T features.

        Args:
            indices: Rows, each local to its feature's table; int32 or int64.
            offsets: T·B + 1 entries, feature-major. Bag (t, b) is
                `indices[offsets[t·B + b] : offsets[t·B + b + 1]]`.
            per_sample_weights: One factor per index.
            batch_sizes: Each feature's own B.

        Returns:
            `[B, ΣD]` when pooled, or with `batch_sizes` each feature's `[B, D]` flattened, end to
            end. Without pooling, `[len(indices), D]`.
        """
        batches = None if batch_sizes is None else int_list(batch_sizes)
        layout = (self._rows, self._widths, self.feature_table_map, self.pooling, batches)
        inputs = (self.weights, indices, offsets, per_sample_weights)
        if self.optimizer is None:
            return lookup(*inputs, *layout)
        count_at_forward = None
        if per_sample_weights is not None and per_sample_weights.requires_grad:
            count_at_forward = ops.read_update_count.default(self._update_count)
        out: Tensor = ops.embedding_fused.default(
            *inputs,
            self.momentum,
            self._lr,
            self.eps,
            self._update_count,
            count_at_forward,
            *layout,
        )
        return out

    def extra_repr(self) -> str:
        fused = f", optimizer={self.optimizer!r}, lr={self.lr}" if self.optimizer else ""
        return (
            f"{len(self.tables)} tables, {len(self.feature_table_map)} features, "
            f"pooling={self.pooling!r}{fused}"
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        before = self.momentum
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        after = self.momentum
        if before is not None and after is not None and after.dtype != torch.float32:
            self.momentum = before.to(after.device, torch.float32)  # `half()` must not round it.
        advise_huge_pages(self.weights)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._update_count = new_count()
        advise_huge_pages(self.weights)


def _check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def _non_negative(name: str, value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value!r}")
    return float(value)


def _table_shapes(tables: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    shapes = []
    for t, table in enumerate(tables):
        try:
            rows, width = map(operator.index, table)
        except (TypeError, ValueError):
            raise ValueError(
                f"table {t} must be two integers (rows, width), not {table!r}"
            ) from None
        if rows < 1 or width < 1:
            raise ValueError(f"table {t} needs positive rows and width, not {table!r}")
        shapes.append((rows, width))
    if not shapes:
        raise ValueError("tables is empty")
    return shapes


def _feature_tables(mapping: Sequence[int] | None, count: int) -> list[int]:
    tables = list(range(count)) if mapping is None else [operator.index(t) for t in mapping]
    if not tables:
        raise ValueError("feature_table_map is empty")
    for feature, table in enumerate(tables):
        if not 0 <= table < count:
            raise ValueError(
                f"feature_table_map[{feature}] is {table}, but there are {count} tables"
            )
    return tables
