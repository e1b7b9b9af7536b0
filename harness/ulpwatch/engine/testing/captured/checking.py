"""Answers `CheckCall`: runs a test as far as its call of an op, and checks that call there."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import pytest
from torch import Tensor

from ulpwatch.engine.calls.observe import Observation
from ulpwatch.engine.calls.variant import Variant, call
from ulpwatch.engine.cases.sample import Sample, derive_seed
from ulpwatch.engine.device_faults import DeviceFault
from ulpwatch.engine.errors import summary
from ulpwatch.engine.judge.assessment import Assessment
from ulpwatch.engine.kernels.calls import Kernels
from ulpwatch.engine.kernels.package import Package
from ulpwatch.engine.tensors import dtype_name
from ulpwatch.engine.testing.captured.agreement import Agreement
from ulpwatch.engine.testing.captured.capture import sample_of
from ulpwatch.engine.testing.captured.eager import try_variants
from ulpwatch.engine.testing.captured.reach import Reached, are_real, is_trivial
from ulpwatch.engine.testing.captured.trials import Trials
from ulpwatch.engine.variants.triton_launches import Launches
from ulpwatch.protocol.tests import CheckCall, InMode

#: How many of a test's calls are tried, until one returns and reaches a kernel.
_MOST_CANDIDATES = 8


class Checking:
    """Is given each call that the test makes of the op, and checks the first that will do.

    Attributes:
        takes_trivial: Whether a call with hardly any elements will do.
        saw_trivial: Whether one was passed over.
        problem: Why no call has been checked.
        modes: What each mode showed, once one has.
        arguments: The shapes and dtypes of its tensors, as text.
        fault: That of the device, after which the engine cannot go on.
    """

    def __init__(
        self,
        request: CheckCall,
        package: Package,
        kernels: Kernels,
        stage: Callable[[str], None],
    ) -> None:
        self._request, self._package, self._kernels, self._stage = request, package, kernels, stage
        self._candidates, self._launches = 0, Launches()
        self.takes_trivial = self.saw_trivial = self.is_harmed = False
        self.problem = self.arguments = ""
        self.modes: dict[str, InMode] = {}
        self.fault: DeviceFault | None = None

    def __call__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self.modes or self._candidates == _MOST_CANDIDATES:
            return
        listener = self._kernels.listener
        try:
            with warnings.catch_warnings(action="ignore"):  # The test's may be errors.
                self._consider(function, args, kwargs)
        except DeviceFault as fault:
            self.fault = fault
        except Exception as error:
            self._candidates += 1
            self.problem = f"the call cannot be made again: {summary(error)}"
        finally:
            self._kernels.listener = listener
        if self.modes or self.fault:  # Pytest, unittest and Hypothesis all let this through.
            pytest.skip("its call has been checked")

    def _consider(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if not are_real(x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)):
            return
        sample = sample_of(function, args, kwargs, derive_seed(self._request.test))
        tensors = [*sample.tensors().values()] or [*sample.pair.initial.values()]
        if is_trivial(tensors) and not self.takes_trivial:
            self.saw_trivial = True
            return
        usual, backward = self._ordinary(sample)
        self._candidates += 1
        if usual is None:
            return
        if not any(isinstance(value, Tensor) for value in usual.values.values()):
            self.problem = "the call neither returns nor changes a tensor"
            return
        self._check(Agreement(sample, usual), backward)

    def _ordinary(self, sample: Sample) -> tuple[Observation | None, Assessment]:
        """The call, unless it reaches no kernel, and whether its backward raised."""
        backward, self._launches = Assessment(), Launches()
        reached = self._kernels.listener = Reached(self._package)
        with self._launches.pinned({}):
            try:
                usual = call(Variant(sample, 1))
            except Exception as error:
                backward.refusal = f"backward raised {summary(error)}"
                usual = call(Variant(sample, 1, forward_only=True))
        self._kernels.listener = None
        return usual if reached.ops() else None, backward

    def _check(self, agreement: Agreement, backward: Assessment) -> None:
        request, sample, modes = self._request, agreement.sample, {}
        trials = Trials(agreement, self._launches, request.lost, self._stage, request.is_deep)
        if agreement.usual.through or backward.refusal:
            trials.record("gradients as called", "backward", "its backward raises", backward)
        try_variants(trials, not backward.refusal, every="eager" in request.modes)
        for mode in request.modes:
            problem = ""
            if mode != "eager":
                # Importing Dynamo takes seconds.
                from ulpwatch.engine.testing.captured.traced import try_mode

                trials.varied = []
                problem = try_mode(trials, mode, not backward.refusal)
            modes[mode] = InMode(tuple(trials.varied), problem, trials.ran_out and mode == "eager")
        self.modes, self.is_harmed = modes, trials.is_harmed
        self.arguments = ", ".join(
            f"{sample.names[i]}: {dtype_name(x.dtype)}{list(x.shape)}"
            for i, x in sample.tensors().items()
            if not x.is_nested
        )
