from concurrent.futures import ThreadPoolExecutor

import pytest

from support.reports import failed, report
from ulpwatch_service.judging.advance import hand_in
from ulpwatch_service.queue.leases import (
    MAX_ATTEMPTS,
    LeaseLost,
    expire_leases,
    heartbeat,
    release_job,
)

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
        heartbeat(site.database, stale, "Building", "from the stale worker")
    with pytest.raises(LeaseLost):
        hand_in(site.database, stale, report(failed()))
    hand_in(site.database, current, report())
    with pytest.raises(LeaseLost):
        hand_in(site.database, current, report(failed()))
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
        release_job(site.database, site.claim())
    site.claim(EXPIRED)
    expire_leases(site.database)
    assert site.run(id)["status"] == "queued"


def test_a_log_takes_what_postgresql_would_refuse(site):
    id = site.post("main")
    heartbeat(site.database, site.claim(), "Building", "a\0b\ud800c")
    assert site.log(id) == "a\ufffdb?c"
