"""A benchmark's case, made ready to be timed in one mode."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.bench import cores, kernel_timing, timing
from ulpwatch.engine.bench.rotation import ROTATION, samples_of
from ulpwatch.engine.calls.observe import observe
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.cases.sample import Sample
from ulpwatch.engine.check import explained
from ulpwatch.engine.errors import Unsupported
from ulpwatch.engine.modes.base import Mode
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.tensors import copy_leaves, dense, digest
from ulpwatch.names import call_of, kernels_of
from ulpwatch.verdict.paired_stats import interquartile_mean

_HASHED_ELEMENTS = 4096


class Workload:
    """A benchmark's op, prepared in one mode, with the sets of inputs that it is timed on.

    Attributes:
        seen: What the first call gave.
    """

    def __init__(self, draws: Draws, mode: Mode, inputs_file: Path | None = None) -> None:
        if mode.instead_of_judging:
            raise Unsupported("this mode is for checks, so it is not timed")
        if not mode.timed:
            raise Unsupported("this mode runs forward and backward as one, so it is not timed")
        self.samples = samples_of(draws, mode, inputs_file)
        with explained(mode, self.samples):
            started = time.perf_counter()
            self.program = mode.prepare(self.samples)
            self.seen = observe(self.program, self.samples[0])
            self.seconds_to_prepare = time.perf_counter() - started
        self.directions = ("forward", "backward") if self.seen.through else ("forward",)

    def setup(self, program: Program, direction: str) -> timing.Setup:
        rotation = [sample for sample in self.samples if sample.label == self.samples[0].label]
        through = self.program.differentiable(self.seen.returned)
        return _setup(program, rotation, through if direction == "backward" else None)

    def fingerprint(self) -> str:
        """A hash of some input elements. Two commits' times are comparable if it is equal."""

        def parts() -> Iterator[Any]:
            for leaf in self.samples[0].leaves:
                if isinstance(leaf, Tensor):
                    yield str(leaf.shape)
                    leaf = dense(leaf).reshape(-1)[:: 1 + leaf.numel() // _HASHED_ELEMENTS]
                yield leaf

        return digest(parts())


class Stopwatch:
    """Times a workload a few calls at a time, so that another process's can take turns with it.

    Attributes:
        batches: For each direction, and for its kernels on a GPU, how many calls to time at once.
        core: The core on which each turn starts, if any.
    """

    def __init__(self, workload: Workload) -> None:
        self.core: int | None = None
        self.program, self.device = workload.program, workload.samples[0].pair.device
        self.setups = {name: workload.setup(self.program, name) for name in workload.directions}
        with self.program.context():
            self.batches = {k: timing.warm_up(s, self.device) for k, s in self.setups.items()}
        if kernel_timing.applies_to(self.device):
            self.batches |= {kernels_of(name): count for name, count in self.batches.items()}

    def turn(self, direction: str, batch: int) -> float:
        """Seconds a call. Neither average counts the first calls, which wake the device."""
        setup = self.setups[call_of(direction)]
        if self.core is not None:
            cores.move_to(self.core)
        with self.program.context():
            if direction not in self.setups:
                calls = kernel_timing.record(setup, batch, self.device)
                return interquartile_mean(list(map(kernel_timing.busy_seconds, calls)))
            # A CPU's speed wanders within milliseconds, so short turns cancel more of that.
            count = 1 if batch == 1 and self.device.type == "cpu" else ROTATION
            times = (timing.time_batch(setup, batch, self.device) for _ in range(count))
            return statistics.median(times)


def _setup(program: Program, rotation: Sequence[Sample], through: list[str] | None) -> timing.Setup:
    inputs = [(sample, copy_leaves(sample.leaves)) for sample in rotation]
    turns = itertools.cycle([(s, leaves, program.bind(s, leaves)) for s, leaves in inputs])
    upstream: dict[tuple[Sample, str], Any] = {}

    def setup() -> Callable[[], object]:
        sample, leaves, forward = next(turns)
        if sample.overwrites:  # Or the values would drift from call to call.
            leaves = copy_leaves(sample.leaves)
            forward = program.bind(sample, leaves)
        if through is None:
            return forward
        outputs = program.name_outputs(forward())
        names = [name for name in through if name in program.differentiable(outputs)]
        for name in names:
            if (sample, name) not in upstream:
                like = outputs[name]
                upstream[sample, name] = sample.upstream(sample, name, like.shape, like.dtype)
        sources = [x for x in leaves if isinstance(x, Tensor) and x.requires_grad]
        # Unlike `backward`, this does not spend time adding to the last call's gradients.
        return functools.partial(
            torch.autograd.grad,
            [outputs[name] for name in names],
            [*sources, *program.state.trainable().values()],
            [upstream[sample, name] for name in names],
            allow_unused=True,
        )

    return setup
