"""The forward graph compiled by AOTInductor into a package, which is then loaded and run."""

from __future__ import annotations

import tempfile

import torch._inductor
from torch.export import ExportedProgram

from ulpwatch.engine.errors import summary
from ulpwatch.engine.modes.base import Mode, form
from ulpwatch.engine.modes.graph import GraphProgram, Runner


def _lower(exported: ExportedProgram) -> Runner:
    with tempfile.TemporaryDirectory(prefix="ulpwatch-aoti-") as folder:
        package = torch._inductor.aoti_compile_and_package(
            exported, package_path=f"{folder}/case.pt2"
        )
        runner: Runner = torch._inductor.aoti_load_package(package)
    return runner


MODE = Mode(
    lambda samples: GraphProgram(samples, _lower, joint=False),
    group=form,
    max_programs=1,
    explain=lambda error, _: f"AOTInductor failed: {summary(error)}",
)
