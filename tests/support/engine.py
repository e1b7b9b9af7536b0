"""Runs one case in this process, as an engine would."""

import functools
from dataclasses import replace

import torch

from ulpwatch.engine.cases.grid import expand
from ulpwatch.engine.check import run_check, with_faults
from ulpwatch.engine.errors import Fault
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.engine.variants.inputs import DerivedInputs
from ulpwatch.protocol.suites import Derive
from ulpwatch.report import Measurement, Result
from ulpwatch.runner.explore import run as exploring
from ulpwatch.suite import Declaration
from ulpwatch.verdict.compare import compare_result


class _Silent:
    def stage(self, name):
        pass

    def so_far(self, measured):
        pass


def _alone(function):
    """On one thread, and without a trace in the random numbers of other tests."""

    @functools.wraps(function)
    def call(*args, **kwargs):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            with torch.random.fork_rng():
                return function(*args, **kwargs)
        finally:
            torch.set_num_threads(threads)

    return call


def draws_of(make, seed=0):
    def case():
        return make()

    [spec] = expand(Declaration("check", case, {}), "suite.py")
    return Draws(spec, torch.device("cpu"), seed)


@_alone
def measure(make, mode="eager", seed=0, run=run_check, **options):
    """`make` gives the case. Every case has one name, and so draws the same numbers."""
    measured = Measurement(check="case", mode=mode, status="pass")
    try:
        return run(draws_of(make, seed), load_mode(mode), measured, _Silent(), **options)
    except Fault as fault:
        return with_faults(measured, {fault.name: str(fault)})


def changed(before, after):
    """How the case that `after` gives compares with the one that `before` gives, which passes."""
    old = measure(before)
    assert old.status == "pass", old.reason
    return compare_result(measure(after), Result.of(old))


class Engine:
    """Answers the runner's requests about the derived inputs whose names hold `only`."""

    def __init__(self, make, only=""):
        self.make, self.only = make, only
        self.attempts = []

    def ask(self, request):
        if isinstance(request, Derive):
            draws, stage = draws_of(self.make), _Silent().stage
            self.inputs = DerivedInputs(draws, request.measured, stage, request.earlier)
            plan = self.inputs.plan(request.depth)
            return replace(plan, inputs=tuple(name for name in plan.inputs if self.only in name))
        self.attempts.append(request.derived_input)
        name, required = request.derived_input, request.required
        return self.inputs.attempt(name, lambda trial: None, required, request.only_timed)

    def restart(self):
        pass


@_alone
def explored(engine, earlier=None):
    """The measurement of the engine's case, after a quick exploration."""
    measured = measure(engine.make, earlier=earlier)
    return exploring.explore(engine, measured, "quick", {}, earlier=earlier)


def explore(make, only=""):
    """The outcome of each derived input whose name holds `only`."""
    return explored(Engine(make, only)).derived
