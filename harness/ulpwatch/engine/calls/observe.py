"""Runs a program on a sample, and records everything that it gave or changed."""

from __future__ import annotations

import functools
import gc
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from ulpwatch.engine.calls.compared import Compared
from ulpwatch.engine.calls.program import Outputs, Program
from ulpwatch.engine.cases.arguments import UPSTREAM, covers
from ulpwatch.engine.cases.sample import Sample, derive_seed, seed_everything
from ulpwatch.engine.device_faults import watching
from ulpwatch.engine.tensors import (
    Convert,
    addresses,
    assign,
    copy_leaves,
    dense,
    inner_tensors,
    same_bits,
)

Role = Literal["output", "gradient", "argument", "state"]
#: What an op may return besides tensors and numbers, and have compared.
Plain = str | bytes | torch.dtype | torch.device | None
DEFAULT_OPTIMIZER = functools.partial(torch.optim.SGD, lr=0.01)
_WORTH_COLLECTING = 2**22


@dataclass(frozen=True)
class ValueKey:
    """Names a value. `source` is the output, argument or piece of state that it belongs to."""

    role: Role
    source: str
    step: int = 1

    def __str__(self) -> str:
        forms = {"gradient": "grad of {}", "argument": "argument {}", "state": "state {}"}
        name = forms.get(self.role, "{}").format(self.source)
        return name if self.step == 1 else f"{name} (step {self.step})"


@dataclass
class Observation:
    """Everything that one run of a program gave or changed.

    Attributes:
        values: Outputs, gradients, and the arguments and state that differ from their start.
        through: The outputs that gradients were sent back through. None if the program could have
            run backward and no output allowed it, so that the reference shows whether one should.
        differentiable: The outputs that they could have been.
        clobbered: The outputs and upstream gradients that backward wrote over, undeclared.
        leaves: The copies of the arguments that the program was given.
        returned: The last step's outputs themselves.
        kept: Copies of those, from before backward.
        compared: What the case's `compare` made of them. `values` holds copies of these.
        hidden: The state that the program does not show, as when export made it a constant.
    """

    steps: int
    leaves: Sequence[Any]
    values: dict[ValueKey, Any] = field(default_factory=dict)
    through: dict[str, torch.dtype] | None = None
    differentiable: list[str] = field(default_factory=list)
    clobbered: list[str] = field(default_factory=list)
    returned: Outputs = field(default_factory=lambda: Outputs.of(()))
    kept: dict[str, Any] = field(default_factory=dict)
    compared: dict[str, Any] = field(default_factory=dict)
    hidden: frozenset[str] = frozenset()


def first_difference(a: Observation, b: Observation) -> ValueKey | None:
    """A value that is not the same in both, to the bit."""
    for key in a.values | b.values:
        if (
            key not in a.values
            or key not in b.values
            or not same_value(a.values[key], b.values[key])
        ):
            return key
    return None


def same_value(x: Any, y: Any) -> bool:
    if isinstance(x, Tensor) and isinstance(y, Tensor):
        return same_bits(x, y)
    return x == y if isinstance(x, Plain) and isinstance(y, Plain) else type(x) is type(y)


def starting_value(sample: Sample, key: ValueKey) -> Tensor | None:
    """What an argument or a piece of state held before the first step."""
    if key.role == "state":
        return sample.pair.initial[key.source]
    if key.role == "argument":
        return dense(sample.leaves[sample.names.index(key.source)])
    return None


def observe(
    program: Program,
    sample: Sample,
    steps: int = 1,
    *,
    through: Mapping[str, torch.dtype] | None = None,
    convert: Convert | None = None,
    into: Sequence[Any] | None = None,
    between: Callable[[], object] | None = None,
) -> Observation:
    """Runs forward, backward and any optimizer, `steps` times, on copies of the sample's leaves.

    Args:
        through: The outputs to send gradients through, with the dtype to round each gradient to.
            By default, every output that requires one.
        convert: Changes the arguments, the state and the upstream gradients on their way in.
        into: An earlier observation's leaves, whose memory is used again.
        between: Called between forward and backward.
    """
    tensors = (*sample.tensors().values(), *sample.pair.initial.values())
    if sum(x.numel() for x in tensors) > _WORTH_COLLECTING:
        gc.collect()  # Torch's pytrees leave cycles that hold the last call's tensors.
    run = _Run(program, sample, through, convert, between)
    with watching(sample.pair.device):
        try:
            return run.all_steps(steps, into, in_graph=False)
        except RuntimeError as error:
            if "leaf Variable" not in str(error):
                raise
        # An in-place op cannot take a leaf that requires a gradient, so give it an inner node.
        return run.all_steps(steps, into, in_graph=True)


