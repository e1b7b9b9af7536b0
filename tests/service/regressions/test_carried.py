"""A result that was carried over is no evidence about its commit."""

import random

import pytest

from support.histories import blamed
from support.reports import failed, measured, timed
from support.selection import Selector
from ulpwatch_service.db.tables.core import Run
from ulpwatch_service.runs.lifecycle import queue_run

pytestmark = pytest.mark.only_on("sqlite")

A, B, WORSE_A = measured("a"), measured("b"), measured("a", 1.4)
MISSED = "The selection missed"


@pytest.fixture
def selector(site):
    return Selector(site)


def runs(site):
    return site.get("/projects/demo/runs?limit=100")["items"][::-1]


def schedule(selector):
    """Runs the newest commit as a schedule would, and returns that run."""
    site = selector.site
    last = [run for run in runs(site) if run["purpose"] == "commit"][-1]
    with site.database.write() as session:
        id = queue_run(session, session.get_one(Run, last["id"]).commit, "main", "schedule").id
    selector.drain()
    return site.run(id)


def with_a_miss(selector, change=WORSE_A):
    """Five commits, of which the third makes a change that the selection misses."""
    shas = [selector.push(A, B, timed()), selector.push()]
    return [*shas, selector.push(change, missed=True), selector.push(), selector.push()]


def pages(site, *paths):
    return [site.http.get(path).raise_for_status().text for path in paths]


def test_a_change_that_the_selection_sees_is_blamed_with_no_further_run(site, selector):
    many = [measured("a", params={"n": n}) for n in range(30)]  # More than are retried.
    shas = [selector.push(*many, B), selector.push(), selector.push()]
    shas.append(selector.push(*(measured("a", 1.4, params=one.params) for one in many)))
    assert schedule(selector)["verdict"] == "pass"
    assert blamed(site, shas) == [(2, 3, "accuracy", "a")]
    assert [run["purpose"] for run in runs(site)] == [*["commit"] * 4, "schedule"]
    assert MISSED not in "".join(pages(site, "/regressions/1", "/runs/3", "/runs/4"))


@pytest.mark.only_on("sqlite", "postgresql")
def test_a_scheduled_run_that_finds_a_miss_blames_its_commit(site, selector):
    shas = with_a_miss(selector)
    assert site.regressions() == []
    run = schedule(selector)
    assert (run["verdict"], blamed(site, shas)) == ("fail", [(1, 2, "accuracy", "a")])
    assert site.regressions()[0]["state"] == "open"
    assert all(MISSED in page for page in pages(site, "/regressions/1", "/runs/3", run["url"]))
    assert MISSED not in pages(site, "/runs/2")[0]
    grid = pages(site, "/projects/demo")[0].split('id="commits"')[1]
    assert grid.count("fail</") == 1

    selector.push()
    assert site.regressions()[0]["state"] == "open"
    selector.push(measured("a", 0.28))
    assert site.regressions()[0]["state"] == "fixed"


@pytest.mark.parametrize("branch", [None, "topic"])
def test_a_commit_that_comes_upon_a_miss_is_not_failed_for_it(site, selector, branch):
    shas = with_a_miss(selector, failed("a"))
    if branch:
        site.repo.branch(branch)
    id = site.post(selector.commit(failed("a", seconds=1.0)))
    selector.drain()
    assert site.run(id)["verdict"] == "pass"
    assert "selection had missed" in site.run(id)["jobs"][0]["baseline_note"]
    assert blamed(site, shas) == [(1, 2, "failure", "a")]


def test_a_fault_that_needs_other_cases_first_is_blamed_rightly_and_stays_open(site, selector):
    shas = with_a_miss(selector, failed("a"))
    shas += [selector.commit(), selector.commit()]
    selector.alone = dict.fromkeys(shas, (A,))
    site.http.post("/api/v1/projects/demo/runs", json={"commit": shas[5], "all": True})
    selector.drain()
    assert blamed(site, shas) == [(1, 2, "failure", "a")]
    id = site.post(shas[6])
    selector.drain()
    assert "run alone" in site.run(id)["jobs"][0]["not_carried"]
    assert [one["state"] for one in site.regressions()] == ["open"]


@pytest.mark.parametrize("found_by", ["schedule", "branch"])
def test_an_unrecorded_change_of_the_environment_is_no_miss(site, selector, found_by):
    shas = [selector.push(A, B), selector.push(), selector.push()]
    selector.today = [WORSE_A]
    if found_by == "schedule":
        schedule(selector)
    else:
        site.repo.branch("topic")
        selector.push(measured("a", seconds=1.0))
        own = site.run(4)
        assert (own["verdict"], own["jobs"][0]["baseline_note"]) == ("pass", "")
    assert blamed(site, shas) == [(2, 2, "accuracy", "a")]
    assert MISSED not in pages(site, "/regressions/1")[0]


def test_a_miss_is_not_laid_to_an_upgrade_that_came_with_the_full_run(site, selector):
    shas = with_a_miss(selector)
    site.base_digest, selector.environment = "nightly", {"torch": "2.14.0"}
    schedule(selector)
    assert blamed(site, shas) == [(1, 2, "accuracy", "a")]


def test_a_slowdown_that_was_carried_over_is_found_once_it_is_timed(site, selector):
    shas = with_a_miss(selector, timed(seconds=2e-3))
    assert str(site.figures("/projects/demo/history?check=speed")).count("eager: 1 ms") == 1
    schedule(selector)
    assert blamed(site, shas) == [(1, 2, "speed", "speed")]
    assert MISSED in pages(site, "/regressions/1")[0]


def test_a_result_carried_past_a_regression_closes_it_only_once_it_has_run(site, selector):
    shas = [selector.push(A, B), selector.commit(WORSE_A), selector.commit(A)]
    for sha in shas[1:]:
        site.post(sha)
    for lease in [site.claim(), site.claim()]:  # Both carry over from the first commit.
        selector.answer(lease)
    assert site.regressions()[0]["state"] == "open"
    selector.drain()
    assert [(one["state"], one["culprit"]) for one in site.regressions()] == [("fixed", shas[1])]


@pytest.mark.parametrize("seed", [0])
def test_each_culprit_is_found_whatever_is_missed_and_however_jobs_overlap(site, selector, seed):
    draw, checks = random.Random(seed), "abcd"
    shas = [selector.push(*map(measured, checks))]
    places = dict(zip(draw.sample(range(1, 12), len(checks)), checks, strict=True))
    held = []
    for place in range(1, 12):
        changes = [measured(places[place], 1.4)] if place in places else []
        shas.append(selector.commit(*changes, missed=draw.random() < 0.6))
        site.post(shas[-1])
        held += filter(None, [site.claim()])
        while held and draw.random() < 0.6:
            selector.answer(held.pop(draw.randrange(len(held))))
            held += filter(None, [site.claim()])
    for lease in held:
        selector.answer(lease)
    selector.drain()
    schedule(selector)
    expected = sorted((place - 1, place, "accuracy", check) for place, check in places.items())
    assert blamed(site, shas) == expected
    assert {one["state"] for one in site.regressions()} == {"open"}
    failed_runs = (run for run in runs(site) if run["verdict"] == "fail")
    assert {shas.index(r["commit"]) for r in failed_runs if r["purpose"] == "commit"} <= set(places)
