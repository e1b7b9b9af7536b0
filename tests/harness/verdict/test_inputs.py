"""The rule for derived inputs."""

from dataclasses import replace

import pytest

from support.reports import explored, measured, report
from ulpwatch.verdict.compare import compare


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
        (explored("doubtful"), True),
        (explored("refused"), True),
        (replace(explored("right"), inputs="other inputs"), True),
        (explored("wrong"), False),
    ],
)
def test_wrong_with_no_such_history_is_a_finding_that_fails_nothing(old, is_new):
    result = judged(old, explored("wrong", inputs=old.inputs and "these inputs"))
    assert not result.newly_wrong
    assert [finding.is_new for finding in result.findings] == [is_new]


@pytest.mark.parametrize(
    ("new", "notes"),
    [
        (explored("refused"), ["now refuses"]),
        (measured(), ["no longer"]),
        (explored("doubtful"), []),
    ],
)
def test_less_than_wrong_is_at_most_a_note(new, notes):
    result = judged(explored("right"), new)
    assert not result.newly_wrong
    assert all(words in note for words, note in zip(notes, result.notes, strict=True))


def test_a_dismissal_is_noted_once_and_never_hides_a_regression():
    dismissed = explored("wrong", dismissed="widths are padded")
    assert "widths are padded" in judged(explored("wrong"), dismissed).notes[0]
    assert judged(dismissed, dismissed).notes == ()
    assert judged(explored("right"), dismissed).change == "regressed"


def test_a_loss_on_the_cases_own_input_stays_the_reason():
    result = judged(explored("right"), explored("wrong", rms=1.4))
    assert [cause.kind for cause in result.causes] == ["accuracy", "input"]
    assert result.reason.startswith("output: error rose") and "--input" not in result.command
