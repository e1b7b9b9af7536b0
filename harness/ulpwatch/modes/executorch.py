"""The joint graph, or the forward one where there are no gradients, on the ExecuTorch runtime."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence

from torch.export import ExportedProgram

from ulpwatch.engine.errors import Unsupported, summary
from ulpwatch.engine.graph import GraphProgram, Runner
from ulpwatch.engine.mode import Mode, form
from ulpwatch.engine.program import Program
from ulpwatch.engine.sample import Sample


def _prepare(samples: Sequence[Sample]) -> Program:
    if importlib.util.find_spec("executorch") is None:
        raise Unsupported("the executorch package is not installed")
    if samples[0].subject.device.type != "cpu":
        raise Unsupported("the ExecuTorch runtime runs on the CPU")
    return GraphProgram(samples, _lower, joint=True, bounded=True)


def _lower(exported: ExportedProgram) -> Runner:
    from executorch import exir
    from executorch.runtime import Runtime

    runtime = Runtime.get()
    edge = exir.to_edge(exported, compile_config=exir.EdgeCompileConfig(_check_ir_validity=False))
    available = {name.partition(".")[0] for name in runtime.operator_registry.operator_names}
    schemas = [getattr(n.target, "_schema", None) for n in edge.exported_program().graph.nodes]
    needed = {schema.name for schema in schemas if schema and "Tensor" in str(schema.returns)}
    if missing := sorted(needed - available):
        raise Unsupported(f"the ExecuTorch runtime has no kernel for {', '.join(missing)}")
    program = runtime.load_program(edge.to_executorch().buffer)
    method = program.load_method("forward")

    def run(inputs: Sequence[object], _owner: object = program) -> Sequence[object]:
        return list(method.execute(inputs))

    return run  # type: ignore[return-value]


MODE = Mode(
    _prepare,
    group=form,
    explain=lambda error, _: f"ExecuTorch failed: {summary(error)}",
    trains=3,
    timed=False,
)
