"""One round of paired timing, between two sides whose times are scripted."""

import math
import random

import pytest
import torch

from support.engine import draws_of
from ulpwatch import Case
from ulpwatch.engine.bench.rotation import ROTATION, samples_of
from ulpwatch.engine.modes.base import load_mode
from ulpwatch.engine.same_bits.hashes import of_sample
from ulpwatch.protocol.suites import Place, Prepared, Timed, Turn
from ulpwatch.runner.rematch import alternation
from ulpwatch.runner.rematch.run import _PairedTiming
from ulpwatch.verdict.rematch_records import Request


class Side:
    def __init__(self, seconds, noise_on_a_core, noise_anywhere):
        self.seconds, self.draw, self.cores = seconds, random.Random(seconds), []
        self.noise = {False: noise_on_a_core, True: noise_anywhere}

    def ask(self, request):
        if isinstance(request, Place):
            self.cores.append(request.core)
        if isinstance(request, Turn):
            noise = self.noise[self.cores[-1] is None]
            return Timed(self.seconds * self.draw.lognormvariate(0, noise))
        return Prepared("equal", {"forward": 1})


@pytest.mark.parametrize(
    ("on_a_core", "anywhere", "tries", "tolerance"),
    [(0.001, 3, 1, 0.005), (3, 0.001, 2, 0.005), (0.2, 30, 2, 0.15)],
)
def test_a_disturbed_round_is_timed_again_on_any_cores_and_the_more_precise_counts(
    on_a_core, anywhere, tries, tolerance, monkeypatch, tmp_path
):
    monkeypatch.setattr(alternation, "MIN_PAIRS", 40)
    monkeypatch.setattr(alternation, "ROUND_SECONDS", 0)
    ours, theirs = (Side(seconds, on_a_core, anywhere) for seconds in (2, 1))
    logs = alternation.time_round(ours, theirs, ("case", "eager"), tmp_path, lambda name: True)
    assert logs == {"forward": pytest.approx(math.log(2), abs=tolerance)}
    assert ours.cores == theirs.cores
    assert [core is None for core in ours.cores] == [False, True][:tries]


@pytest.mark.parametrize(
    ("error", "share", "seems_changed", "enough"),
    [
        (0.01, 0.5, False, True),
        (0.01, 0.5, True, False),
        (0.01, 0.1, False, False),
        (0.03, 0.5, False, False),
        (0.03, 1.0, True, True),
        (0.002, 0.1, True, True),
    ],
)
def test_a_round_is_cut_short_only_while_it_is_steady_and_no_change_shows(
    error, share, seems_changed, enough
):
    pairs = [2 * error, 2 * error, -2 * error, -2 * error] * 2
    seconds = share * alternation.ROUND_SECONDS
    assert alternation._are_enough(pairs, seconds, seems_changed) == enough


def test_a_later_round_gets_the_same_inputs_from_one_call_of_the_function(tmp_path):
    calls = []

    def make():
        calls.append(x := torch.randn(4, 6, requires_grad=True))
        return Case(torch.addcmul, torch.addcmul, (x, x, torch.randn(6, 4).T), {"value": 2})

    def inputs():
        samples = samples_of(draws_of(make), load_mode("eager"), tmp_path / "inputs")
        return [(of_sample(x), x.seed, list(x.tensors())) for x in samples]

    drawn = inputs()
    assert (len(drawn), inputs()) == (ROTATION, drawn)
    assert len(calls) == ROTATION + 1


class TwoWaySide:
    def __init__(self):
        self.timed = set()

    def ask(self, request):
        if isinstance(request, Turn):
            self.timed.add(request.direction)
            return Timed(1.0)
        return Prepared("equal", dict.fromkeys([*FORWARD, *BACKWARD], 1))

    def restart(self, modes):
        pass


FORWARD, BACKWARD = {"forward", "forward kernels"}, {"backward", "backward kernels"}


@pytest.mark.parametrize(("case", "timed"), [("case", BACKWARD), ("other", FORWARD | BACKWARD)])
def test_only_the_chosen_directions_are_timed(case, timed, tmp_path):
    request = Request(timed=(("case", "eager"),), directions=((case, "eager", "backward"),))
    timing, ours = _PairedTiming(request, tmp_path), TwoWaySide()
    timing.run_set(ours, TwoWaySide())
    assert ours.timed == {speed.direction for speed in timing.speeds()} == timed
    assert timing.open == []