class _InnerNode(torch.autograd.Function):
    """An identity in the autograd graph, so that an in-place op is not given a leaf tensor."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        return tensor.data

    @staticmethod
    def backward(ctx: Any, *gradient: Tensor) -> Tensor:
        return gradient[0]


class _Run:
    """One call of `observe` in progress, which records values as its steps go."""

    def __init__(
        self,
        program: Program,
        sample: Sample,
        through: Mapping[str, torch.dtype] | None,
        convert: Convert | None,
        between: Callable[[], object] | None,
    ) -> None:
        self.program, self.sample, self.through, self.between = program, sample, through, between
        self.convert = convert or _unchanged
        self.upstream: dict[str, Tensor | None] = {}
        self.leaves: Sequence[Any] = (
            copy_leaves(sample.leaves, convert) if convert else sample.leaves
        )
        initial = {name: sample.pair.initial[name] for name in program.state.slots}
        self.state = {k: x if inner_tensors(x) else self.convert(x) for k, x in initial.items()}

    def all_steps(self, steps: int, into: Sequence[Any] | None, *, in_graph: bool) -> Observation:
        leaves = copy_leaves(self.leaves) if into is None else _refill(into, self.leaves)
        hidden = frozenset(self.sample.pair.shared) - set(self.program.state.slots)
        seen = Observation(steps, leaves, hidden=hidden)
        case = self.sample.pair.case
        make_optimizer = case.optimizer or (DEFAULT_OPTIMIZER if steps > 1 else None)
        seed_everything(derive_seed(self.sample.seed, "call"))  # Not the inputs' own stream.
        with self.program.state.holding(self.state):
            parameters = list(self.program.state.trainable().values())
            optimizer = make_optimizer(parameters) if make_optimizer and parameters else None
            for step in range(1, steps + 1):
                if self.sample.last_step_only:
                    seen.values.clear()
                for tensor in (*parameters, *(leaves[i] for i in self.sample.tensors())):
                    tensor.grad = None
                self._forward_and_backward(seen, step, _inner(leaves) if in_graph else leaves)
                self._record_gradients(seen, step)
                if optimizer is not None:
                    with self.program.context():
                        optimizer.step()
                self._record_changes(seen, step)
        return seen

    def _forward_and_backward(self, seen: Observation, step: int, leaves: Sequence[Any]) -> None:
        returned = seen.returned = self.program.forward(self.sample, leaves)
        seen.kept = {name: _snapshot(value) for name, value in returned.items()}
        compared = Compared(self.program, self.sample, returned)
        outputs = seen.compared = compared.outputs
        for name, value in outputs.items():
            kept = seen.kept[name] if outputs is returned else _snapshot(value)
            seen.values[ValueKey("output", name, step)] = kept
        if self.between is not None:
            self.between()
        seen.differentiable = compared.differentiable
        upstream = self._upstream(outputs, seen.differentiable)
        if seen.differentiable or not self.program.differentiates:
            seen.through = {name: outputs[name].dtype for name in upstream}
        if upstream:
            self._backward(seen, compared.gradients(upstream))

    def _backward(self, seen: Observation, upstream: dict[str, Tensor]) -> None:
        sample, returned = self.sample, seen.returned
        laid_out = map(sample.lay_out_upstream or _unchanged, upstream.values())
        sent = dict(zip(upstream, copy_leaves(list(laid_out)), strict=True))
        self.program.backward([returned[name] for name in sent], list(sent.values()))
        # An in-place op returns its argument, which it may then write over under either name.
        free = [
            x
            for n, x in zip(sample.names, seen.leaves, strict=True)
            if covers(sample.overwrites, n)
        ]
        for name in sent:
            if not same_bits(sent[name], upstream[name]):
                seen.clobbered.append(UPSTREAM + name)
            is_free = any(addresses(x) & addresses(returned[name]) for x in free)
            if not is_free and not same_bits(returned[name], seen.kept[name]):
                seen.clobbered.append(name)
        seen.clobbered = [name for name in seen.clobbered if not covers(sample.overwrites, name)]

    def _upstream(self, outputs: dict[str, Any], names: Collection[str]) -> dict[str, Tensor]:
        for name in names:
            if name not in self.upstream and (self.through is None or name in self.through):
                output = outputs[name]
                dtype = output.dtype if self.through is None else self.through[name]
                made = self.sample.upstream(self.sample, name, output.shape, dtype)
                if made is not None:
                    made = copy_leaves([made], self.convert)[0].to(output.dtype)
                self.upstream[name] = made
        return {name: x for name in names if (x := self.upstream.get(name)) is not None}

    def _record_gradients(self, seen: Observation, step: int) -> None:
        sources = {self.sample.names[i]: seen.leaves[i] for i in self.sample.tensors()}
        for name, tensor in self.program.state.trainable().items():
            if name in self.sample.pair.shared:
                sources[f"self.{name}" if name in sources else name] = tensor
        for name, tensor in sources.items():
            if tensor.requires_grad and tensor.grad is not None:
                seen.values[ValueKey("gradient", name, step)] = _snapshot(tensor.grad)

    def _record_changes(self, seen: Observation, step: int) -> None:
        for i in self.sample.tensors():
            if covers(self.sample.overwrites, self.sample.names[i]):
                continue
            if not same_bits(seen.leaves[i], self.leaves[i]):
                seen.values[ValueKey("argument", self.sample.names[i], step)] = _snapshot(
                    seen.leaves[i]
                )
        for name in self.sample.pair.shared:
            if slot := self.program.state.slots.get(name):
                now = slot.current()
                if not isinstance(now, Tensor) or not same_bits(now, self.state[name]):
                    seen.values[ValueKey("state", name, step)] = _snapshot(now)


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


def _snapshot(value: Any) -> Any:
    return dense(value).clone() if isinstance(value, Tensor) else value


def _inner(leaves: Sequence[Any]) -> list[Any]:
    nodes = {id(x): x for x in leaves if isinstance(x, Tensor) and x.requires_grad}
    apply: Callable[[Tensor], Tensor] = _InnerNode.apply
    nodes = {key: apply(tensor) for key, tensor in nodes.items()}
    return [nodes.get(id(leaf), leaf) for leaf in leaves]


def _refill(buffers: Sequence[Any], leaves: Sequence[Any]) -> list[Any]:
    pairs = list(zip(buffers, leaves, strict=True))
    with torch.no_grad():
        for buffer, leaf in pairs:
            if isinstance(leaf, Tensor):
                assign(buffer, leaf)
    return [buffer if isinstance(leaf, Tensor) else leaf for buffer, leaf in pairs]
