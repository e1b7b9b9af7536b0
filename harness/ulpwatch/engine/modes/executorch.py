"""The joint graph, or the forward one where there are no gradients, on the ExecuTorch runtime."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable, Sequence

from torch import Tensor
from torch.export import ExportedProgram

from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Unsupported, summary
from ulpwatch.engine.modes.base import Mode, form
from ulpwatch.engine.modes.graph import GraphProgram, Runner


def _prepare(samples: Sequence[Sample]) -> Program:
    if importlib.util.find_spec("executorch") is None:
        raise Unsupported("the executorch package is not installed")
    if samples[0].pair.device.type != "cpu":
        raise Unsupported("the ExecuTorch runtime runs on the CPU")
    return GraphProgram(samples, _lower, joint=True, bounded=True)


def _lower(exported: ExportedProgram) -> Runner:
    from executorch import exir
    from executorch.runtime import Runtime

    runtime = Runtime.get()
    edge = exir.to_edge(exported, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False))
    try:
        lowered = edge.to_executorch()
    except RuntimeError as error:
        if not (lacking := re.match(r"Missing out variants: \{(.*)\}", str(error))):
            raise
        raise _no_kernel(re.findall(r"'(.+?)'", lacking[1])) from None
    operators = lowered.executorch_program.execution_plan[0].operators
    needed = {f"{op.name}.{op.overload}" if op.overload else op.name for op in operators}
    if missing := needed - set(runtime.operator_registry.operator_names):
        raise _no_kernel(missing)
    program = runtime.load_program(lowered.buffer)
    method = program.load_method("forward")

    def run(inputs: Sequence[Tensor], _keeps_alive: object = program) -> Sequence[Tensor]:
        return list(method.execute(inputs))

    return run


def _no_kernel(names: Iterable[str]) -> Unsupported:
    return Unsupported(f"the ExecuTorch runtime has no kernel for {', '.join(sorted(names))}")


MODE = Mode(
    _prepare,
    group=form,
    explain=lambda error, _: f"ExecuTorch failed: {summary(error)}",
    trains=3,
    timed=False,
)
