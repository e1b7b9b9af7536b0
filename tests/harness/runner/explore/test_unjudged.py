"""A derived input that was due and has no outcome is named, with the reason."""

from ulpwatch.protocol.suites import Derive
from ulpwatch.report import INFINITE_ERROR, Measurement
from ulpwatch.runner.explore.run import explore
from ulpwatch.trial import Plan, Trial


class Scripted:
    def __init__(self, trials):
        self.trials = trials

    def ask(self, request):
        if isinstance(request, Derive):
            return Plan(tuple(self.trials), words=dict.fromkeys(self.trials, "it is so"))
        return self.trials[request.derived_input]

    def restart(self):
        pass


def explored(trials, required=()):
    measured = Measurement(check="c", mode="eager", status="pass")
    return explore(Scripted(trials), measured, "quick", {}, required)


def test_only_what_the_harness_could_not_judge_is_unjudged():
    measured = explored(
        {
            "value x=zeros": Trial("error", "it broke"),
            "value x=inf": Trial("untried", "the reference rejects it"),
            "option flag=True": Trial("refused", "no"),
            "option flag=True & value x=zeros": Trial("right"),
        }
    )
    assert measured.derived == {"option flag=True": "refused"}
    assert measured.unjudged == {"value x=zeros": "it broke"}


def test_inputs_are_left_out_after_crashes_unless_the_baseline_tried_them():
    """An op that corrupts the heap crashes more often in one run than in another."""
    crash = Trial("wrong", "it crashed", "crash")
    trials = {f"value x={number}": crash for number in range(4)} | {"value x=4": Trial("right")}
    measured = explored(trials)
    assert list(measured.ratios.values()) == [INFINITE_ERROR] * 4
    assert measured.too_costly == {"value x=4": "it was left out after crashes or a hang"}
    assert explored(trials, ["value x=4"]).derived["value x=4"] == "right"
