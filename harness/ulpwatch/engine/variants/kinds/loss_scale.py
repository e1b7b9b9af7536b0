"""Upstream gradients that are scaled up, as mixed-precision training does to avoid underflow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.variants.derivation import Derivation, editing
from ulpwatch.engine.variants.source import Source

TARGET, SCALE = "upstream", 1024


def derive(source: Source) -> Iterator[Derivation]:
    if source.through:
        yield Derivation(TARGET, str(SCALE), f"the loss is scaled by {SCALE}", editing(_scaled))


def _scaled(sample: Sample) -> Sample:
    def upstream(of: Sample, name: str, shape: torch.Size, dtype: torch.dtype) -> Tensor | None:
        gradient = sample.upstream(of, name, shape, dtype)
        return (
            None
            if gradient is None
            else (gradient.to(torch.promote_types(dtype, torch.float32)) * SCALE).to(dtype)
        )

    return replace(sample, upstream=upstream)
