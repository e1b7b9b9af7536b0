"""What an exploration tries follows the op's own cost, and two commits still try the same."""

import pytest
import torch

from support.engine import Engine, explored, measure
from support.harness import ulpwatch, write_suite
from support.reports import measured, report
from ulpwatch import Case
from ulpwatch.protocol.suites import Derive
from ulpwatch.runner.explore import trials
from ulpwatch.runner.explore.run import explore
from ulpwatch.trial import Plan, Range, Trial
from ulpwatch.verdict.confirm import conclude, request_for
from ulpwatch.verdict.rematch_records import Answer

SIZES = (33, 1, 257, 1025, 65540, 4104)
NAMES = tuple(f"size x[1]={size}" for size in SIZES)


class TimedEngine:
    """Its op takes `seconds(size)`, which it only reports."""

    def __init__(self, seconds, inputs=NAMES):
        self.seconds, self.inputs, self.spent, self.judged = seconds, inputs, [], {}

    def ask(self, request):
        if isinstance(request, Derive):
            return Plan(self.inputs, {"size x[1]": Range("it", 4)}, seconds=self.seconds(4))
        self.spent.append(self.seconds(int(request.derived_input.rpartition("=")[2])))
        self.judged[request.derived_input] = not request.only_timed
        return Trial("right", seconds=self.spent[-1])


def sizes_tried(engine, required=()):
    found = explore(engine, measured().measurement, "quick", {}, required)
    assert {*found.derived, *found.too_costly} == set(engine.inputs)
    return sorted(int(name.rpartition("=")[2]) for name in found.derived)


@pytest.mark.parametrize(
    ("seconds", "largest"),
    [
        (lambda size: 1e-4 + 1e-6 * size, 65540),
        (lambda size: 0.3, 65540),
        (lambda size: 0.01 * size, 257),
        (lambda size: 1e-4 + 1e-7 * size**2, 4104),
        (lambda size: 1e-4 + 1e-8 * size**3, 257),
    ],
    ids=["cheap", "slow but flat", "slow", "quadratic", "cubic"],
)
def test_sizes_stop_where_the_op_grows_too_slow(seconds, largest):
    engine = TimedEngine(seconds)
    assert sizes_tried(engine) == sorted(size for size in SIZES if size <= largest)
    assert max(engine.spent) < 3


def test_a_step_towards_a_size_is_judged_only_if_it_is_planned_too():
    engine = TimedEngine(lambda size: 1e-4 + 1e-5 * size)
    assert 65540 in sizes_tried(engine)
    assert {name for name, judged in engine.judged.items() if judged} == {*NAMES}
    assert len(engine.judged) > len(NAMES)


def test_a_slow_op_gets_fewer_inputs_and_says_how_far_it_is(monkeypatch, capsys):
    monkeypatch.setattr(trials, "SILENCE", 0)
    inputs = tuple(f"value x={number}" for number in range(100))
    assert len(sizes_tried(TimedEngine(lambda size: 1, inputs))) == 26
    assert "norm: 3 of 100 derived inputs done, now value x=3" in capsys.readouterr().err


def test_what_the_baseline_tried_is_tried_and_judged_whatever_it_costs():
    name = NAMES[3]
    assert 1025 in sizes_tried(TimedEngine(lambda size: 0.01 * size), [name])
    baseline, spared = (
        report(measured(derived={name: "right"})),
        measured(too_costly={name: "slow"}),
    )
    [retry] = request_for(report(spared), baseline).retries
    assert retry.inputs == (name,)
    for outcome, change in (("right", "same"), ("wrong", "regressed")):
        answer = Answer(ours=(measured(derived={name: outcome}).measurement,))
        [result] = conclude(report(spared), baseline, answer).results
        assert (result.change, result.gaps) == (change, ())


SLOWED = """
    import os
    from ulpwatch.engine.variants import cost

    IS_SLOW, clock = os.environ.get("SLOW"), [0.0]
    cost._busy_time = lambda: clock[0]

    def double(x):
        clock[0] += 0.01 * x.numel() if IS_SLOW else 0
        return 2 * x + (IS_SLOW is not None and x.numel() > 1024)

    @check
    def long():
        return Case(double, lambda x: 2 * x, (torch.randn(16),), modes=["eager"])
"""


def test_a_commit_cannot_hide_a_fault_by_being_slow(tmp_path):
    write_suite(tmp_path / "suite.py", SLOWED)
    before = ulpwatch(tmp_path, "check", "suite.py", to=tmp_path / "before.json")
    flags = ("suite.py", "--baseline", before.path)
    after = ulpwatch(tmp_path, "check", *flags, to=tmp_path / "after.json", env={"SLOW": "1"})
    assert after["long"].reason.startswith("wrong when the length of x is")
    assert after["long"].change == "regressed"


def with_scratch(elements):
    def double(x):
        torch.empty(elements(x))
        return 2 * x

    return lambda: Case(double, lambda x: 2 * x, (torch.randn(16),))


def test_memory_is_capped_before_it_is_touched():
    make = with_scratch(lambda x: 2**32 if len(x) > 65536 else 0)
    found = explored(Engine(make, "size x[0]=6555"))
    assert found.too_costly == {"size x[0]=65552": "the op asks for more than 0.5 GiB"}
    required = explore(Engine(make, "=6555"), measure(make), "quick", {}, ["size x[0]=65552"])
    assert list(required.unjudged) == ["size x[0]=65552"]


def test_the_cap_follows_what_the_op_needs_for_its_own_input():
    found = explored(Engine(with_scratch(lambda x: 2**28), "size x[0]=33"))
    assert found.derived == {"size x[0]=33": "right"}
