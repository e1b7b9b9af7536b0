"""A job that is split among workers: one verdict, whatever happens to a shard."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support.reports import BROKEN_BUILD, ENVIRONMENT, failed, measured, recorded, report
from ulpwatch.report import Report
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.errors import Refusal
from ulpwatch_service.queue import sharding
from ulpwatch_service.queue.database_queue import expire_leases, extend_remote_leases
from ulpwatch_service.queue.http_queue import HttpQueue
from ulpwatch_service.queue.interface import (
    Abandoned,
    Claimant,
    LeaseLost,
    Progress,
    Released,
    Split,
)
from ulpwatch_service.runs.pools import mark_alive, mark_gone

only_on_sqlite = pytest.mark.only_on("sqlite")
SECONDS = {"a": 9, "b": 8, "c": 5, "d": 4}
TESTS = [recorded(file=f"tests/{name}.py", seconds=seconds) for name, seconds in SECONDS.items()]
NOTHING = Report(environment=ENVIRONMENT, errors=("nothing to run",), error_code="no_such_case")


def claim(site, name="one", base="base", seconds=60):
    return site.queue.claim(Claimant(name, "default", seconds), lambda: base)


def split(site, shards=3):
    """Posts a commit whose parent ran `TESTS`, and splits its job."""
    site.judge(report(*TESTS))
    id = site.post(site.repo.commit())
    site.queue.finish(claim(site), Split(shards))
    return id


def own(lease, results=TESTS):
    return report(*(one for one in results if lease.assignment.shard.takes(one.case, one.kind)))


def job_of(site, id):
    return site.run(id)["jobs"][0]


def test_shards_that_run_at_once_give_one_verdict_and_a_lost_one_costs_only_itself(site):
    id = split(site)
    first, second, lost = claim(site), claim(site, "two"), claim(site, "three", seconds=-1)
    assert claim(site) is None
    files = [[result.check for result in own(one).results] for one in (first, second, lost)]
    assert files == [["tests/a.py"], ["tests/b.py"], ["tests/c.py", "tests/d.py"]]
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda one: site.queue.finish(one, own(one)), (first, second)))
    with pytest.raises(LeaseLost):
        site.queue.finish(first, own(first))
    expire_leases(site.database)
    with pytest.raises(LeaseLost):
        site.queue.finish(lost, own(lost))
    assert (site.run(id)["status"], site.results(id)) == ("running", [])
    assert job_of(site, id)["progress"] == "2 of 3 shards done. Waiting for a worker"

    again = claim(site)
    assert again.assignment == lost.assignment and claim(site) is None
    site.queue.finish(again, own(again))
    assert site.run(id)["reason"] == "4 of 4 results passed"
    assert [(one["case"], one["change"]) for one in site.results(id)] == [
        (one.case, "same") for one in TESTS
    ]
    assert "[shard 3] ==> The worker stopped answering. The shard will start again." in site.log(id)


def test_logs_progress_and_early_failures_come_from_every_shard_over_http(site):
    site.judge(report(*TESTS))
    id, token = site.post(site.repo.commit()), site.token("worker")["token"]
    queues = {name: HttpQueue(site.url, token) for name in ("one", "two")}

    def take(name):
        return queues[name].claim(Claimant(name, "default", 1), lambda: "base")

    queues["one"].finish(take("one"), Split(3))
    leases = {name: take(name) for name in queues}
    for name, queue in queues.items():
        queue.log(leases[name], f"{name}\nmore\n")
        queue.heartbeat(leases[name], Progress("Checking", 1, 4, (failed(name).measurement,)))
    assert "[shard 1] one\n[shard 1] more\n[shard 2] two\n[shard 2] more\n" in site.log(id)
    job = job_of(site, id)
    assert (job["status"], job["progress"]) == ("running", "0 of 3 shards done. Checking 2/8")
    assert [failure["check"] for failure in job["early_failures"]] == ["one", "two"]
    assert "Shard 3</dt><dd>Waiting for a worker" in site.http.get(f"/runs/{id}").text
    assert "Idle" not in site.http.get("/queue").text

    extend_remote_leases(site.database, -1)
    expire_leases(site.database)
    assert site.log(id).count("The shard will start again") == 2
    while lease := take("one"):
        queues["one"].finish(lease, own(lease))
    assert site.run(id)["verdict"] == "pass"


@only_on_sqlite
def test_a_repeated_claim_gets_the_same_shard(site):
    split(site)
    claimant = Claimant("one", "default", 60, "token")
    first, again = (site.queue.claim(claimant, lambda: "base") for _ in range(2))
    assert first == again and claim(site).assignment.shard.index == 1


@only_on_sqlite
def test_a_shard_that_is_never_done_ends_the_job_as_an_error_with_no_results(site):
    id = split(site)
    done, other = claim(site), claim(site)
    site.queue.finish(done, own(done))
    for ending in (Abandoned("No disk."), Released(), Abandoned("No disk."), Abandoned("No disk.")):
        site.queue.finish(claim(site), ending)
    run = site.run(id)
    assert (run["verdict"], site.results(id), claim(site)) == ("error", [], None)
    assert run["reason"] == "Gave up after 3 attempts at shard 3. No disk."
    with pytest.raises(LeaseLost):
        site.queue.heartbeat(other, Progress("Checking"))


@pytest.mark.parametrize("how", ["cancel", "remove", "broken build"])
def test_what_ends_the_job_stops_all_of_its_shards(site, how):
    id = split(site, 4)
    done, one, other = claim(site), claim(site), claim(site)
    site.queue.finish(done, own(done))
    if how == "remove":
        site.http.delete("/api/v1/projects/demo").raise_for_status()
    elif how == "cancel":
        site.http.post(f"/api/v1/runs/{id}/cancel").raise_for_status()
        assert site.results(id) == []
    else:
        site.queue.finish(one, replace(BROKEN_BUILD, error_code="no_report"))
        assert (site.run(id)["verdict"], site.results(id)) == ("fail", [])
        assert job_of(site, id)["errors"] == list(BROKEN_BUILD.errors)
    with pytest.raises(LeaseLost):
        site.queue.log(other, "more")
    assert claim(site) is None


@only_on_sqlite
@pytest.mark.parametrize(
    ("reports", "reason", "errors"),
    [
        ([NOTHING, report(*TESTS), NOTHING], "4 of 4 results passed", 0),
        ([NOTHING] * 3, "nothing to run", 1),
        (
            [replace(report(TESTS[0]), errors=(f"no import in /worker{n}",)) for n in range(3)],
            "no import in /worker0",
            1,
        ),
        ([report(*TESTS, measured()), report(failed()), NOTHING], "norm in eager: output", 0),
    ],
)
def test_the_reports_are_joined_into_one(site, reports, reason, errors):
    id = split(site)
    for one in reports:
        site.answer(one, claim(site))
    assert site.run(id)["reason"].startswith(reason) and len(job_of(site, id)["errors"]) == errors
    cases = [result["case"] for result in site.results(id) if result["change"] != "removed"]
    assert sorted(cases) == sorted({result.case for one in reports for result in one.results})


def test_only_like_workers_get_its_shards_and_its_rematch(site):
    mark_alive(site.database, "one", "default", 60)
    id, results = split(site, 2), [*TESTS, failed()]
    for _ in range(2):
        assert claim(site, "other", "newer") is None
        lease = claim(site)
        site.queue.finish(lease, own(lease, results))
    assert claim(site, "other", "newer") is None
    site.queue.finish(claim(site), Answer())
    assert site.run(id)["verdict"] == "fail" and "anew" not in site.log(id)


@only_on_sqlite
def test_all_is_measured_anew_once_no_like_worker_is_left(site):
    mark_alive(site.database, "one", "default", 60)
    id, lease = split(site), claim(site)
    mark_gone(site.database, "one")
    assert claim(site, "other", "newer") is None  # It has not given up its shard.
    site.queue.finish(lease, own(lease, [replace(TESTS[0], status="fail")]))
    whole = claim(site, "other", "newer")
    assert whole.assignment.may_split and not whole.assignment.shard
    site.queue.finish(whole, report(*TESTS))
    assert site.run(id)["reason"] == "4 of 4 results passed"


@only_on_sqlite
def test_a_build_that_never_gives_one_environment_ends_up_on_one_worker(site):
    id = site.post(site.repo.commit())
    while (lease := claim(site)).assignment.may_split:
        site.queue.finish(lease, Split(3))
        for version in "12":
            site.queue.finish(claim(site), report(measured(version), einops=version))
    with pytest.raises(Refusal, match="not what job"):
        site.queue.finish(lease, Split(3))
    site.queue.finish(lease, report(*TESTS))
    assert site.log(id).count("The shards' environments differ: einops 1 → 2.") == 2
    assert len(site.results(id)) == len(TESTS)


@only_on_sqlite
def test_too_many_shards_or_results_are_refused(site, monkeypatch):
    id, lease = site.post(site.repo.commit()), claim(site)
    for count in (1, 65):
        with pytest.raises(Refusal, match="2 to 64 shards"):
            site.queue.finish(lease, Split(count))
    site.queue.finish(lease, Split(3))
    monkeypatch.setattr(sharding, "_MAX_PARTS", 2)
    for name in "ab":
        site.queue.finish(claim(site), report(measured(name)))
    assert site.run(id)["reason"] == "the shards have over 500,000 results, which is the limit"
