"""The rule for derived inputs."""

from dataclasses import replace

import pytest

from support.reports import explored, measured, recorded, report
from ulpwatch.report import UNFIT
from ulpwatch.verdict.compare import compare

NAME = "size x[1]=33"


def judged(old, new):
    return compare(report(new), report(old)).results[0]


def test_right_on_the_baseline_and_wrong_now_is_a_regression_and_no_finding():
    result = judged(explored("right"), explored("wrong"))
    assert (result.status, result.change, result.findings) == ("pass", "regressed", ())
    assert result.reason.startswith("wrong when the last dimension of x is not a multiple of 32")
    assert result.command.endswith("--input 'size x[1]=33'")
    assert result.measurement == explored("wrong").measurement


@pytest.mark.parametrize(
    ("old", "is_new"),
    [
        (measured(), True),
        (replace(explored("right"), inputs="other inputs"), True),
        (explored("wrong"), False),
    ],
)
def test_wrong_with_no_such_history_is_a_finding_that_fails_nothing(old, is_new):
    result = judged(old, explored("wrong", inputs=old.inputs and "these inputs"))
    assert not result.newly_wrong
    assert [finding.is_new for finding in result.findings] == [is_new]


def along(*steps):
    """Whether each of these outcomes, with its ratio, is red after those before it."""
    result, reds = None, []
    for outcome, ratio in steps:
        new = explored(outcome, ratios={NAME: ratio})
        result = judged(result, new) if result else new
        reds.append(result.newly_wrong)
    return reds[1:]


@pytest.mark.parametrize(
    ("steps", "reds"),
    [
        ([("right", 0.1), ("refused", 0)], [True]),
        ([("right", 0.1), ("refused", 0), ("wrong", 9)], [True, True]),
        ([("right", 0.1), ("refused", 0), ("refused", 0), ("right", 0.1)], [True, False, False]),
        ([("right", 0.1), ("doubtful", 1.1), ("wrong", 1.5)], [False, True]),
        ([("right", 0.3), ("right", 0.6), ("wrong", 1.2)], [False, True]),
        ([("right", 0.9), ("wrong", 1.2), ("right", 0.9), ("wrong", 1.3)], [False] * 3),
        ([("right", 0.9), ("wrong", 1.5), ("wrong", 2.5), ("wrong", 2.6)], [False, True, False]),
        ([("wrong", 2), ("wrong", 3), ("wrong", 6), ("wrong", 6)], [False, True, False]),
    ],
)
def test_an_input_is_held_to_its_own_past(steps, reds):
    assert along(*steps) == reds


@pytest.mark.parametrize(
    ("fields", "is_red"),
    [
        ({}, True),
        ({"garbage": (NAME,)}, False),
        ({"status": "fail", "faults": ("memory",)}, False),
        ({"status": "fail", "faults": ("repeat",)}, False),
    ],
)
def test_a_wrong_input_cannot_get_worse_if_its_error_is_left_to_chance(fields, is_red):
    old, new = (explored("wrong", ratios={NAME: x}, **fields) for x in (1e3, 1e9))
    assert judged(old, new).newly_wrong == is_red


def test_an_input_that_can_no_longer_be_judged_is_a_regression():
    result = judged(explored("right"), measured(unjudged={NAME: "the op took the process down"}))
    assert result.reason == f"{NAME} can no longer be judged: the op took the process down"


def test_an_input_that_the_check_no_longer_asks_for_is_counted_as_a_loosening():
    result = judged(explored("right"), measured())
    assert (result.newly_wrong, result.gaps) == (False, ("loosened",))
    assert result.notes == (f"no longer tried: {NAME}, size x[1]=256",)


def test_a_dismissal_is_noted_once_and_never_hides_a_regression():
    dismissed = explored("wrong", dismissed="widths are padded")
    assert "widths are padded" in judged(explored("wrong"), dismissed).notes[0]
    assert judged(dismissed, dismissed).notes == ()
    assert judged(explored("right"), dismissed).change == "regressed"


@pytest.mark.parametrize(
    ("ratio", "kinds"), [(1.5, ["accuracy", "input"]), (1e6, ["input", "accuracy"])]
)
def test_every_worsened_part_is_named_and_the_worst_leads(ratio, kinds):
    result = judged(explored("right"), explored("wrong", rms=1.4, ratios={NAME: ratio}))
    assert [cause.kind for cause in result.causes] == kinds
    assert result.reason.endswith(f"; also worse: {result.causes[1].part}")
    assert ("--input" in result.command) == (kinds[0] == "input")


@pytest.mark.parametrize(
    ("old", "new", "is_red"),
    [
        (("right", 0.1), ("wrong", 2), True),
        (("doubtful", 0.5), ("wrong", 2), False),
        (("refused", 0), ("wrong", 100), False),
        (("wrong", 2), ("wrong", 100), False),
    ],
)
def test_a_tests_input_regresses_only_far_from_a_pass(old, new, is_red):
    runs = (recorded(derived={NAME: outcome}, ratios={NAME: x}) for outcome, x in (old, new))
    assert judged(*runs).newly_wrong == is_red


@pytest.mark.parametrize(("faults", "is_red"), [((), True), ((UNFIT,), False)])
def test_a_marked_test_may_come_not_to_fit_the_code(faults, is_red):
    known = recorded(status="known", faults=("call", "assertion", *faults))
    assert judged(recorded(), known).newly_wrong == is_red


def test_an_assertion_that_missed_is_no_loss_once_it_has_nothing_to_record():
    [held] = recorded().outputs
    missed = recorded(outputs=(replace(held, calls=1, missed=1),))
    assert not judged(missed, recorded(outputs=())).newly_wrong
    assert judged(recorded(), recorded(outputs=())).newly_wrong
