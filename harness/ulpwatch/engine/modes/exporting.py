"""`torch.export` of a case as its users would do it: traced, saved, and loaded again."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from ulpwatch.engine.calls.program import Outputs, Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.state import HeldTensors, module_slots
from ulpwatch.engine.errors import summary
from ulpwatch.engine.modes.base import Mode, eager_outputs, form, sample_to_trace
from ulpwatch.engine.tensors import copy_leaves


def export_mode(*, strict: bool) -> Mode:
    return Mode(
        functools.partial(_Exported, strict=strict),
        group=form,
        max_programs=4,
        explain=_explain,
        prepare_from=lambda example, sample: _Exported([sample], strict=strict, example=example),
    )


def _explain(error: Exception, samples: Sequence[Sample]) -> str:
    size = re.match(
        r"Constraints violated \(L\['tensors'\]\[(\d+)\]\.size\(\)\[(\d+)\]", str(error)
    )
    if size is None:
        return f"export failed: {summary(error)}"
    name = samples[0].names[list(samples[0].tensors())[int(size[1])]]
    return f"export specialised dimension {size[2]} of {name}, whose size differs between draws"


def flat_call(sample: Sample) -> Callable[[Sequence[Tensor]], tuple[Any, ...]]:
    """The op as a function from the sample's distinct tensors to its outputs' leaves.

    Every other argument is built in. So neither those, nor the containers around the tensors, have
    to be of types that export can take in and save.
    """
    order = {id(tensor): n for n, tensor in enumerate(sample.tensors().values())}
    places = [order.get(id(leaf)) for leaf in sample.leaves]
    constants = sample.with_fresh_generators(
        [None if isinstance(leaf, Tensor) else leaf for leaf in sample.leaves]
    )
    op, structure = sample.pair.case.op, sample.structure

    def call(tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        leaves = [x if n is None else tensors[n] for n, x in zip(places, constants, strict=True)]
        args, kwargs = pytree.tree_unflatten(leaves, structure)
        return tuple(pytree.tree_leaves(op(*args, **kwargs)))

    return call


class Wrapper(nn.Module):
    """Holds the op's module, if it has one, so that export takes its weights for parameters."""

    def __init__(self, call: Callable[[Sequence[Tensor]], Any], held: nn.Module | None) -> None:
        super().__init__()
        self.call, self.held = call, held

    def forward(self, tensors: tuple[Tensor, ...]) -> Any:
        return self.call(tensors)


class _Exported(Program):
    """An op that has been exported, saved and loaded again."""

    def __init__(
        self, samples: Sequence[Sample], *, strict: bool, example: Sample | None = None
    ) -> None:
        sample, dims = sample_to_trace(samples)
        pair, outputs = sample.pair, eager_outputs(sample)
        self.outputs, self.places = outputs, list(sample.tensors())
        shapes = tuple(dict.fromkeys(dims[i], torch.export.Dim.DYNAMIC) for i in self.places)
        with pair.state.holding(pair.initial):
            exported = torch.export.export(
                Wrapper(flat_call(sample), pair.state.module),
                (tuple(copy_leaves([(example or sample).leaves[i] for i in self.places])),),
                dynamic_shapes=(shapes,) if any(shapes) else None,
                strict=strict,
            )
            torch.export.save(exported, saved := io.BytesIO())
        saved.seek(0)
        module = torch.export.load(saved).module()
        slots = {name.removeprefix("held."): x for name, x in module_slots(module).items()}
        state = HeldTensors({name: x for name, x in slots.items() if name in pair.state.slots})
        super().__init__(module, state)
        if _has_python_backward(outputs):
            self._forward_only("export drops the backward of an autograd.Function")
        elif set(pair.state.trainable()) - set(state.trainable()):
            self._forward_only("export makes a constant of a captured tensor")

    def _forward_only(self, cause: str) -> None:
        self.differentiates = False
        self.notes.append(f"forward only: {cause}")

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        tensors = tuple(
            leaves[i] if self.differentiates else leaves[i].detach() for i in self.places
        )
        return functools.partial(self.function, tensors)

    def name_outputs(self, returned: Any) -> Outputs:
        return self.outputs.holding(returned)


def _has_python_backward(outputs: dict[str, Any]) -> bool:
    """Whether the graph behind the outputs holds an `autograd.Function` that is no custom op's."""
    pending = [x.grad_fn for x in outputs.values() if isinstance(x, Tensor)]
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        is_function = isinstance(node, torch.autograd.function.BackwardCFunction)
        if is_function and not type(node).__name__.startswith("GeneratedBackwardFor"):
            return True
        pending += [parent for parent, _ in node.next_functions]
    return False
