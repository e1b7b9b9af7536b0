import pytest

from support.machine import Machine
from support.reports import report, timed
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.regressions.slow_creep import find_rise

pytestmark = pytest.mark.only_on("sqlite")


@pytest.fixture
def machine(site):
    return Machine(site)


def test_only_a_paired_time_fails_a_run_and_the_fix_is_timed_beside_the_last_good(machine, site):
    machine.run(a=1, b=1)
    machine.drift = 3
    assert machine.run(a=1, b=1)["verdict"] == "pass"
    slow = machine.run(a=1.5, b=1)
    assert slow["verdict"] == "fail"
    assert slow["reason"] == "a in eager: forward: 1.50× slower (1.50 to 1.50)"
    assert "1.50× slower" in site.http.get(slow["url"]).text
    assert "slowed <strong>a" in site.http.get("/projects/demo").text
    versus = site.get("/projects/demo/comparison", base=machine.shas[1], head=machine.shas[2])
    assert versus["verdict"] == "fail"

    assert machine.run(a=1.5, b=1)["verdict"] == "pass"
    machine.run(a=1.2, b=1)
    assert machine.blamed() == [(1, 2, "a", "open")]
    machine.run(a=1, b=1)
    assert machine.blamed() == [(1, 2, "a", "fixed")]
    assert site.regressions()[0]["fixed_in"] == machine.shas[5]
    assert machine.pairings == [(1, 0), (2, 1), (3, 2), (4, 3), (4, 1), (5, 4), (5, 1)]


def test_bisection_separates_slowdowns_and_pairs_each_culprit_with_its_parent(machine):
    machine.run(a=1, b=1)
    for a, b in [(1, 1), (1.2, 1), (1.2, 1), (1.2, 1), (1.2, 2), (1.5, 2), (1.5, 2)]:
        head = machine.commit(a=a, b=b)
    assert machine.run(head)["verdict"] == "fail"
    assert machine.blamed() == [(1, 2, "a", "open"), (4, 5, "b", "open"), (5, 6, "a", "open")]
    for pair in ({1, 2}, {4, 5}, {5, 6}):
        assert pair in map(set, machine.pairings)
    for (timed_commit, _), directions in zip(machine.pairings, machine.directions, strict=True):
        assert directions == (set() if machine.shas[timed_commit] == head else {"forward"})


def test_a_slowdown_that_is_spread_thin_stays_a_range(machine):
    machine.run(a=1)
    for step in range(1, 13):
        head = machine.commit(a=1.003**step)
    machine.run(head)
    assert machine.blamed() == [(0, 12, "a", "open")]
    assert len(machine.pairings) == 5


def test_creep_is_nominated_by_the_history_and_confirmed_by_a_pair(machine):
    verdicts = [machine.run(a=1.02 ** (n // 9), b=1)["verdict"] for n in range(25)]
    assert set(verdicts) == {"pass"}
    [(good, bad, check, state)] = machine.blamed()
    assert good < 9 and bad >= 18 and (check, state) == ("a", "open")


def test_a_machine_that_slows_down_is_nominated_once_and_blames_nobody(machine, site):
    for n in range(22):
        machine.drift = 1 if n < 10 else 1.3
        machine.run(a=1)
    runs = site.get("/projects/demo/runs")["items"]
    [timing] = [run for run in runs if run["purpose"] == "timing"]
    assert (timing["verdict"], machine.blamed()) == (None, [])
    assert "timing</span>" in site.http.get(timing["url"]).text


def test_an_accepted_slowdown_no_longer_fails_its_commit(machine, site):
    machine.run(a=1, b=1)
    culprit = machine.run(a=2, b=1)["commit"]
    body = {"state": "accepted", "by": "dev", "why": "It is more accurate"}
    site.http.patch("/api/v1/regressions/1", json=body).raise_for_status()
    assert machine.run(culprit)["verdict"] == "pass"


def test_a_slowdown_that_backfill_finds_is_closed_if_it_has_gone_since(machine, site):
    for a in (1, 2, 2, 1):
        head = machine.commit(a=a)
    machine.run(head)
    body = {"since": machine.shas[0], "until": machine.shas[1]}
    site.http.post("/api/v1/projects/demo/backfill", json=body).raise_for_status()
    machine.drain()
    assert machine.blamed() == [(0, 1, "a", "fixed")]


def test_a_verdict_says_what_could_not_be_timed(site):
    site.judge(report(timed()))
    site.rematcher = lambda lease: Answer(problems=("nothing was timed in pairs: no build",))
    assert site.judge(report(timed()))["reason"].endswith("; nothing was timed in pairs: no build")


def test_memory_is_a_kind_of_its_own_with_a_history(site):
    site.judge(report(timed(mib=10, compile_seconds=2.0)))
    run = site.judge(report(timed(mib=20, compile_seconds=2.0)))
    assert run["reason"].endswith("peak memory rose from 10.0 to 20.0 MiB")
    page = site.http.get("/projects/demo/history?check=speed").text
    assert "Peak memory, forward" in page and "Compile time" in page
    site.judge(report(timed(mib=20)))
    assert [(r["kind"], r["state"]) for r in site.regressions()] == [("memory", "open")]
    site.judge(report(timed(mib=10)))
    assert site.regressions()[0]["state"] == "fixed"


def test_a_rise_is_counted_from_the_lowest_level():
    rise = find_rise([2.0] * 20 + [1.0] * 20 + [None] + [1.02] * 20 + [1.04] * 20)
    assert (list(rise.level), rise.ratio) == (list(range(20, 40)), pytest.approx(1.04))
    assert find_rise([1.0] * 20 + [1.5] * 20 + [1.0] * 20) is None
