"""What breaks when the workers' environment changes is the upgrade's doing, and no commit's."""

import json
from datetime import timedelta

import pytest
from sqlalchemy import update

from support.reports import BROKEN_BUILD, failed, measured, report, timed
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Run
from ulpwatch_service.posting.schedule import run_tip
from ulpwatch_service.projects.registry import find_project

pytestmark = pytest.mark.only_on("sqlite")

GOOD = report(measured())
NIGHTLY = report(failed(), measured("other"), torch="2.14.0")


def upgrade(site, before, after):
    """Runs a commit, then the next in a new environment, and then the first again in that."""
    parent = site.judge(before)["commit"]
    site.base_digest += "-upgraded"
    run = site.judge(after)
    assert site.answer(after) == parent
    return parent, site.run(run["id"])


def test_one_regression_names_the_versions_and_both_points_stay(site):
    parent, run = upgrade(site, report(measured(), measured("other")), NIGHTLY)
    assert run["verdict"] == site.judge(NIGHTLY)["verdict"] == "pass"
    [found] = site.regressions()
    assert (found["culprit"], found["last_good"], found["first_bad"]) == (None, parent, parent)
    assert (found["state"], found["bisecting"], found["checks"]) == ("open", False, ["norm"])
    assert found["environment_change"] == "torch 2.13.0 → 2.14.0"
    for path in ("/", "/projects/demo", "/regressions/1"):
        assert "torch 2.13.0 → 2.14.0" in site.http.get(path).text

    points = site.get("/projects/demo/history", check="norm")["items"][:2]
    assert [(p["commit"], p["values"]["eager"], p["environment_change"]) for p in points] == [
        (parent, 0.29, ""),
        (parent, 50, "torch 2.13.0 → 2.14.0"),
    ]
    assert "new environment" in json.dumps(site.figures("/regressions/1"))
    runs = {"base": f"run:{points[0]['run']}", "head": f"run:{points[1]['run']}"}
    versus = site.get("/projects/demo/comparison", **runs)
    assert (versus["verdict"], versus["regressions"]) == ("fail", [1])

    site.repo.branch("topic", f"{parent}^")
    site.judge(NIGHTLY), site.answer(NIGHTLY)
    assert [r["id"] for r in site.regressions()] == [1]


def test_it_closes_when_the_upgrade_is_undone_and_opens_when_it_is_made_again(site):
    upgrade(site, GOOD, NIGHTLY)
    for state, found in (("fixed", GOOD), ("open", NIGHTLY), ("fixed", report(torch="2.14.1"))):
        site.judge(found)
        site.answer(found)
        assert [r["state"] for r in site.regressions()] == [state]


def test_on_another_device_only_a_failure_counts(site):
    before = report(measured("a"), measured("b"))
    upgrade(site, before, report(measured("a", 1.4), failed("b"), device_name="Other CPU"))
    assert [(r["kind"], r["checks"]) for r in site.regressions()] == [("failure", ["b"])]


def test_a_build_that_an_upgrade_broke_is_no_commits_failure(site):
    parent, run = upgrade(site, GOOD, BROKEN_BUILD)
    assert run["verdict"] == "error" and "environment changed" in run["reason"]
    site.repo.branch("topic", parent)
    assert site.judge(BROKEN_BUILD)["verdict"] == "error"
    [found] = site.regressions()
    assert (found["kind"], found["culprit"], found["first_bad"]) == ("build", None, parent)
    site.repo.switch("main")
    mended = site.judge(report(torch="2.14.0"))["commit"]
    site.answer(BROKEN_BUILD)
    assert site.regressions()[0].items() >= {"id": 1, "fixed_in": mended}.items()


def test_a_build_that_a_new_subfolder_broke_names_it_and_is_fixed_by_going_back(site):
    site.judge(GOOD)
    for subfolder, found, state in (("my ops", BROKEN_BUILD, "open"), ("", GOOD, "fixed")):
        site.http.patch("/api/v1/projects/demo", json={"subfolder": subfolder}).raise_for_status()
        site.answer(found)
        assert [(r["state"], r["environment_change"]) for r in site.regressions()] == [
            (state, "the project's subfolder . → my ops")
        ]


def test_a_commit_that_breaks_the_build_after_an_upgrade_is_still_blamed(site):
    site.judge(GOOD)
    site.base_digest = "upgraded"
    run = site.judge(BROKEN_BUILD)
    site.answer(report(torch="2.14.0"))
    assert site.run(run["id"])["verdict"] == "fail"
    assert [(r["kind"], r["culprit"]) for r in site.regressions()] == [("build", run["commit"])]


def test_a_scheduled_run_of_the_tip_finds_what_a_nightly_broke(site):
    def night(found):
        with site.database.write() as session:
            session.execute(update(Run).values(created_at=now() - timedelta(days=1)))
        for _ in range(2):
            run_tip(site.database, site.mirrors, project)
        assert (site.answer(found), site.claim()) == (tip, None)
        return site.get("/projects/demo/runs")["items"][0]

    site.http.patch("/api/v1/projects/demo", json={"schedule_seconds": 86400}).raise_for_status()
    with site.database.read() as session:
        project = find_project(session, "demo")
    tip = site.repo.commit()
    assert night(report(measured(), timed()))["purpose"] == "commit"
    rivals, site.rematcher = [], lambda lease: rivals.append(lease.assignment.rival) or Answer()
    nightlies = (measured(), "2.13.0"), (failed(), "2.14.0"), (failed(), "2.14.1")
    nights = [night(report(one, timed(), torch=torch)) for one, torch in nightlies]
    assert [run["purpose"] for run in nights] == ["schedule"] * 3
    assert ([run["verdict"] for run in nights], rivals) == (["pass", "fail", "pass"], [None])
    [found] = site.regressions()
    assert (found["state"], found["environment_change"]) == ("open", "torch 2.13.0 → 2.14.0")
    run_tip(site.database, site.mirrors, project)
    assert site.claim() is None
