"""A project's pools, schedule or subfolder are changed while it has work and regressions."""

import shutil

import pytest
from sqlalchemy import update

from support.histories import push
from support.reports import BROKEN_BUILD, failed, report
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.posting.schedule import run_tip
from ulpwatch_service.projects.registry import find_project
from ulpwatch_service.queue.interface import LeaseLost, Progress
from ulpwatch_service.upkeep.sweeper import Sweeper

on_sqlite = pytest.mark.only_on("sqlite")

GOOD, FAILING = report(), report(failed())


def change(site, **fields):
    return site.http.patch("/api/v1/projects/demo", json=fields).raise_for_status().json()


def run_schedule(site):
    with site.database.read() as session:
        project = find_project(session, "demo")
    run_tip(site.database, site.mirrors, project)


def decide(site, state):
    body = {"state": state, "by": "dev", "why": "That pool is gone"}
    return site.http.patch("/api/v1/regressions/1", json=body).status_code


@on_sqlite
def test_a_schedule_warns_while_the_repository_is_away_and_can_be_turned_off(site):
    def warns():
        return "new commits are not being run" in site.http.get("/projects/demo").text

    site.judge(GOOD)
    change(site, schedule_seconds=86400)
    assert "run again every 24 h" in site.http.get("/projects/demo").text
    away = shutil.move(site.repo.path, f"{site.repo.path}-away")
    run_schedule(site)
    assert warns() and site.run(2)["purpose"] == "schedule"
    assert change(site, public=True)["poll_error"].endswith("there is no git repository there")
    shutil.move(away, site.repo.path)
    run_schedule(site)
    assert not warns()

    shutil.move(site.repo.path, away)
    run_schedule(site)
    change(site, url=str(site.repo.path), default_branch="main", schedule_seconds=0)
    assert not warns()


@on_sqlite
def test_a_schedule_goes_on_once_a_mistyped_pool_is_corrected(site, clock):
    site.judge(GOOD)
    change(site, pools=["defualt"], schedule_seconds=60)
    run_schedule(site)
    stuck = site.post(site.repo.commit())
    change(site, pools=["default"])
    site.answer(GOOD), site.answer(GOOD)
    for run in map(site.run, (2, stuck)):
        assert (run["verdict"], [job["pool"] for job in run["jobs"]]) == ("pass", ["default"])
    clock.shift(61)
    run_schedule(site)
    assert site.run(stuck + 1)["purpose"] == "schedule"


def test_a_run_takes_its_verdict_from_the_pools_that_are_left(site):
    change(site, pools=["default", "h100"])
    id = site.post("main")
    site.answer(FAILING)
    change(site, pools=["default"])
    run = site.run(id)
    assert (run["status"], run["verdict"]) == ("finished", "fail")
    assert [job["cancelled"] for job in run["jobs"]] == [False, True]
    assert "h100: cancelled" in site.http.get(run["url"], follow_redirects=True).text
    accepted = site.http.post(f"/api/v1/runs/{id}/accept", json={"by": "dev", "why": "Known"})
    assert accepted.status_code == 200

    id = site.post(site.repo.commit())
    lease = site.claim()
    change(site, pools=["cpu"])
    with pytest.raises(LeaseLost):
        site.queue.heartbeat(lease, Progress("Checking"))
    site.answer(GOOD, site.claim(pool="cpu"))
    assert site.run(id)["verdict"] == "pass"


@on_sqlite
def test_the_sweeper_ends_a_bisection_on_a_pool_that_was_dropped(site):
    push(site, GOOD, GOOD, FAILING, FAILING)
    with site.database.write() as session:  # As a server that died in between would leave it.
        session.execute(update(Project).values(pools=["cpu"]))
    for _ in range(2):
        Sweeper(site.database, 60).sweep()
    assert (site.run(3)["purpose"], site.run(3)["status"]) == ("bisection", "cancelled")
    assert "no longer has the pool default" in site.run(3)["reason"]
    assert (site.claim(), site.regressions()[0]["bisecting"]) == (None, False)


@on_sqlite
@pytest.mark.parametrize("bad", [FAILING, BROKEN_BUILD], ids=["failure", "build"])
def test_a_dropped_pools_regression_says_whose_it_is_and_can_be_accepted(site, bad):
    site.judge(GOOD), site.judge(bad)
    change(site, pools=["cpu"])
    site.post(site.repo.commit())
    site.answer(GOOD, site.claim(pool="cpu"))
    assert site.regressions()[0]["state"] == "open", "another pool's results prove no fix"
    assert '<span class="tag">default</span>' in site.http.get("/").text
    for path in ("/projects/demo", "/regressions/1"):
        assert "no longer has the pool default" in site.http.get(path).text
    assert 'value="accepted"' in site.http.get("/regressions/1").text
    assert decide(site, "accepted") == 200
    assert "passing" in site.http.get("/projects/demo/badge.svg").text


@on_sqlite
def test_a_subfolder_that_was_corrected_stays_so_on_another_default_branch(site):
    def states():
        [found] = site.regressions()
        return [one["state"] for one in found["changes"]]

    def answer_all(found):
        while lease := site.claim():
            site.answer(found, lease)

    fork = site.judge(GOOD)["commit"]
    site.repo.commit()
    for subfolder, found in (("wrong", BROKEN_BUILD), ("", GOOD)):
        change(site, subfolder=subfolder)
        answer_all(found)
    assert states() == ["fixed"]
    site.repo.branch("release", fork)
    site.repo.commit()
    change(site, default_branch="release")
    assert states() == ["fixed"]
    answer_all(GOOD)
    assert states() == ["fixed"]
