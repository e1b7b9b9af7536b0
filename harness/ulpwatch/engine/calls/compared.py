"""Puts a program's outputs through the case's `compare`, and takes gradients back through it.

The function runs outside the program, so no mode has to trace it.
"""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor

from ulpwatch.engine.calls.program import Outputs, Program, requiring_gradients
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.tensors import is_plain


class Compared:
    """What is compared of one forward call.

    Attributes:
        outputs: The program's own, if the case has no `compare`.
        differentiable: Those of them that a gradient can be sent back through.
    """

    def __init__(self, program: Program, sample: Sample, returned: Outputs) -> None:
        self.outputs, self.differentiable = returned, program.differentiable(returned)
        self._context, self._compare = program.context, sample.pair.case.compare
        if self._compare is None:
            return
        self._roots = {x: returned[x].detach().requires_grad_() for x in self.differentiable}
        with self._context():
            given = (self._roots.get(name, _detached(x)) for name, x in returned.items())
            copies = returned.holding(x.clone() if is_plain(x) else x for x in given)
            try:
                made = self._compare(copies.as_returned())
            except Exception as error:
                raise Fault("compare", f"compare raised {summary(error)}") from error
            self.outputs = Outputs.of(made).with_numbers_as_tensors(sample.pair.device)
        self.differentiable = requiring_gradients(self.outputs)

    def gradients(self, upstream: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The gradients of the program's own outputs, given those of the compared ones."""
        if self._compare is None:
            return dict(upstream)
        with self._context():
            found = torch.autograd.grad(
                [self.outputs[name] for name in upstream],
                list(self._roots.values()),
                list(upstream.values()),
                allow_unused=True,
            )
        return {n: x.contiguous() for n, x in zip(self._roots, found, strict=True) if x is not None}


def _detached(value: object) -> object:
    return value.detach() if isinstance(value, Tensor) and value.requires_grad else value
