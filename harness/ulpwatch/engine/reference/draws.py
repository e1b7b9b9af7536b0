"""Calls a check's function under its seeds, as often as its outputs need."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.cases.grid import CaseSpec, text_form
from ulpwatch.engine.cases.pairing import OpPair, signature
from ulpwatch.engine.cases.sample import Sample, derive_seed, make_sample, seed_everything
from ulpwatch.engine.errors import Fault, Unsupported, summary
from ulpwatch.engine.reference import evaluate
from ulpwatch.engine.reference.expectation import Expectation, expect
from ulpwatch.engine.reference.subsample import large_values
from ulpwatch.engine.reference.ties import whole_numbers
from ulpwatch.engine.tensors import digest
from ulpwatch.names import DEVICES, MODES, PROBES, unknown_name
from ulpwatch.suite import Case

#: Draws are pooled until the smallest output has this many elements, within the two limits below.
WANTED_ELEMENTS = 8192
MAX_DRAWS = 24
#: In the units of `Fp64.work`, for one evaluation of each draw. It comes to a few seconds.
WORK_LIMIT = 60_000_000


@contextmanager
def _filling_empty_tensors() -> Iterator[None]:
    """An output buffer from `torch.empty` holds NaN, so that a case's inputs never vary."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(enabled, warn_only=warn_only)


class Draws:
    """The samples of one case, and what is expected of them. Every mode shares them.

    Attributes:
        first_answer: A hash of the reference's answer for the first sample, once they are `pooled`.
    """

    def __init__(self, spec: CaseSpec, device: torch.device, seed: int) -> None:
        self.spec, self.device, self.seed = spec, device, seed
        self.case, self.first_answer = self._build(0), ""
        self._samples: list[Sample] = []
        self._pairs: dict[str, OpPair] = {}
        self._expected: dict[tuple[object, ...], tuple[str, Expectation]] = {}
        self._validate()

    def require_device(self) -> None:
        case, device = self.case, self.device
        if case.device is not None and torch.device(case.device).type != device.type:
            raise Unsupported(f"it needs a {case.device} device, and this is {device.type}")
        if case.capability is not None and (
            device.type != "cuda" or torch.cuda.get_device_capability(device) < case.capability
        ):
            wanted = ".".join(map(str, case.capability))
            raise Unsupported(f"it needs CUDA compute capability {wanted} or higher")

    def first(self, count: int) -> list[Sample]:
        while (draw := len(self._samples)) < count:
            case = self._build(draw) if draw else self.case
            built_in = signature(case)
            if built_in not in self._pairs:
                self._pairs[built_in] = OpPair(case, self.device)
            label = ", ".join(f"{k}={text_form(x)}" for k, x in self.spec.chosen(draw).items())
            self._samples.append(make_sample(self._pairs[built_in], case, self._seed(draw), label))
        return self._samples[:count]

    @cached_property
    def pooled(self) -> list[Sample]:
        """Enough samples for steady figures. How many does not depend on the op."""
        least = self.spec.period + 1  # Every `Dynamic` value, and the first again on fresh data.
        seen, work = evaluate.in_fp64(self.first(1)[0], self.case.steps)
        self.first_answer = digest(seen.values.values())
        sizes = [x.numel() for x in seen.values.values() if isinstance(x, Tensor) and x.numel()]
        wanted = max(3, math.ceil(WANTED_ELEMENTS / min(sizes, default=WANTED_ELEMENTS)))
        if self.case.random:
            return self.first(max(least, MAX_DRAWS))
        samples = self.first(max(least, min(wanted, MAX_DRAWS, WORK_LIMIT // max(work, 1))))
        # Fixed inputs repeated would pass for more evidence than they are.
        distinct = {(id(s.pair), digest(s.leaves)): s for s in reversed(samples)}
        return [s for i, s in enumerate(samples) if i < least or s in distinct.values()]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the inputs, by which two commits' figures are known to be comparable."""
        samples = self.first(self.spec.period)
        pair = samples[0].pair
        state = [pair.initial[name] for name in pair.shared]
        return digest([*state, *(leaf for sample in samples for leaf in sample.leaves)])

    def expected(self, sample: Sample, like: Observation) -> Expectation:
        key = (sample, like.steps, repr(like.through), digest(whole_numbers(like).values()))
        bits = digest(large_values(like))  # A subsample is chosen by the op's own errors.
        if key not in self._expected or self._expected[key][0] != bits:
            self._expected[key] = bits, expect(sample, like, remembered=True)
        return self._expected[key][1]

    def with_parameters(self, changed: Mapping[str, Any]) -> Case:
        """The case that the check's function gives for other parameters. It raises a `Fault`."""
        return self._build(0, changed)

    def _seed(self, draw: int) -> int:
        return derive_seed(self.spec.name, self.seed, draw)

    def _build(self, draw: int, changed: Mapping[str, Any] | None = None) -> Case:
        seed_everything(self._seed(draw))
        try:
            with _filling_empty_tensors():
                values = self.spec.values | self.spec.chosen(draw) | dict(changed or {})
                case = self.spec.declaration.build(**values)
        except Exception as error:
            raise Fault("suite", f"{self.spec.check}() raised {summary(error)}") from error
        if not isinstance(case, Case):
            raise Fault("suite", f"{self.spec.check}() gave a {type(case).__name__}, not a Case")
        return case

    def _validate(self) -> None:
        known = self.case.known_failure
        marked = () if isinstance(known, str | None) else known
        modes = [*(self.case.modes or ()), *(name for name in marked if name not in DEVICES)]
        for what, names, allowed in [
            ("mode", modes, MODES),
            ("probe", self.case.skip_probes, PROBES),
            ("device", [self.case.device or "cpu"], DEVICES),
        ]:
            for name in names:
                if name not in allowed:
                    raise Fault("suite", f"the case names an {unknown_name(what, name, allowed)}")
