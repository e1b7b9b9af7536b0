"""A known failure excuses what was wrong, and nothing that goes wrong later."""

from dataclasses import replace

import pytest

from support.reports import measured, report
from ulpwatch.verdict.compare import compare_result

UPSTREAM = ("mutation", "mutation of grad of output")


def known(*faults, rms=0.29, **fields):
    fields = {"inputs": "abc", "reason": "in place (…)"} | fields
    return measured(rms=rms, status="known", faults=faults, **fields)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (known(*UPSTREAM), known("output", *UPSTREAM, rms=90), "in place"),
        (known(*UPSTREAM), known(*UPSTREAM, "mutation of w"), "mutation of w is now wrong"),
        (known("output", rms=3), known("crash", outputs=(), reason="SIGSEGV"), "SIGSEGV"),
        (known(*UPSTREAM), known(*UPSTREAM, rms=0.6), "error rose from 0.29 to 0.60"),
        (measured(inputs="abc"), known("output", rms=9), "in place"),
        (known("output", rms=3), known("output", rms=9), "error rose from 3.00 to 9.00"),
    ],
)
def test_failing_in_a_new_way_is_a_regression(old, new, words):
    result = compare_result(new.measurement, old)
    assert (result.status, result.change) == ("known", "regressed") and words in result.reason


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (known("output", "layout"), known("output")),
        (known("mutation", method=0), known(*UPSTREAM)),
        (known("output", rms=500), known("output", rms=5000)),
        (known("output", "memory", rms=3), known("output", "memory", rms=9)),
    ],
)
def test_failing_less_or_as_before_is_none(old, new):
    assert not compare_result(new.measurement, old).newly_wrong


def test_a_new_declaration_is_shown_to_the_reviewer():
    new = replace(measured(), declarations=("approximate=0.02",)).measurement
    assert compare_result(new, measured()).notes == ("newly declares approximate=0.02",)


def test_the_server_opens_it_and_closes_it_when_only_the_old_failure_is_left(site):
    old, worse = known(*UPSTREAM), known("output", *UPSTREAM)
    states = []
    for result in (old, worse, worse, old):
        site.judge(report(result, measured("other")))
        states.append([regression["state"] for regression in site.regressions()])
    assert states == [[], ["open"], ["open"], ["fixed"]]
