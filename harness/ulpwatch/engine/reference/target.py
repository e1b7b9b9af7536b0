"""What one tensor should be, and how much room each of its elements gets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ulpwatch.engine.reference.subsample import Subsample
from ulpwatch.engine.tensors import dtype_name


@dataclass(frozen=True)
class Target:
    """One tensor's reference value, with its units of error.

    Attributes:
        dtype: The dtype that the op should give.
        unit: One ULP plus the element's spread. For integers, nonzero where the op's is a tied one.
        loose_unit: The unit of `peak`: the spread at working precision and the tensor's rms added.
        active: Where the reference did something. Zeros and untouched state would dilute the rms.
        working_unit: For a narrow type, `unit` with the spread at that type's own precision.
        any_number: Where the reference leaves the value open, so that only NaN is wrong.
        no_number: Where NaN and Inf are right too.
        plain: The reference's value at working precision.
        rerounded: What a kernel would give that rounded its inputs once more, and was else exact.
        narrow_saves: A gradient from a backward that was exact, but had its saved tensors rounded.
        ill_conditioned: Whether most elements get so much room that little is checked.
        jumps: Where the value jumps when the inputs move by a rounding error, as on a tie.
        sides: The lower and the higher value beside a kink or a tie. Both are NaN away from one.
        unchosen: The reference's value with ties broken in its own way, if they were in the op's.
        computes_in: The type whose ULP the units are in, if it is narrower than `dtype`.
        subsample: The elements that all these tensors stand for, if the whole is large.
    """

    value: Tensor
    dtype: torch.dtype
    unit: Tensor
    loose_unit: Tensor
    active: Tensor
    working_unit: Tensor | None = None
    any_number: Tensor | None = None
    no_number: Tensor | None = None
    plain: Tensor | None = None
    rerounded: Tensor | None = None
    narrow_saves: Tensor | None = None
    ill_conditioned: bool = False
    jumps: Tensor | None = None
    sides: tuple[Tensor, Tensor] | None = None
    unchosen: Tensor | None = None
    computes_in: str = ""
    subsample: Subsample | None = None

    def pick(self, tensor: Tensor) -> Tensor:
        """Those of a whole tensor's elements that it has targets for."""
        return self.subsample.of(tensor) if self.subsample else tensor

    def with_least_unit(self, least: Tensor | float) -> Target:
        floor = torch.as_tensor(least, dtype=self.unit.dtype, device=self.unit.device)
        return replace(
            self,
            unit=self.unit.maximum(floor),
            loose_unit=self.loose_unit.maximum(floor),
            working_unit=None if self.working_unit is None else self.working_unit.maximum(floor),
        )

    @property
    def precision(self) -> str:
        return self.computes_in or dtype_name(self.dtype)
