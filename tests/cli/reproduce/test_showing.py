"""When a fault shows, when it does not, and when that cannot be told."""

from dataclasses import replace

from support.reports import crashed, explored, failed, measured, timed
from ulpwatch.report import Figures, Paired
from ulpwatch.verdict.compare import compare_result
from ulpwatch_cli.reproduce.attempt import with_levels
from ulpwatch_cli.reproduce.faults import Fault
from ulpwatch_cli.reproduce.showing import (
    Showing,
    exit_status,
    of_comparison,
    of_errors,
    of_result,
)


def judged(new, old, pace=None):
    paired = pace and {"forward": Paired(pace, 1.2, 1.1, 1.3, 8)}
    return compare_result(new.measurement, old, paired)


def state(fault, new, old, pace=None):
    return of_comparison(fault, judged(new, old, pace), old, ()).state


def test_a_wrong_result_must_be_wrong_in_the_same_way():
    fault = Fault("failure", judged(failed(), measured()), measured())
    assert of_result(fault, failed()).state == "shows"
    assert of_result(fault, measured()).state == "absent"
    for other in (crashed(faults=("crash",)), measured(status="unsupported")):
        assert of_result(fault, other).state == "unclear"

    old, both = failed(faults=("layout",)), failed(faults=("layout", "output"))
    anew = Fault("failure", judged(both, old), old)
    assert [of_result(anew, here).state for here in (both, old)] == ["shows", "unclear"]


def test_a_derived_input_must_have_been_tried():
    for fault in (judged(explored("wrong"), explored()), explored("wrong")):  # Or a mere finding.
        here = (explored("wrong"), explored("right"), explored("refused"), measured(), failed())
        states = [of_result(Fault("failure", fault), result).state for result in here]
        assert states == ["shows", "absent", "absent", "unclear", "unclear"]


def test_a_loss_of_accuracy_needs_a_sound_baseline():
    good, coarse = measured(), measured(rms=0.9)
    fault = Fault("accuracy", judged(coarse, good), good)
    assert state(fault, coarse, good) == state(fault, failed(), good) == "shows"
    assert state(fault, good, good) == state(fault, coarse, coarse) == "absent"
    for new, old in [
        (coarse, failed()),
        (crashed(), good),
        (measured(status="unsupported"), good),
        (measured(rms=0.9, inputs="other"), measured(inputs="usual")),
        (measured(outputs=()), good),
    ]:
        assert state(fault, new, old) == "unclear"


def test_an_error_that_crept_up_is_held_to_the_accepted_level():
    last, now = measured(rms=0.8), measured(rms=0.9)
    stored = replace(last, outputs=(replace(last.outputs[0], accepted=Figures(rms=0.29)),))
    fault = Fault("accuracy", judged(now, stored), stored)
    assert [state(fault, now, old) for old in (last, with_levels(last, stored))] == [
        "absent",
        "shows",
    ]


def test_a_slowdown_is_absent_only_if_the_timing_is_conclusive():
    fault = Fault("speed", judged(timed(), timed(), "slower"), timed())
    paces = ("slower", "same", "faster", "inconclusive", None)
    states = [state(fault, timed(), timed(), pace) for pace in paces]
    assert states == ["shows", "absent", "absent", "unclear", "unclear"]
    assert state(fault, timed(mib=100), timed(mib=10), "same") == "absent"  # That is another fault.

    memory = Fault("memory", judged(timed(mib=100), timed(mib=10)), timed(mib=10))
    states = [state(memory, timed(mib=mib), timed(mib=10)) for mib in (100, 10, None)]
    assert states == ["shows", "absent", "unclear"]


def test_a_build_must_break_where_it_did_and_its_baseline_must_not():
    seen, here = ["a.py does not import: no /worker/x"], ["a.py does not import: no /home/x"]
    assert of_errors(seen, here, []).state == "shows"
    assert of_errors(seen, [], []).state == "absent"
    assert of_errors(seen, here, here).state == "unclear"
    assert of_errors(seen, ["the build failed: no nvcc"], []).state == "unclear"


def test_the_exit_status_is_0_only_if_everything_was_tried():
    shows, absent, unclear = (Showing(state, "") for state in ("shows", "absent", "unclear"))
    all_of = ([unclear, absent, shows], [absent, absent], [absent, unclear], [])
    assert list(map(exit_status, all_of)) == [1, 0, 2, 2]
