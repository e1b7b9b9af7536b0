"""Which earlier report a job is given, and when it is given none."""

from dataclasses import replace

import pytest

from support.reports import detailed, measured, recorded, report, timed
from support.selection import Selector
from ulpwatch.codec import loads
from ulpwatch.reach import Reach, Record
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.errors import Refusal
from ulpwatch_service.queue.http_queue import HttpQueue
from ulpwatch_service.queue.interface import Claimant, LeaseLost, Split
from ulpwatch_service.results.records import record_of
from ulpwatch_service.results.store import find_details
from ulpwatch_service.runs import full_runs

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def selector(site):
    return Selector(site)


def given(selector, ref=None, fork=False):
    """Runs a new commit, and returns it with the commit that it could carry results over from."""
    site, sha = selector.site, selector.commit()
    id = site.post(sha)
    with site.database.write() as session:
        run = session.get_one(Run, id)
        run.ref, run.fork = ref or run.ref, fork
    lease = site.claim()
    selector.answer(lease)
    return sha, lease.assignment.earlier


@pytest.mark.only_on("sqlite", "postgresql")
def test_carried_results_are_marked_and_keep_their_figures(site, selector):
    selector.push(detailed("a", seconds=7.0), measured("b"))
    before = selector.push()
    selector.push(measured("b", 0.3))
    job = site.run(3)["jobs"][0]
    assert (job["carried"], job["carried_from"], job["not_carried"]) == (1, before, "")
    results = {one["case"]: (one["carried"], one["seconds"]) for one in site.results(3)}
    assert results == {"a": (True, 7.0), "b": (False, 0.0)}
    page = site.http.get("/runs/3").text
    assert "Ran 1, carried over 1 from" in page and page.count(">carried over<") == 1
    with site.database.read() as session:
        assert find_details(session, session.get_one(Job, 3), ("a", "eager"))


def test_a_benchmarks_line_goes_on_past_the_commits_that_carried_it_over(site, selector):
    selector.push(timed()), selector.push(), selector.push(timed(seconds=9e-4)), selector.push()
    *_, times = site.figures("/projects/demo")
    assert (times["data"][0]["x"], "1 ms" in str(times)) == ([0, 2], True)


def test_a_case_that_is_newly_wrong_in_one_mode_runs_in_all(site, selector):
    selector.push(measured("a"), measured("a", mode="compile"), measured("b"))
    selector.push(measured("a", 1.4))
    site.post(selector.commit())
    assert [one.case for one in loads(site.queue.earlier_report(site.claim())).results] == ["b"]


def test_a_branch_builds_on_its_last_push_and_nobody_else_on_a_forks(site, selector):
    base = selector.push(measured())
    site.repo.branch("topic")
    first, earlier = given(selector, "refs/pull/1/head", fork=True)
    assert earlier == base
    assert given(selector, "refs/pull/1/head", fork=True)[1] == first
    assert given(selector, "refs/pull/2/head", fork=True)[1] == base
    own, earlier = given(selector, "refs/pull/2/head")
    assert earlier == base
    assert given(selector)[1] == own


def test_everything_runs_now_and_then_and_whenever_that_is_asked_for(site, selector, monkeypatch):
    def post(sha, **body):
        return site.http.post("/api/v1/projects/demo/runs", json={"commit": sha, **body})

    def why(response):
        selector.drain()
        job = site.run(response.json()["id"])["jobs"][0]
        assert bool(job["carried"]) != bool(job["not_carried"])
        return job["not_carried"]

    monkeypatch.setattr(full_runs, "FULL_RUN_EVERY", 3)
    assert "no earlier run" in why(post(selector.commit(measured())))
    due = "the default branch has a full run every 3 commits"
    assert [why(post(selector.commit())) for _ in range(4)] == ["", "", due, ""]
    assert why(post("main")) == "the commit is being run again"
    assert why(post(selector.commit(), all=True)) == "that was asked for"
    assert "Because that was asked for." in site.http.get("/runs/7").text

    post(sha := selector.commit())
    lease = site.claim()
    assert "cancel it or wait" in post(sha, all=True).json()["detail"]
    selector.answer(lease)
    site.base_digest = "upgraded"
    assert given(selector)[1] is None


def test_a_default_branch_that_only_takes_commits_that_have_run_gets_full_runs_too(
    site, selector, monkeypatch
):
    monkeypatch.setattr(full_runs, "FULL_RUN_EVERY", 2)
    selector.push(measured())
    site.repo.branch("topic")
    tip = [selector.push(), selector.push()][-1]
    site.repo.git("branch", "--force", "main", tip)
    selector.push()
    own = [run for run in site.get("/projects/demo/runs")["items"] if run["commit"] == tip]
    assert [run["jobs"][0]["carried"] for run in own] == [0, 1]


def test_tests_that_reach_a_changed_file_are_shared_out_evenly(site):
    reaches = {"norm": Reach(("<installed>/ops/norm.py::norm",)), "": Reach()}
    tests = [
        recorded(file=f"tests/{name}.py", seconds=1.0, reach="norm" if name in "ac" else "")
        for name in "abcd"
    ]
    site.judge(replace(report(*tests), record=Record(reaches=reaches)))
    site.post(site.repo.commit())
    site.queue.finish(site.claim(), Split(2, ("src/ops/norm.py",)))
    plan = site.claim().assignment.shard.plan
    assert [plan[one.check] for one in tests] == [0, 0, 1, 1]


def test_over_http_a_shard_gets_its_own_results_and_the_records_are_joined(site):
    tests = [recorded(file=f"tests/{name}.py", seconds=1.0) for name in "abcd"]
    results, record = [*tests, timed(seconds=0.1)], Record(files={"table.csv": "1"})
    queue = HttpQueue(site.url, site.token("worker", "demo")["token"])

    def claim():
        return queue.claim(Claimant("one", "default", 30), lambda: "base")

    site.post(site.repo.commit())
    first = claim()
    with pytest.raises(Refusal, match="no results to carry over"):
        queue.earlier_report(first)
    queue.finish(first, replace(report(*results), record=record))
    site.post(site.repo.commit())
    queue.finish(claim(), Split(2))
    for lease in (claim(), claim()):
        with pytest.raises(LeaseLost):
            queue.earlier_report(replace(lease, job_id=first.job_id))
        earlier, shard = loads(queue.earlier_report(lease)), lease.assignment.shard
        own = [one for one in results if shard.takes(one.case, one.kind)]
        assert earlier.record == record
        assert all(one.measurement in earlier.measurements for one in own)
        assert sum(bool(one.node_id) for one in earlier.results) == 2
        reached = replace(record, reaches={str(shard.index): Reach()})
        carried = (replace(one, carried=True) for one in own)
        queue.finish(lease, replace(report(*carried), record=reached))
        with pytest.raises(LeaseLost):
            queue.earlier_report(lease)
    assert "1 needed no paired timing" in site.run(2)["reason"]
    with site.database.read() as session:
        job = session.get_one(Job, 2)
        assert (job.carried, set(record_of(session, job).reaches)) == (5, {"0", "1"})
