from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import TypeAdapter

from support.reports import failed, report
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.queue.database_queue import MAX_ATTEMPTS, DatabaseQueue, expire_leases
from ulpwatch_service.queue.interface import (
    Claimant,
    Lease,
    LeaseLost,
    Progress,
    QueueUnavailable,
    Released,
)
from ulpwatch_service.runs.lifecycle import set_status

EXPIRED = -1


def test_workers_that_race_get_a_job_each_and_every_run_is_judged(site):
    ids = [site.post(site.repo.commit()) for _ in range(6)]
    with ThreadPoolExecutor(10) as pool:
        leases = [lease for lease in pool.map(lambda _: site.claim(), range(10)) if lease]
        assert len({lease.job_id for lease in leases}) == len(leases) == 6
        list(pool.map(lambda lease: site.answer(report(), lease), reversed(leases)))
    runs = [site.run(id) for id in ids]
    assert [run["verdict"] for run in runs] == ["pass"] * 6
    assert [run["jobs"][0]["baseline"] for run in runs[1:]] == [run["commit"] for run in runs[:-1]]


def test_only_the_holder_of_the_lease_can_write_and_only_once(site):
    id = site.post("main")
    stale = site.claim(EXPIRED)
    expire_leases(site.database)
    assert site.run(id)["status"] == "queued"
    current = site.claim()
    expire_leases(site.database)
    with pytest.raises(LeaseLost):
        site.queue.heartbeat(stale, Progress("Building"))
    with pytest.raises(LeaseLost):
        site.queue.log(stale, "from the stale worker")
    with pytest.raises(LeaseLost):
        site.queue.finish(stale, report(failed()))
    site.queue.finish(current, report())
    with pytest.raises(LeaseLost):
        site.queue.finish(current, report(failed()))
    assert [result["status"] for result in site.results(id)] == ["pass"]
    assert "stale" not in site.log(id)


def test_a_job_that_keeps_losing_its_worker_ends_as_an_error(site):
    id = site.post("main")
    for _ in range(MAX_ATTEMPTS):
        assert site.claim(EXPIRED)
        expire_leases(site.database)
    run = site.run(id)
    assert (run["status"], run["verdict"]) == ("finished", "error")
    assert "stopped answering" in run["reason"]
    assert site.claim() is None


def test_an_orderly_stop_costs_no_attempt(site):
    id = site.post("main")
    for _ in range(MAX_ATTEMPTS):
        site.queue.finish(site.claim(), Released())
    site.claim(EXPIRED)
    expire_leases(site.database)
    assert site.run(id)["status"] == "queued"


def test_a_log_takes_what_postgresql_would_refuse(site):
    id = site.post("main")
    site.queue.log(site.claim(), "a\0b\ud800c")
    assert site.log(id) == "a\ufffdb?c"


def test_a_lease_holds_nothing_that_could_not_go_over_a_network(site):
    site.post("main")
    lease, adapter = site.claim(), TypeAdapter(Lease)
    site.queue.finish(adapter.validate_json(adapter.dump_json(lease)), report())
    assert adapter.validate_json(adapter.dump_json(lease)) == lease
    assert site.run(1)["verdict"] == "pass"


def test_the_environment_is_not_hashed_for_an_empty_queue(site):
    assert site.queue.claim(Claimant("idle", "default", 60), pytest.fail) is None


def test_a_database_that_is_away_is_told_from_other_errors(tmp_path):
    queue = DatabaseQueue(Database(f"sqlite:///{tmp_path}/absent/test.db"))
    with pytest.raises(QueueUnavailable, match="unable to open"):
        queue.claim(Claimant("test", "default", 60), str)


def test_a_finished_job_cannot_be_started_again(site):
    site.judge(report())
    with site.database.write() as session, pytest.raises(ValueError, match="is finished"):
        set_status(session.get_one(Job, 1), "running")
