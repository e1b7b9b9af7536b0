"""The queue over HTTP: what a token reaches, calls that are repeated, and when a pool is idle."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from support.link import link_to
from support.reports import failed, measured, report
from support.repos import Repo
from ulpwatch.builds.workspace import remove_tree
from ulpwatch.codec import to_data
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.db.tables.hooks import UnservedPool
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.command import git
from ulpwatch_service.git.mirror import Unreachable
from ulpwatch_service.hooks.pool_events import leave_pool_events
from ulpwatch_service.queue import database_queue
from ulpwatch_service.queue.database_queue import expire_leases, extend_remote_leases
from ulpwatch_service.queue.http_queue import Denied, HttpQueue, RelayedMirrors
from ulpwatch_service.queue.interface import (
    Claimant,
    LeaseLost,
    Progress,
    QueueUnavailable,
    ReusableJob,
)
from ulpwatch_service.queue.messages import LEASE_HEADER
from ulpwatch_service.runs.pools import list_pools

only_on_sqlite = pytest.mark.only_on("sqlite")


def connect(site, project="demo", url=None, **options):
    return HttpQueue(url or site.url, site.token("worker", project)["token"], **options)


def claim(queue, digest=lambda: "base"):
    return queue.claim(Claimant("one", "default", 1), digest)


def test_a_call_whose_answer_was_lost_is_repeated_without_harm(site):
    first, second = site.post(site.repo.commit()), site.post(site.repo.commit())
    with link_to(site.url) as link:
        queue = connect(site, url=link.url)

        def deafen():
            link.fault = "deaf"
            return "base"

        def unanswered(call, *arguments):
            with pytest.raises(QueueUnavailable):
                call(*arguments)
            link.fault = None

        unanswered(claim, queue, deafen)
        assert site.run(first)["status"] == "running"
        lease = claim(queue)
        assert (lease.job_id, lease.seconds, site.run(second)["status"]) == (1, 30, "queued")

        queue.log(lease, "a\0\ud83d\ude00 ")
        deafen(), unanswered(queue.log, lease, "twice? ")
        queue.log(lease, "twice? " + "no" * 99_999)
        assert site.log(first) == "a\ufffd?? twice? " + "no" * 99_999

        large = report(*(measured(f"check{n}") for n in range(300)))
        assert len(json.dumps(to_data(large))) > 2 * 64 * 1024
        deafen(), unanswered(queue.finish, lease, large)
        with pytest.raises(LeaseLost):
            queue.finish(lease, large)
    assert (site.run(first)["verdict"], len(site.results(first))) == ("pass", 300)
    with site.database.read() as session:
        assert session.get_one(Job, 1).attempts == 1


def test_a_token_reaches_only_its_projects_jobs_and_a_lease_only_its_job(site):
    site.register(site.repo, "other")
    site.post("main", "other"), site.answer(report())
    site.post(site.repo.commit(), "other"), site.post(site.repo.commit(), "other")
    theirs, queue = site.claim(), connect(site)
    assert (claim(queue, pytest.fail), queue.is_idle) == (None, True)
    with pytest.raises(LeaseLost):  # Even with the lease's secret.
        queue.finish(theirs, report())

    id = site.post("main")
    lease = claim(queue)
    with pytest.raises(LeaseLost):
        queue.log(replace(lease, job_id=theirs.job_id), "not mine")
    for ending, cause in [
        (ReusableJob(1, lease.source.sha), "cannot reuse"),
        (ReusableJob(2**40, lease.source.sha), "cannot reuse"),
        (Answer(), "not what job"),
        (report(measured(), measured()), "two results"),
        (report(measured(rms=float("nan"))), "finite"),
    ]:
        with pytest.raises(Refusal, match=cause):
            queue.finish(lease, ending)
    with pytest.raises(Refusal, match="out of range"):
        queue.heartbeat(lease, Progress("Checking", 2**40, 1))
    with pytest.raises(Denied, match="may only read and submit"):
        claim(HttpQueue(site.url, site.token("submit", "demo")["token"]))

    queue.heartbeat(lease, Progress("Checking", 1, 2, (failed().measurement,)))
    [job] = site.run(id)["jobs"]
    assert (job["progress"], len(job["early_failures"])) == ("Checking 1/2", 1)
    site.http.delete("/api/v1/tokens/1").raise_for_status()
    with pytest.raises(LeaseLost, match="token is wrong"):
        queue.heartbeat(lease, Progress("Checking"))
    assert claim(connect(site, None)).project == theirs.project


@only_on_sqlite
def test_a_pool_is_idle_only_when_nothing_can_give_it_work(site, monkeypatch):
    queue = connect(site, until_idle=True)
    site.post("main"), site.post(site.repo.commit())
    elsewhere, ours = site.claim(), claim(queue)
    queue.finish(ours, report(failed()))
    assert (claim(queue), queue.is_idle) == (None, False)
    with monkeypatch.context() as dying:  # It stores the baseline, and dies before it goes on.
        dying.setattr(database_queue, "judge_waiting", lambda *_: None)
        site.queue.finish(elsewhere, report())
    rematch = claim(queue)
    assert rematch.assignment.rival.sha == elsewhere.source.sha
    queue.finish(rematch, Answer())
    site.http.patch("/api/v1/projects/demo", json={"pools": ["absent"]}).raise_for_status()
    site.post(site.repo.commit())
    assert (claim(queue), queue.is_idle) == (None, True)


@only_on_sqlite
def test_a_worker_serves_only_its_project_and_only_until_it_leaves(site):
    def unserved():
        leave_pool_events(site.database, site.url, timedelta(hours=1))
        with site.database.read() as session:
            asking = sorted(session.scalars(select(UnservedPool.project_id)))
            assert [pool.idle for pool in list_pools(session, remote=False)] == [0]
        pages = {name: site.http.get(f"/projects/{name}").text for name in ("demo", "other")}
        [pool] = site.get("/pools")["items"]
        assert pool["unserved"] == [name for name in pages if "no live worker" in pages[name]]
        return asking

    site.register(site.repo, "other")
    claim(queue := connect(site))
    site.post("main"), site.post("main", "other")
    assert unserved() == [2]
    assert ["no live worker" in site.http.get(f"/runs/{id}").text for id in "12"] == [False, True]
    claim(stranger := connect(site, "other"))
    stranger.leave("one", "default")  # The name is the same, and the token is not.
    site.post(site.repo.commit(), "other")
    assert unserved() == [2]
    queue.leave("one", "default")
    assert unserved() == [1, 2]


@only_on_sqlite
def test_a_server_that_starts_gives_time_to_those_who_could_not_reach_it(site):
    ids = site.post("main"), site.post(site.repo.commit())
    claim(connect(site)), site.claim()
    with site.database.write() as session:  # As after a long outage.
        session.execute(update(Job).values(lease_expires_at=now()))
    extend_remote_leases(site.database, 30)
    expire_leases(site.database)
    assert [site.run(id)["status"] for id in ids] == ["running", "queued"]


@only_on_sqlite
def test_the_source_comes_through_the_server_for_as_long_as_the_lease_lasts(site, tmp_path):
    secret = (other := Repo(tmp_path / "other")).commit("Another project's")
    site.register(other, "other"), site.post("main", "other")
    for number in range(30):  # Git compresses a request that wants so many.
        site.repo.git("tag", f"v{number}", site.repo.commit())
    site.repo.git("switch", "--quiet", "--detach")
    id = site.post(sha := site.repo.commit("On no branch"))
    lease = claim(queue := connect(site))
    remove_tree(site.mirrors.folder.mirror(lease.project.folder))
    nowhere = replace(lease.project, url="/nowhere")
    mirror = RelayedMirrors(DataFolder(tmp_path / "worker"), queue).mirror(nowhere)
    mirror.obtain(sha)
    assert git("--git-dir", str(mirror.path), "describe", "--tags", sha).startswith("v29-1-")
    with pytest.raises(Refusal, match="unknown commit"):
        mirror.obtain(secret)

    refs = f"/api/v1/leases/{lease.job_id}/git/info/refs"
    assert site.http.get(refs, headers={LEASE_HEADER: "guess"}).status_code == 410
    site.http.post(f"/api/v1/runs/{id}/cancel").raise_for_status()
    with pytest.raises(Unreachable, match=r"through the server.*410"):
        mirror.obtain(secret)
