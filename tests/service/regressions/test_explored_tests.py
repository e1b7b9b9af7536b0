"""A regression on a derived input that only a rematch tried, in a test that no run chooses."""

from dataclasses import replace

import pytest

from support.histories import blamed, drain
from support.reports import recorded, report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_cli.client import connect_to_link
from ulpwatch_cli.reproduce.address import parse_address
from ulpwatch_cli.reproduce.lookup import look_up
from ulpwatch_service.settings import Settings

pytestmark = pytest.mark.only_on("sqlite")

LARGE = "value x=large"
CHOSEN = recorded("test_add[linear]", derived={LARGE: "right"})


class Commits:
    """Scripts each commit's bits, and what it does with large values."""

    def __init__(self, site):
        self.site, self.reports, self.outcomes, self.requests = site, {}, {}, []
        site.rematcher = self.rematch

    def add(self, bits, outcome):
        test = recorded("test_add[log]")
        test = replace(test, outputs=(replace(test.outputs[0], digest=bits),))
        sha = self.site.repo.commit()
        self.reports[sha], self.outcomes[sha] = report(CHOSEN, test), outcome
        return sha

    def judge(self, sha):
        self.requests.clear()
        return self.site.judge(self.reports[sha], sha)

    def rematch(self, lease):
        (retry,) = lease.assignment.request.retries
        self.requests.append(retry)
        shas = [source.sha for source in (lease.source, lease.assignment.rival) if source]
        is_worse = [self.outcomes[sha] for sha in shas] == ["wrong", "right"]
        marks = [True] + [False] * retry.tries * is_worse if retry.explores else [False]
        return Answer(*(tuple(self.measure(sha, mark) for mark in marks) for sha in shas))

    def measure(self, sha, explores):
        test, derived = self.reports[sha].results[1].measurement, {LARGE: self.outcomes[sha]}
        return replace(test, derived=derived, explored_in_rematch=explores)


def test_it_opens_raises_no_second_alarm_and_closes_with_the_fix(site):
    commits, clean = Commits(site), "2 of 2 results passed"
    commits.judge(commits.add("a", "right"))
    assert commits.judge(commits.add("b", "right"))["reason"] == clean
    good = commits.judge(commits.add("b", "right"))
    assert (good["reason"], commits.requests) == (clean, [])
    bad = commits.judge(commits.add("c", "wrong"))
    assert bad["verdict"] == "fail" and LARGE in bad["reason"]
    compared = site.get("/projects/demo/comparison", base=good["commit"], head=bad["commit"])
    assert compared["reason"] == bad["reason"]
    assert LARGE in site.http.get("/regressions/1").raise_for_status().text
    address = parse_address(f"{site.url}/regressions/1")
    client = connect_to_link(Settings(), address.server)
    with client.http:
        assert [fault.derived_inputs for fault in look_up(client, address).faults] == [{LARGE}]
    # The fix is a branch that ordinary values do not take, so it leaves the bits as they are.
    later = [("c", "wrong", "open"), ("d", "wrong", "open"), *[("d", "right", "fixed")] * 2]
    for bits, outcome, state in later:
        assert commits.judge(commits.add(bits, outcome))["reason"] == clean
        [regression] = site.regressions()
        assert (regression["culprit"], regression["state"]) == (bad["commit"], state)
    assert commits.requests == []


@pytest.mark.parametrize("bits", ["aaabbb", "abbbbb", "aaaaab"])
def test_it_is_bisected_wherever_the_bits_changed(site, bits):
    commits = Commits(site)
    shas = [commits.add(x, "wrong" if n >= 3 else "right") for n, x in enumerate(bits)]
    assert [commits.judge(sha)["verdict"] for sha in (shas[0], shas[-1])] == ["pass", "fail"]
    drain(site, commits.reports)
    assert blamed(site, shas) == [(2, 3, "failure", "tests/test_ops.py")]
    assert site.regressions()[0]["state"] == "open"
    commits.judge(commits.add("b", "right"))
    assert site.regressions()[0]["state"] == "fixed"


def test_a_loss_that_no_retry_repeats_fails_nothing(site):
    commits = Commits(site)
    commits.judge(commits.add("a", "right"))
    measure = commits.measure
    commits.measure = lambda sha, explores: (
        measure(sha, True) if explores else replace(measure(sha, False), derived={LARGE: "right"})
    )
    run = commits.judge(commits.add("b", "wrong"))
    assert (run["verdict"], site.regressions()) == ("pass", [])
    assert "1 differed on a retry" in run["reason"]
    assert commits.judge(commits.add("b", "right"))["reason"] == "2 of 2 results passed"
