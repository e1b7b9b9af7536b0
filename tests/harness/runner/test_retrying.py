"""When a case is run again, with scripted tries."""

from contextlib import nullcontext

import pytest

from ulpwatch.report import Measurement
from ulpwatch.runner import retrying
from ulpwatch.runner.process import EngineLost
from ulpwatch.verdict.rematch_records import Retry


def tried(status, *faults, fresh=False, harmful=False, unsteady=""):
    fields = {"status": status, "faults": faults, "reason": " ".join(faults), "unsteady": unsteady}
    return retrying.Try(Measurement(check="op", mode="eager", **fields), fresh, harmful)


PASSES, WRONG = tried("pass"), tried("fail", "output", harmful=True)
PROBE = tried("fail", "layout", harmful=True)


@pytest.mark.parametrize(
    ("tries", "should_fail", "flaky", "unsteady"),
    [
        ([PASSES], False, False, ""),
        ([WRONG], True, False, ""),
        ([tried("fail", "output", fresh=True, harmful=True)], False, False, ""),
        ([tried("timeout", "timeout")], False, False, ""),
        ([tried("fail", "repeat", harmful=True)], False, False, ""),
        ([WRONG, WRONG], False, False, ""),
        ([PASSES, WRONG], True, False, ""),
        ([WRONG, PASSES], False, True, "output"),
        ([WRONG, tried("crash", "crash", harmful=True)], False, False, ""),
        ([tried("fail", "exception"), PASSES], False, True, ""),
        ([tried("crash", "layout", "crash", harmful=True), PROBE], False, False, "layout crash"),
    ],
)
def test_an_unexpected_outcome_is_sought_in_a_fresh_process(tries, should_fail, flaky, unsteady):
    script, restarts = iter(tries), []
    measured = retrying.in_a_fresh_process_if_unexpected(
        lambda: next(script), lambda: restarts.append(1), should_fail
    ).measured
    assert (len(restarts), measured.faults) == (len(tries) - 1, tries[-1].measured.faults)
    assert (measured.flaky, measured.unsteady) == (flaky, unsteady)


@pytest.mark.parametrize(("counts", "status"), [([3, 3], "fail"), ([3, 4], "pass")])
def test_only_a_shortage_earns_a_turn_alone_and_that_excuses_no_crash(counts, status):
    script = iter([tried("fail", "exception", unsteady="crashed").measured, PASSES.measured])
    measured = retrying.alone_if_crowded(
        script.__next__, iter(counts).__next__, nullcontext(), nullcontext()
    )
    assert (measured.status, measured.unsteady) == (status, "crashed")


@pytest.mark.parametrize(("is_fresh", "count"), [(True, 1), (False, 2)])
def test_a_request_is_repeated_only_if_its_engine_had_been_used(is_fresh, count):
    asked = []

    def ask():
        asked.append(1)
        raise EngineLost("crash", "crashed")

    with pytest.raises(EngineLost):
        retrying.again_if_lost(ask, is_fresh)
    assert len(asked) == count


def test_each_round_of_a_rematch_reverses_the_cases_that_have_tries_left():
    retries = [Retry(case, "eager", tries) for case, tries in zip("abc", (3, 1, 2), strict=True)]
    rounds = ["".join(retry.case for retry in due) for due in retrying.rounds(retries)]
    assert rounds == ["abc", "ca", "a"]
