"""A case as one pure graph: state, arguments and upstream gradients in, everything it gives out.

`torch.export` alone would drop the backward of an `autograd.Function`. So forward and backward are
first traced together through autograd, and that graph is what gets exported.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import Dim, ExportedProgram
from torch.fx.experimental import symbolic_shapes as symbolic
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils.stateless import _reparametrize_module

from ulpwatch.engine.calls.program import Outputs, Program, requiring_gradients
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.cases.state import HeldTensors, Slot
from ulpwatch.engine.errors import Fault, Unsupported
from ulpwatch.engine.modes.base import eager_outputs, sample_to_trace
from ulpwatch.engine.modes.exporting import Wrapper, flat_call
from ulpwatch.engine.tensors import same_bits

Runner = Callable[[tuple[Tensor, ...]], Sequence[Tensor]]
#: Makes a runner from an exported graph.
Lower = Callable[[ExportedProgram], Runner]


class GraphProgram(Program):
    """Runs the graph in `forward`, and hands over its gradients and changes as autograd would.

    Args:
        joint: Whether the graph holds backward too.
        bounded: Whether dynamic sizes need an upper bound, for a runtime that plans its memory.
    """

    def __init__(
        self, samples: Sequence[Sample], lower: Lower, *, joint: bool, bounded: bool = False
    ) -> None:
        sample, _ = sample_to_trace(samples)
        self.pair = pair = sample.pair
        owned = {name: slot for name, slot in pair.state.slots.items() if slot.owner is not None}
        if joint and pair.captures_gradients():
            raise Unsupported("the op captured a tensor that needs a gradient; pass it in args")
        self.places, self.outputs = list(sample.tensors()), eager_outputs(sample)
        self.through = requiring_gradients(self.outputs) if joint else []
        slots = {
            name: Slot(pair.initial[name].clone().requires_grad_(slot.tensor.requires_grad))
            for name, slot in owned.items()
        }
        super().__init__(lambda: None, HeldTensors(slots), differentiates=joint)
        self.pending: Callable[[dict[int, Tensor]], None] = lambda upstream: None
        self.gradients: list[int] = []  # Which inputs the graph gives a gradient for,
        self.changes: list[int] = []  # and which a new value.
        self.function = lower(self._export(sample, samples, bounded))

    def _sources(self, leaves: Sequence[Any]) -> list[Tensor]:
        return [
            *(slot.tensor for slot in self.state.slots.values()),
            *(leaves[i] for i in self.places),
        ]

    def _inputs(self, sample: Sample, leaves: Sequence[Any]) -> tuple[Tensor, ...]:
        like = eager_outputs(sample) if self.through else {}
        upstream = [sample.upstream(sample, n, like[n].shape, like[n].dtype) for n in self.through]
        tensors = (*self._sources(leaves), *(x for x in upstream if x is not None))
        return tuple(tensor.detach().contiguous() for tensor in tensors)

    def _export(self, sample: Sample, samples: Sequence[Sample], bounded: bool) -> ExportedProgram:
        inputs = self._inputs(sample, sample.leaves)
        shapes = [[x.shape for x in self._inputs(other, other.leaves)] for other in samples]
        largest = [
            {
                dim: max(shape[n][dim] for shape in shapes)
                for dim, size in enumerate(tensor.shape)
                if size > 1 and any(shape[n][dim] != size for shape in shapes)
            }
            for n, tensor in enumerate(inputs)
        ]
        mode = FakeTensorMode(shape_env=symbolic.ShapeEnv(), allow_non_fake_inputs=True)
        fakes = [_fake(mode, x.clone(), dims) for x, dims in zip(inputs, largest, strict=True)]
        step = self._step(sample)
        with self.pair.state.holding(self.pair.initial):
            # A first, real call shows which inputs change. Fake tensors cannot.
            after = step([x.clone() for x in inputs], every_input=True)
            after = after[len(after) - len(self._sources(sample.leaves)) :]
            self.changes = [n for n, x in enumerate(after) if not same_bits(x, inputs[n])]
            graph = make_fx(
                lambda *tensors: step(tensors), tracing_mode="symbolic", _allow_non_fake_inputs=True
            )(*fakes)
        for fake, dims in zip(fakes, largest, strict=True):
            if any(symbolic.is_concrete_int(fake.shape[dim]) for dim in dims):
                raise Fault("export", "tracing specialised a size that differs between draws")
        dynamic = tuple(
            {dim: Dim.DYNAMIC(max=top) if bounded else Dim.DYNAMIC for dim, top in dims.items()}
            for dims in largest
        )
        return torch.export.export(
            Wrapper(lambda tensors: tuple(graph(*tensors)), None),
            (tuple(x.clone() for x in inputs),),
            dynamic_shapes=(dynamic,) if any(dynamic) else None,
            strict=False,
        )

    def _step(self, sample: Sample) -> Callable[..., list[Tensor]]:
        module = self.pair.state.module
        wrapper = Wrapper(flat_call(sample), module)
        needs = [bool(self.through) and x.requires_grad for x in self._sources(sample.leaves)]
        names = [f"held.{name}" for name in self.state.slots]

        def step(inputs: Sequence[Tensor], *, every_input: bool = False) -> list[Tensor]:
            roots = [x.detach().requires_grad_(n) for x, n in zip(inputs, needs, strict=False)]
            # The graph must not write to its inputs, so whatever the op may change is a copy.
            work = [
                x.clone() if every_input or n in self.changes else x for n, x in enumerate(roots)
            ]
            state = dict(zip(names, work, strict=False))
            gradients: list[Tensor] = []
            with torch.enable_grad(), _reparametrize_module(wrapper, state):
                outputs = dict(zip(self.outputs, wrapper(tuple(work[len(names) :])), strict=True))
                if self.through:
                    wanted = [n for n, need in enumerate(needs) if need]
                    found = torch.autograd.grad(
                        [outputs[name] for name in self.through],
                        [roots[n] for n in wanted],
                        inputs[len(roots) :],
                        allow_unused=True,
                    )
                    self.gradients = [
                        n for n, x in zip(wanted, found, strict=True) if x is not None
                    ]
                    gradients = [x for x in found if x is not None]
            work[: len(names)] = state.values()
            changed = work if every_input else [work[n] for n in self.changes]
            tensors = [x for x in outputs.values() if isinstance(x, Tensor)]
            return [x.detach() for x in (*tensors, *gradients, *changed)]

        return step

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        return functools.partial(self.function, self._inputs(sample, leaves))

    def name_outputs(self, returned: Any) -> Outputs:
        tensors = iter(returned)
        values = self.outputs.values()
        return self.outputs.holding(next(tensors) if isinstance(x, Tensor) else x for x in values)

    def forward(self, sample: Sample, leaves: Sequence[Any]) -> Outputs:
        inputs = [x.clone() for x in self._inputs(sample, leaves)]
        returned = [x.clone() for x in self.function(tuple(inputs))]
        outputs, sources = self.name_outputs(returned), self._sources(leaves)
        count = sum(isinstance(x, Tensor) for x in outputs.values())
        for n, value in zip(self.changes, returned[count + len(self.gradients) :], strict=True):
            sources[n].data.copy_(value)

        def hand_over(upstream: dict[int, Tensor]) -> None:
            gradients = returned[count:]
            if self.pair.case.compare is not None:  # Only now is the upstream gradient known.
                given = [outputs[name] for name in self.through]
                given = [upstream.get(id(x), torch.zeros_like(x)) for x in given]
                gradients = self.function((*inputs[: len(sources)], *given))[count:]
            for n, gradient in zip(self.gradients, gradients, strict=False):
                sources[n].grad = gradient

        self.pending = hand_over
        return outputs

    def differentiable(self, outputs: dict[str, Any]) -> list[str]:
        return self.through

    def backward(self, outputs: Sequence[Tensor], upstream: Sequence[Tensor]) -> None:
        self.pending(dict(zip(map(id, outputs), upstream, strict=True)))


def _fake(mode: FakeTensorMode, tensor: Tensor, dynamic: dict[int, int]) -> Tensor:
    kinds = symbolic.DimDynamic
    sizes = [kinds.DYNAMIC if dim in dynamic else kinds.STATIC for dim in range(tensor.dim())]
    return mode.from_tensor(tensor, symbolic_context=symbolic.StatelessSymbolicContext(sizes))
