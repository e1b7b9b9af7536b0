import time

import pytest
from sqlalchemy.exc import OperationalError

from support.reports import failed, report
from ulpwatch_service.runs.pools import mark_alive
from ulpwatch_service.upkeep.sweeper import Sweeper


def run_on_both(site, cpu, gpu):
    id = site.post(site.repo.commit())
    site.answer(cpu, site.claim(pool="cpu"))
    assert (site.run(id)["status"], site.run(id)["verdict"]) == ("running", None)
    site.answer(gpu, site.claim(pool="h100"))
    return site.run(id)


def test_a_run_finishes_when_every_pool_has_answered_and_each_has_its_own_history(site):
    site.http.patch(
        "/api/v1/projects/demo", json={"pools": ["cpu", "h100", "cpu"]}
    ).raise_for_status()
    first = run_on_both(site, report(), report(device="cuda"))
    run = run_on_both(site, report(), report(failed(), device="cuda"))
    assert (run["verdict"], run["reason"][:13]) == ("fail", "On h100: norm")
    assert [(r["pool"], r["status"]) for r in site.results(run["id"])] == [
        ("cpu", "pass"),
        ("h100", "fail"),
    ]
    assert [regression["pool"] for regression in site.regressions()] == ["h100"]
    assert "Newly wrong" in site.http.get(run["url"], follow_redirects=True).text
    assert "Newly wrong" not in site.http.get(run["url"], params={"pool": "cpu"}).text
    for pool, verdict in [("cpu", "pass"), ("h100", "fail")]:
        query = {"base": first["commit"], "head": run["commit"], "pool": pool}
        assert site.get("/projects/demo/comparison", **query)["verdict"] == verdict
        error, _ = site.figures(f"/projects/demo/history?check=norm&pool={pool}")
        assert ("fails in eager" in str(error)) == (verdict == "fail")
    both, _ = site.figures("/projects/demo/history?check=norm")
    assert [(trace["name"], trace["x"]) for trace in both["data"][:2]] == [
        ("eager on cpu", [0, 1]),
        ("eager on h100", [0, 1]),
    ]
    assert 'ulpwatch_job_seconds{pool="h100",statistic="median"}' in site.http.get("/metrics").text


def test_a_pool_with_no_live_worker_is_shown_as_such(site):
    def shown():
        [pool] = site.get("/pools")["items"]
        pages = {
            "has no live worker" in site.http.get(p).text for p in ("/projects/demo", "/runs/1")
        }
        return pool["workers"], pool["idle"], pool["queued"], *pages

    site.post("main")
    assert shown() == (0, 0, 1, True)
    mark_alive(site.database, "test", "default", 60)
    assert shown() == (1, 1, 1, False)
    mark_alive(site.database, "test", "default", -1)
    assert shown() == (0, 0, 1, True)


def test_after_an_outage_of_the_database_workers_get_time_to_renew(site, monkeypatch):
    def away():
        raise OperationalError("", None, Exception())

    site.post("main")
    site.claim(seconds=-1)
    sweeper = Sweeper(site.database, lease_timeout=60)
    with monkeypatch.context() as outage, pytest.raises(OperationalError):
        outage.setattr(site.database, "ping", away)
        sweeper.sweep()
    sweeper.sweep()
    assert site.run(1)["status"] == "running"
    later = time.monotonic() + 61
    monkeypatch.setattr(
        "ulpwatch_service.upkeep.sweeper.time", type("Clock", (), {"monotonic": lambda: later})
    )
    sweeper.sweep()
    assert site.run(1)["status"] == "queued"
