"""Only like is compared with like, though the workers of one pool differ or are upgraded."""

import random
from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from support.reports import measured, report, retried
from support.unlike_workers import Machine, Pool, always, never, with_two_threads
from ulpwatch.verdict.confirm import MAX_RETRIED
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.core import Job, Run
from ulpwatch_service.posting.schedule import run_tip
from ulpwatch_service.projects.registry import find_project

on_sqlite = pytest.mark.only_on("sqlite")
MANY = [f"check_{number}" for number in range(MAX_RETRIED + 2)]


@pytest.fixture
def pool(site):
    pool = Pool(site, one=Machine(threads=1), two=Machine(threads=2))
    pool.run("one", op=never, other=never)
    return pool


def standing(site):
    return [(r["state"], r["culprit"], r["environment_change"]) for r in site.regressions()]


@pytest.mark.only_on("postgresql")
def test_a_fault_is_retried_and_watched_on_the_worker_that_shows_it(site, pool):
    bad = pool.run("two", op=with_two_threads)
    assert (bad["verdict"], bad["jobs"][0]["baseline_note"]) == ("fail", "")
    for worker in ("one", "two", "one"):
        assert pool.run(worker)["verdict"] == "pass"
        assert standing(site) == [("open", bad["commit"], "")]
    mended = pool.run("one", op=never)
    assert [(r["state"], r["fixed_in"]) for r in site.regressions()] == [
        ("fixed", mended["commit"])
    ]


@on_sqlite
def test_a_fault_that_the_culprits_worker_hides_is_blamed_once_another_shows_it(site, pool):
    pool.run("two")
    hidden = pool.run("one", op=with_two_threads)
    assert hidden["verdict"] == pool.run("two")["verdict"] == "pass"
    assert standing(site) == [("open", hidden["commit"], "")]


@on_sqlite
def test_a_fix_for_only_one_kind_of_worker_is_no_fix(site, pool):
    bad = pool.run("one", op=always)
    pool.run("two")
    pool.run("one", op=with_two_threads)
    assert standing(site) == [("open", bad["commit"], "")]


@on_sqlite
def test_other_hardware_proves_no_fix_even_when_the_worker_has_gone(site, pool):
    bad = pool.run("two", op=with_two_threads)
    pool.stop("two")
    pool.run("one")
    assert standing(site) == [("open", bad["commit"], "")]


@on_sqlite
@pytest.mark.parametrize("has_its_baseline", [True, False])
def test_a_job_whose_worker_has_gone_is_measured_anew(site, pool, has_its_baseline):
    if has_its_baseline:
        pool.run("two")
    id = site.post(pool.commit(op=with_two_threads, other=always, third=never))
    pool.step("two"), pool.stop("two"), pool.work(["one"])
    [job] = site.run(id)["jobs"]
    outcomes = {result["case"]: result["outcome"] for result in site.results(id)}
    assert outcomes == {"op": "passed", "other": "newly_wrong", "third": "passed"}
    assert (job["environment"]["threads"], job["baseline_note"]) == ("1", "")


@on_sqlite
def test_a_baseline_that_is_retried_on_another_worker_is_run_only_once(site, pool):
    pool.commit(other=always)
    site.repo.branch("topic")
    id = site.post(pool.commit())
    pool.step("two"), pool.stop("two")
    for _ in range(6):
        pool.step("one")
    purposes = [run["purpose"] for run in site.get("/projects/demo/runs")["items"]]
    assert (site.run(id)["verdict"], purposes.count("baseline")) == ("pass", 1)


@on_sqlite
def test_a_worker_whose_base_never_stays_the_same_gives_an_error(site, pool):
    pool.stop("two")
    id = site.post(pool.commit())
    for version in range(2, 20):
        pool.start("one", Machine(numpy=version)), pool.step("one")
    assert (site.run(id)["verdict"], site.claim()) == ("error", None)


UPGRADES = [
    (Machine(numpy=2), "numpy 1 → 2"),
    (Machine(system=2), "something that ulpwatch does not record, such as a system library"),
]


