"""The regressions that c9edabc recorded keep their states under today's rule."""

from dataclasses import replace

import pytest
from sqlalchemy import update

from support.releases import responses_of, restore_repository, unzipped, upgraded_site
from support.reports import report, retried
from ulpwatch import codec
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.regressions import MainlineComparison
from ulpwatch_service.regressions.settling import settle_all

RELEASE = "c9edabc"
RELEASED = responses_of(RELEASE)["/projects/demo/regressions"]["items"]
TIP = codec.loads(unzipped(RELEASE, "tip.json"))
WAITING_RUN, BISECTED = 24, 16

pytestmark = pytest.mark.empty_database


@pytest.fixture
def site(tmp_path, repo, database_url):
    with upgraded_site(RELEASE, tmp_path, database_url) as site:
        restore_repository(site, repo)
        yield site


def states(regressions):
    return {r["id"]: (r["kind"], r["state"], r["checks"], r["removed_in"]) for r in regressions}


def finish_the_releases_work(site):
    """Both open failures repeat. Returns the commit that the bisection ran."""
    results = {result.check: result for result in TIP.results}
    site.answer(retried([results["last"]] * 2), site.claim())
    return site.answer(report(results["late"]))


def test_comparing_every_job_again_changes_no_state(site):
    with site.database.write() as session:
        session.execute(update(MainlineComparison).values(basis="stale"))
        session.execute(update(Project).values(unsettled=True))
    settle_all(site.database)
    assert states(site.regressions()) == states(RELEASED)


def test_a_waiting_job_is_judged_and_a_bisection_goes_on(site):
    culprit = finish_the_releases_work(site)
    assert site.claim() is None
    run = site.run(WAITING_RUN)
    assert (run["verdict"], run["jobs"][0]["counts"]["newly_wrong"]) == ("fail", 1)
    opened, bisected, *_ = site.regressions()
    assert (opened["checks"], opened["culprit"]) == (["last"], run["commit"])
    assert (bisected["id"], bisected["culprit"]) == (BISECTED, culprit)


def test_a_commit_with_unchanged_results_passes_and_changes_no_state(site):
    finish_the_releases_work(site)
    run = site.judge(TIP)
    assert (run["verdict"], run["jobs"][0]["baseline_run"]) == ("pass", WAITING_RUN)
    opened = {BISECTED + 1: ("failure", "open", ["last"], None)}
    assert states(site.regressions()) == states(RELEASED) | opened


def test_accepted_levels_and_last_passes_still_count(site):
    finish_the_releases_work(site)
    results = {result.case: result for result in TIP.results}
    [creeping], [worse] = results["creeping"].outputs, results["open"].outputs
    results["creeping"] = replace(results["creeping"], outputs=(replace(creeping, rms=0.46),))
    results["failing"] = replace(results["mended"], check="failing", outputs=(worse,))
    run = site.judge(report(*results.values()))
    wrong = site.get(f"/runs/{run['id']}/results", outcome="newly_wrong")["items"]
    assert sorted(result["case"] for result in wrong) == ["creeping", "failing"]
