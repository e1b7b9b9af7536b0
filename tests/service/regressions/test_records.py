from dataclasses import replace

import pytest

from support.reports import BROKEN_BUILD, failed, measured, report

pytestmark = pytest.mark.only_on("sqlite")

GOOD = report(measured("a"), measured("b"), measured("c"))
A_WORSE = report(measured("a", 1.4), measured("b"), measured("c"))


def listed(site):
    return [(r["kind"], r["checks"], r["state"], r["culprit"]) for r in site.regressions()]


def test_one_regression_per_kind_stays_open_until_the_old_level_is_back(site):
    site.judge(GOOD)
    bad = report(measured("a", 1.4), measured("b", 1.4), failed("c"), measured("d"))
    culprit = site.judge(bad)["commit"]
    opened = [("accuracy", ["a", "b"], "open", culprit), ("failure", ["c"], "open", culprit)]
    assert listed(site) == opened
    assert site.judge(bad)["verdict"] == "pass"
    site.judge(bad, culprit)
    assert listed(site) == opened

    site.judge(A_WORSE)
    assert [state for _, _, state, _ in listed(site)] == ["open", "fixed"]
    assert len(site.get("/projects/demo/regressions", state="open")["items"]) == 1
    fix = site.judge(GOOD)["commit"]
    assert site.regressions()[0].items() >= {"state": "fixed", "fixed_in": fix}.items()


def test_no_culprit_is_named_across_a_gap_until_the_gap_is_run(site):
    good = site.judge(GOOD)["commit"]
    middle = site.repo.commit()
    head = site.judge(A_WORSE)["commit"]
    [found] = site.regressions()
    assert (found["culprit"], found["last_good"], found["first_bad"]) == (None, good, head)
    site.judge(A_WORSE, middle)
    assert listed(site) == [("accuracy", ["a"], "open", middle)]


def test_a_broken_build_is_one_regression_however_long_it_lasts(site):
    site.judge(GOOD)
    culprit = site.judge(BROKEN_BUILD)["commit"]
    site.judge(BROKEN_BUILD)
    assert listed(site) == [("build", [], "open", culprit)]
    site.judge(A_WORSE)
    assert listed(site) == [("accuracy", ["a"], "open", None), ("build", [], "fixed", culprit)]


def test_a_failure_that_is_hidden_is_not_fixed(site):
    site.judge(GOOD)
    site.judge(report(failed("a"), measured("b")))
    site.judge(report(replace(failed("a"), status="known"), measured("b")))
    site.judge(report(measured("b")))
    assert [state for _, _, state, _ in listed(site)] == ["open"]


def test_an_old_commit_run_late_reopens_nothing(site):
    site.judge(GOOD)
    middle = site.repo.commit()
    site.judge(GOOD)
    site.judge(A_WORSE, middle)
    site.judge(A_WORSE, middle)
    assert listed(site) == [("accuracy", ["a"], "fixed", middle)]


def test_a_regression_that_a_force_push_removed_is_closed(site):
    good = site.judge(GOOD)["commit"]
    site.judge(GOOD)
    site.judge(A_WORSE)
    site.repo.git("reset", "--quiet", "--hard", good)
    site.judge(GOOD)
    assert [state for _, _, state, _ in listed(site)] == ["fixed"]
