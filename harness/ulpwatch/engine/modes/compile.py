"""`torch.compile` with Inductor and `fullgraph=True`, replayed on fresh data and other sizes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
import torch._dynamo
from torch import Tensor

from ulpwatch.engine.calls.observe import observe
from ulpwatch.engine.calls.program import Outputs, Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.environment import forget_compiled_graphs
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.modes.base import Mode, dynamic_dims, eager_outputs, form

#: Each backend, with the layer that it adds to the one before.
_LAYERS = {"eager": "Dynamo", "aot_eager": "AOTAutograd", "inductor": "Inductor"}

_SETTINGS = {
    "capture_scalar_outputs": True,
    "capture_dynamic_output_shape_ops": True,
    "recompile_limit": 64,
}


class _Compiled(Program):
    """An op under `torch.compile` with one backend. It counts compiles, to notice a recompile."""

    def __init__(self, samples: Sequence[Sample], backend: str) -> None:
        torch._dynamo.reset()
        forget_compiled_graphs()
        self.samples, self.backend = samples, backend
        self.dims = dynamic_dims(samples)
        self.compiles = 0
        self.known: set[Hashable] = set()
        self.recompiled: str | None = None
        op, inner = samples[0].pair.case.op, torch._dynamo.lookup_backend(backend)

        def counting(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Any:
            compiled = inner(graph, inputs)  # Dynamo may restart from in here, which is no compile.
            self.compiles += 1
            return compiled

        def call(*args: Any, **kwargs: Any) -> Any:  # Dynamo skips a bare op from torch itself.
            return op(*args, **kwargs)

        # A float that varies is traced as a symbol, as it is in a model with any dynamic size.
        floats = {tuple(x for x in s.leaves if isinstance(x, float)) for s in samples}
        super().__init__(
            torch.compile(call, backend=counting, fullgraph=True, dynamic=len(floats) > 1 or None),
            samples[0].pair.state,
            context=lambda: torch._dynamo.config.patch(_SETTINGS),
        )

    def bind(self, sample: Sample, leaves: Sequence[Any]) -> Callable[[], Any]:
        if sample.names == self.samples[0].names:
            for leaf, dims in zip(leaves, self.dims, strict=True):
                for dim in dims:
                    if isinstance(leaf, Tensor) and dim < leaf.dim() and leaf.shape[dim] > 1:
                        torch._dynamo.mark_dynamic(leaf, dim)
        return super().bind(sample, leaves)

    def forward(self, sample: Sample, leaves: Sequence[Any]) -> Outputs:
        before = self.compiles
        outputs = super().forward(sample, leaves)
        # Sizes of 0 and 1, Python scalars and the state's own guards each earn a compile.
        sizes = [min(n, 2) for x in leaves if isinstance(x, Tensor) for n in x.shape]
        kind = (form(sample), *sizes)
        if self.compiles > before and kind in self.known and sample not in self.known:
            self._recompiled(sample)
        self.known |= {kind, sample}
        return outputs

    def _recompiled(self, sample: Sample) -> None:
        where = f"at {sample.label}" if sample.label else "on fresh data"
        if self.backend != "inductor":
            raise Fault("recompile", f"it recompiles {where}, so it is specialised on a size")
        self.recompiled = where

    def finish(self) -> None:
        """Inductor adds guards on sizes for its own tuning, which are not the op's doing."""
        if self.recompiled is not None:
            for backend in ("eager", "aot_eager"):
                _replay(self.samples, backend)
            self.notes.append(f"Inductor recompiles {self.recompiled} for a guard of its own")


def _replay(samples: Sequence[Sample], backend: str) -> None:
    program = _Compiled(samples, backend)
    try:
        for sample in samples:
            observe(program, sample)
    except Fault as fault:
        raise Fault(fault.name, f"{_LAYERS[backend]}: {fault}") from None


def _explain(error: Exception, samples: Sequence[Sample]) -> str:
    """Names the first layer that fails."""
    for sample in samples:
        eager_outputs(sample)
    for backend in ("eager", "aot_eager"):
        try:
            _replay(samples, backend)
        except Fault as fault:
            return str(fault)
        except Exception as earlier:
            return _failed(backend, earlier)
    return _failed("inductor", error)


def _explain_tracing(error: Exception, samples: Sequence[Sample]) -> str:
    is_of_dynamo = isinstance(error, torch._dynamo.exc.TorchDynamoException)
    is_of_backend = isinstance(error, torch._dynamo.exc.BackendCompilerFailed)
    return _failed("eager" if is_of_dynamo and not is_of_backend else "aot_eager", error)


def _failed(backend: str, error: Exception) -> str:
    if isinstance(error, torch.fx.experimental.symbolic_shapes.ConstraintViolationError):
        return f"{_LAYERS[backend]} failed, as a dynamic size is specialised: {summary(error)}"
    if isinstance(error, torch._dynamo.exc.Unsupported):
        return f"{_LAYERS[backend]} failed at a graph break: {summary(error)}"
    return f"{_LAYERS[backend]} failed: {summary(getattr(error, 'inner_exception', error))}"


def _blame(samples: Sequence[Sample], is_wrong: Callable[[Program], bool]) -> str:
    for backend in ("eager", "aot_eager"):
        if is_wrong(_Compiled(samples, backend)):
            return _LAYERS[backend]
    return _LAYERS["inductor"]


MODE = Mode(lambda samples: _Compiled(samples, "inductor"), explain=_explain, blame=_blame)
#: It traces forward and backward as the mode does, and generates no code, which takes far longer.
WITHOUT_INDUCTOR = Mode(lambda samples: _Compiled(samples, "aot_eager"), explain=_explain_tracing)
