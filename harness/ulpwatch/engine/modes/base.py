"""What a mode is, and what the tracing modes share."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from torch import Tensor

from ulpwatch.engine.calls.program import Outputs, Program, eager_program
from ulpwatch.engine.cases.pairing import built_in
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.errors import Fault, summary
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.tensors import copy_leaves, digest
from ulpwatch.report import Measurement

#: For each leaf, the dimensions whose size differs between draws.
DynamicDims = list[set[int]]
Stage = Callable[[str], None]


def _raised(error: Exception, samples: Sequence[Sample]) -> str:
    return f"the op raised {summary(error)}"


@dataclass(frozen=True)
class Mode:
    """A way to execute a case, such as eagerly or compiled. Each mode's module has one, as `MODE`.

    Attributes:
        prepare: Makes one program that serves all of the given samples. They share one op.
        group: Samples that this gives equal values for share a program.
        max_programs: How many programs to make beyond those that the `Dynamic` values call for.
        explain: Describes an exception from preparing or running a program.
        blame: Names the layer that a wrong value comes from, given a test of a program.
        prepare_from: Makes a program for the second sample by tracing the first, whose leaves
            lie at the same positions. Only the modes whose programs keep no guards have it.
        trains: The steps that a module is trained for when its case asks for no number.
        probes: Whether the probes run.
        timed: Whether a benchmark can time forward and backward apart.
        instead_of_judging: Gives a check's result in a way of its own, with no reference. It is
            given the draws, a result that passes so far, and a function to announce each stage.
    """

    prepare: Callable[[Sequence[Sample]], Program]
    group: Callable[[Sample], Hashable] = lambda sample: sample.pair
    max_programs: int = 2
    explain: Callable[[Exception, Sequence[Sample]], str] = _raised
    blame: Callable[[Sequence[Sample], Callable[[Program], bool]], str] | None = None
    prepare_from: Callable[[Sample, Sample], Program] | None = None
    trains: int = 1
    probes: bool = False
    timed: bool = True
    instead_of_judging: Callable[[Draws, Measurement, Stage], Measurement] | None = None

    def groups(self, samples: Sequence[Sample], period: int) -> list[list[Sample]]:
        groups: dict[Hashable, list[Sample]] = {}
        for sample in samples:
            groups.setdefault(self.group(sample), []).append(sample)
        return list(groups.values())[: max(self.max_programs, period)]


def load_mode(name: str) -> Mode:
    mode: Mode = importlib.import_module(f"ulpwatch.engine.modes.{name}").MODE
    return mode


def form(sample: Sample) -> Hashable:
    """Everything about a sample's arguments but their sizes and their tensors' values."""
    leaves = tuple(
        (x.dtype, x.dim(), x.requires_grad) if isinstance(x, Tensor) else digest(built_in(x))
        for x in sample.leaves
    )
    return sample.pair, repr(sample.structure), leaves


def dynamic_dims(samples: Sequence[Sample]) -> DynamicDims:
    first = samples[0]
    alike = [sample for sample in samples if sample.names == first.names]
    dims: DynamicDims = []
    for i, leaf in enumerate(first.leaves):
        rank = leaf.dim() if isinstance(leaf, Tensor) else 0
        shapes = [x.shape for sample in alike if isinstance(x := sample.leaves[i], Tensor)]
        shapes = [shape for shape in shapes if len(shape) == rank]
        dims.append({d for d in range(rank) if len({shape[d] for shape in shapes}) > 1})
    return dims


def sample_to_trace(samples: Sequence[Sample]) -> tuple[Sample, DynamicDims]:
    """The first sample with the fewest dynamic sizes of 0 or 1, on which tracing specialises."""
    dims = dynamic_dims(samples)

    def small(sample: Sample) -> int:
        return sum(sample.leaves[i].shape[d] < 2 for i, ds in enumerate(dims) for d in ds)

    sample = min(samples, key=small)
    return sample, [{d for d in ds if sample.leaves[i].shape[d] > 1} for i, ds in enumerate(dims)]


def eager_outputs(sample: Sample) -> Outputs:
    """The outputs of an eager forward call, which tell a tracing mode what to expect."""
    program = eager_program(sample)
    with program.state.holding(sample.pair.initial):
        leaves = copy_leaves(sample.leaves)
        try:
            try:
                return program.forward(sample, leaves)
            except RuntimeError as error:
                if "leaf Variable" not in str(error):
                    raise
                leaves = [x.clone() if isinstance(x, Tensor) else x for x in sample.leaves]
                return program.forward(sample, leaves)
        except Exception as error:
            raise Fault("op", f"in eager too, the op raised {summary(error)}") from error
