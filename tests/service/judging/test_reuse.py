import pytest

from support.reports import failed, measured, report, timed

pytestmark = pytest.mark.only_on("sqlite")

GOOD = report(measured("a"), timed("b"))

NOT_CROSSED = "not compared, as the baseline's check did not run on this commit's code"


def reuse(site):
    id, lease = site.post(site.repo.commit()), site.claim()
    site.answer(lease.assignment.reusable, lease)
    return site.run(id)


def test_reused_results_say_whose_they_are_and_add_no_times(site):
    reusable = site.judge(GOOD)["commit"]
    site.rematcher = None
    for run in (reuse(site), reuse(site)):
        assert (run["verdict"], run["jobs"][0]["reused_from"]) == ("pass", reusable)
        assert f"the results are those of {reusable[:8]}" in run["reason"]
        assert len(site.results(run["id"])) == 2
    assert "Reused from" in site.http.get(run["url"]).text
    assert str(site.figures("/projects/demo/history?check=b")).count("eager: 1 ms") == 1

    site.judge(GOOD)
    assert site.claim().assignment.rival.sha == reusable, (
        "the build that was measured is the one kept"
    )


def test_a_branchs_failure_is_not_washed_out_by_a_commit_to_the_docs(site):
    site.judge(GOOD)
    site.repo.branch("topic")
    assert site.judge(report(failed("a"), timed("b")))["verdict"] == "fail"
    assert reuse(site)["verdict"] == "fail"


def test_nothing_is_offered_for_a_rerun_or_after_an_upgrade(site):
    site.judge(GOOD)
    site.http.post(f"/api/v1/runs/{reuse(site)['id']}/rerun").raise_for_status()
    lease = site.claim()
    assert lease.assignment.reusable is None
    site.answer(GOOD, lease)
    site.base_digest = "upgraded"
    site.post(site.repo.commit())
    assert site.claim().assignment.reusable is None


def test_reused_results_keep_the_harnesss_notes_and_drop_the_last_comparisons(site):
    site.judge(report(measured()))
    own = "output is so ill-conditioned here that only gross errors can show"
    first = site.judge(report(measured(declarations=("compare",), notes=(own,))))
    assert site.results(first["id"])[0]["notes"] == [own, "newly declares compare", NOT_CROSSED]
    assert site.results(reuse(site)["id"])[0]["notes"] == [own]