@on_sqlite
@pytest.mark.parametrize(("upgraded", "change"), UPGRADES, ids=["library", "unrecorded"])
@pytest.mark.parametrize("scheduled", [False, True])
def test_no_commit_is_blamed_for_an_upgrade(site, upgraded, change, scheduled):
    pool = Pool(site, one=Machine())
    pool.run("one", calm=never, **dict.fromkeys(MANY, lambda machine: machine == upgraded))
    pool.run("one"), pool.start("one", upgraded)
    if scheduled:
        site.http.patch("/api/v1/projects/demo", json={"schedule_seconds": 3600}).raise_for_status()
        with site.database.write() as session:
            session.execute(update(Run).values(created_at=now() - timedelta(days=1)))
            project = find_project(session, "demo")
        run_tip(site.database, site.mirrors, project), pool.work(["one"])
        assert standing(site) == [("open", None, change)]
    assert pool.run("one")["verdict"] == "pass"
    assert standing(site) == [("open", None, change)]
    assert site.regressions()[0]["checks"] == sorted(MANY)


@on_sqlite
def test_results_are_retried_until_one_is_confirmed_or_none_is_left(site):
    def retry(lease):
        return retried([measured(retry.case) for retry in lease.assignment.request.retries])

    site.judge(report(*map(measured, MANY)))
    site.rematcher = retry
    run = site.judge(report(*(measured(c, status="timeout", outputs=()) for c in MANY)))
    assert run["verdict"] == "pass" and f"{len(MANY)} differed on a retry" in run["reason"]


FAULTS = (never, never, always, with_two_threads, lambda machine: machine.threads == 1)


@on_sqlite
@pytest.mark.parametrize("seed", range(3))
def test_no_false_green_false_fix_or_wrong_culprit_in_a_random_history(site, seed):
    chance = random.Random(seed)
    pool = Pool(site, one=Machine(threads=1), two=Machine(threads=2))
    pool.run("one", a=never, b=never, calm=never, library=lambda machine: machine.numpy == 2)
    for _ in range(7):
        if chance.random() < 0.25:
            name = chance.choice(["one", "two"])
            pool.start(name, replace(pool.machines[name], numpy=pool.machines[name].numpy + 1))
        for _ in range(chance.randint(1, 3)):
            tip = pool.commit(**{c: chance.choice(FAULTS) for c in "ab" if chance.random() < 0.3})
        site.post(tip)
        while any(map(pool.step, chance.sample(["one", "two"], 2))):
            pass
        assert_is_true_to(pool)
    for name in ("one", "two"):
        pool.run(name)
    assert_is_true_to(pool)
    still_wrong = set().union(*(pool.wrong(tip, machine) for machine in pool.machines.values()))
    assert {
        c for r in site.regressions() if r["state"] == "open" for c in r["checks"]
    } >= still_wrong
    for name in ("one", "two"):
        pool.run(name, a=never, b=never, library=never)
    assert {r["state"] for r in site.regressions()} <= {"fixed"}


def assert_is_true_to(pool):
    site, machines = pool.site, set(pool.measured_on.values())
    with site.database.read() as session:
        for job in session.scalars(select(Job).filter_by(kind="whole").where(Job.baseline_id > 0)):
            machine = pool.measured_on[job.id]
            new, old = (pool.wrong(one.run.commit.sha, machine) for one in (job, job.baseline))
            assert job.verdict == ("fail" if new - old else "pass")
    for found in site.regressions():
        checks, ends = set(found["checks"]), (found["last_good"], found["first_bad"])
        if ends[0] == ends[1]:
            assert found["culprit"] is None and found["environment_change"]
            continue
        good, bad = ({m: pool.wrong(sha, m) for m in machines} for sha in ends)
        for check in checks:
            shown_on = [m for m in machines if check in bad[m] - good[m]]
            assert shown_on, "it is blamed on commits that did no harm"
            if found["state"] == "fixed":
                line = list(pool.code)
                since = line[line.index(ends[1]) : line.index(found["fixed_in"]) + 1]
                assert any(check not in pool.wrong(sha, m) for m in shown_on for sha in since)
