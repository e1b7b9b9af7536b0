"""Renaming and removing a project, and its subfolder."""

import pytest
from sqlalchemy import select
from sqlalchemy.exc import IntegrityError

from support.reports import failed, report, timed
from ulpwatch.reach import Record
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import JobShard, ReportPart
from ulpwatch_service.db.tables.github import PullRequest
from ulpwatch_service.db.tables.hooks import Hook, HookMessage, UnservedPool
from ulpwatch_service.db.tables.metadata import METADATA
from ulpwatch_service.db.tables.results import StoredRecord
from ulpwatch_service.errors import NotFound
from ulpwatch_service.posting.submission import submit_commit
from ulpwatch_service.projects.registry import find_project
from ulpwatch_service.queue.interface import LeaseLost, Progress
from ulpwatch_service.runs.announcements import announce, head_of
from ulpwatch_service.runs.pools import mark_alive


def all_rows(site):
    with site.database.read() as session:
        return {
            table.name: session.execute(select(table).order_by(*table.primary_key)).all()
            for table in METADATA.sorted_tables
        }


def fill(site, name):
    """Gives a project rows of every kind, and returns it."""
    for found in (report(timed()), report(timed(), failed())):
        site.post(sha := site.repo.commit(), name)
        site.queue.log(lease := site.claim(), "A line")
        site.answer(found, lease)
    note = {"state": "acknowledged", "by": "dev", "why": "Seen"}
    id = site.regressions(name)[0]["id"]
    site.http.patch(f"/api/v1/regressions/{id}", json=note).raise_for_status()
    site.token("submit", name)
    with site.database.write() as session:
        project = find_project(session, name)
        session.add(PullRequest(project_id=project.id, number=1, sha=sha, updated_at=now()))
        hook = Hook(project_id=project.id, kind="json", address="http://127.0.0.1:9", secret="")
        session.add_all(
            [HookMessage(hook=hook, event={}), UnservedPool(project_id=project.id, pool="a")]
        )
        session.add(ReportPart(job_id=lease.job_id, position=0, data=found))
        session.add(JobShard(job_id=lease.job_id, position=0, base="base", names=[]))
        session.add(StoredRecord(job_id=lease.job_id, data=Record()))
        head_of(session, project.id, sha)
        announce(session, project.id, sha)
    mark_alive(site.database, name, "default", 60, remote=True, project_id=project.id)
    return project


def test_a_removed_project_leaves_nothing_and_the_next_one_inherits_nothing(site):
    kept = fill(site, "demo")
    before = all_rows(site)
    site.register(site.repo, "doomed")
    doomed = fill(site, "doomed")
    last_run = site.post(site.repo.commit(), "doomed")
    lease, filled = site.claim(), all_rows(site)
    linked = {table.name for table in METADATA.sorted_tables if table.foreign_keys}
    assert {name for name in linked if filled[name] == before[name]} == set()
    as_reader = {"Authorization": f"Bearer {site.token('read')['token']}"}
    assert site.http.delete("/api/v1/projects/doomed", headers=as_reader).status_code == 403
    before["tokens"].append(all_rows(site)["tokens"][-1])

    assert [site.http.delete("/api/v1/projects/doomed").status_code for _ in "12"] == [204, 404]
    assert all_rows(site) == before
    mirrors = site.mirrors.folder.mirror(kept.folder).parent
    assert {path.stem for path in mirrors.iterdir()} == {kept.folder}

    site.register(site.repo, "doomed")
    assert site.post("main", "doomed") > last_run, "an old link must not lead to another run"
    assert site.claim().project.folder != doomed.folder, "workers name their caches by it"
    with pytest.raises(LeaseLost):
        site.queue.heartbeat(lease, Progress("Checking"))
    with pytest.raises(NotFound, match="removed"):  # A post that was under way.
        submit_commit(site.database, site.mirrors, doomed, "main")
    with pytest.raises(IntegrityError), site.database.write() as session:
        announce(session, doomed.id, "0" * 40)  # Foreign keys are still checked.


def test_a_rename_keeps_the_runs_and_a_subfolder_stays_in_the_repository(site):
    def patch(**body):
        return site.http.patch("/api/v1/projects/kernels", json=body)

    run = site.judge(report())
    assert site.register(site.repo, "taken", subfolder="./a/")["subfolder"] == "a"
    site.http.patch("/api/v1/projects/demo", json={"name": "kernels"}).raise_for_status()
    assert site.run(run["id"])["project"] == "kernels"
    assert site.http.get("/api/v1/projects/demo").status_code == 404
    assert patch(name="taken").json() == {"detail": "a project named 'taken' exists already"}
    assert "name: must start with a letter or a digit" in patch(name="a b").json()["detail"]
    for typed, path in {"/a//b/": "a/b", "a\\é b": "a/é b", "a/../b": "b", ".": "", "": ""}.items():
        assert patch(subfolder=typed).json()["subfolder"] == path
    for typed in ("..", "/../a", "a/../../b", "..\\a", ".git/hooks", "a\nb", "a\0"):
        assert "inside the repository" in patch(subfolder=typed).json()["detail"], typed
