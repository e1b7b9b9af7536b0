"""Shows where an output's error lies, at a size that does not grow with the tensor."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ulpwatch.engine.judge.measure import ElementErrors
from ulpwatch.engine.tensors import widen
from ulpwatch.report import HISTOGRAM_EDGES, INFINITE_ERROR, Detail

MAP_SIDE = 8


def worst_draw(draws: Sequence[ElementErrors]) -> int | None:
    filled = [i for i, draw in enumerate(draws) if draw.size.numel()]
    return max(filled, key=lambda i: float(draws[i].size.max()), default=None)


def detail(draws: Sequence[ElementErrors]) -> Detail | None:
    if (position := worst_draw(draws)) is None:
        return None
    worst = draws[position]
    index = element_index(worst.size)
    edges = torch.tensor(HISTOGRAM_EDGES, dtype=torch.float64, device=worst.size.device)
    counts = torch.stack(
        [
            torch.bucketize(draw.size.reshape(-1), edges).bincount(minlength=len(edges) + 1)
            for draw in draws
        ]
    ).sum(0)
    return Detail(
        shape=tuple(worst.whole.shape),
        index=in_whole(worst, index),
        value=element_text(worst.got, index),
        reference=element_text(worst.target.value, index, worst.got.dtype),
        histogram=tuple(counts.tolist()),
        map=_map(_spread_out(worst)),
    )


def element_index(scores: Tensor) -> tuple[int, ...]:
    """Where the highest score is."""
    return _unravelled(int(scores.reshape(-1).double().argmax()), scores.shape)


def in_whole(errors: ElementErrors, index: tuple[int, ...]) -> tuple[int, ...]:
    """Where an element of the errors lies in the whole tensor."""
    subsample = errors.target.subsample
    return _unravelled(int(subsample.places[index]), errors.whole.shape) if subsample else index


def _unravelled(flat: int, shape: Sequence[int]) -> tuple[int, ...]:
    index = []
    for size in reversed(shape):
        flat, position = divmod(flat, size)
        index.append(position)
    return tuple(reversed(index))


def element_text(tensor: Tensor, index: tuple[int, ...], dtype: torch.dtype | None = None) -> str:
    """One element, with as many digits as `dtype` can tell apart."""
    value = widen(tensor[index]).item()
    if isinstance(value, int):
        return str(value)
    dtype = dtype or tensor.dtype
    digits = {1: 3, 2: 5, 4: 9}.get(dtype.to_real().itemsize, 17)
    return f"{value:.{digits}g}"


def _spread_out(errors: ElementErrors) -> Tensor:
    """The errors in the whole tensor's shape. Those that a subsample leaves out are 0."""
    if not (subsample := errors.target.subsample):
        return errors.size
    sizes = torch.zeros(errors.whole.shape, dtype=torch.float32, device=errors.size.device)
    return sizes.put_(subsample.places, errors.size.float())


def _map(size: Tensor) -> tuple[tuple[float, ...], ...]:
    grid = size.clamp(max=INFINITE_ERROR).reshape(1, -1, size.shape[-1] if size.dim() else 1)
    blocks = [min(MAP_SIDE, side) for side in grid.shape[1:]]
    rows = torch.nn.functional.adaptive_max_pool2d(grid, blocks)[0].tolist()
    return tuple(tuple(float(f"{cell:.2g}") for cell in row) for row in rows)
