"""A program: an op, or its reference, made ready to run in some mode."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.state import HeldTensors
from ulpwatch.engine.tensors import named_leaves


class Outputs(dict[str, Any]):
    """The leaves of what a call returned, by name."""

    def __init__(self, leaves: Iterable[tuple[str, Any]], structure: pytree.TreeSpec) -> None:
        super().__init__(leaves)
        self.structure = structure

    @classmethod
    def of(cls, returned: Any) -> Outputs:
        return cls(named_leaves(returned, "output"), pytree.tree_structure(returned))

    def holding(self, values: Iterable[Any]) -> Outputs:
        return Outputs(zip(self, values, strict=True), self.structure)

    def with_numbers_as_tensors(self, device: torch.device) -> Outputs:
        return self.holding(
            torch.tensor(x, device=device) if isinstance(x, int | float | complex) else x
            for x in self.values()
        )

    def as_returned(self) -> Any:
        return pytree.tree_unflatten(self.values(), self.structure)


class Program:
    """Calls a function and lets autograd differentiate it. Modes override what differs.

    Attributes:
        differentiates: Whether it can run backward.
        notes: What the result should say about how it ran.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        state: HeldTensors,
        *,
        differentiates: bool = True,
        context: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self.function = function
        self.state = state
        self.differentiates = differentiates
        self.context = context
        self.notes: list[str] = []

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        """The bare call, with nothing of the harness's left in it to be timed."""
        args, kwargs = sample.arguments(leaves)
        return functools.partial(self.function, *args, **kwargs)

    def name_outputs(self, returned: Any) -> Outputs:
        return Outputs.of(returned)

    def forward(self, sample: Sample, leaves: Sequence[Any]) -> Outputs:
        call = self.bind(sample, leaves)
        with self.context():
            return self.name_outputs(call()).with_numbers_as_tensors(sample.pair.device)

    def differentiable(self, outputs: dict[str, Any]) -> list[str]:
        return requiring_gradients(outputs) if self.differentiates else []

    def backward(self, outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> None:
        """Leaves the gradients in the `grad` of the arguments and the state."""
        with self.context():
            torch.autograd.backward(outputs, upstream)

    def finish(self) -> None:
        """Called after the last sample, to raise a `Fault` that only all of them together show."""


def requiring_gradients(outputs: dict[str, Any]) -> list[str]:
    return [name for name, x in outputs.items() if isinstance(x, Tensor) and x.requires_grad]


def eager_program(sample: Sample) -> Program:
    return Program(sample.pair.case.op, sample.pair.state)
