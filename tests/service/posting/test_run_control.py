import pytest

from support.reports import measured, report
from support.server import ulpwatch
from support.site import TOKEN
from ulpwatch_service.judging.advance import judge_waiting
from ulpwatch_service.queue.interface import LeaseLost

GOOD, WORSE = report(measured()), report(measured(rms=1.4))


def act(site, id, action):
    return site.http.post(f"/api/v1/runs/{id}/{action}")


def test_a_cancelled_run_stores_nothing_and_its_commit_can_be_run_again(site):
    def command(*words):
        return ulpwatch(*words, "--url", site.url, ULPWATCH_ADMIN_TOKEN=TOKEN)

    good = site.judge(GOOD)
    assert act(site, good["id"], "cancel").status_code == 409
    parent, id = site.repo.commit(), site.post("main")
    lease = site.claim()
    child = site.judge(WORSE)
    assert act(site, id, "rerun").json()["id"] == id
    assert f"Run {id} is cancelled" in command("cancel", id).stdout
    with pytest.raises(LeaseLost):
        site.answer(GOOD, lease)
    assert (site.run(id)["status"], site.run(id)["verdict"]) == ("cancelled", None)
    judge_waiting(site.database)
    assert site.run(child["id"])["jobs"][0]["baseline"] == good["commit"]

    assert command("rerun", id).returncode == 0
    again = site.get("/projects/demo/runs")["items"][0]
    assert (again["commit"], again["ref"], again["status"]) == (parent, "main", "queued")


def test_a_run_whose_baseline_is_cancelled_does_not_pass(site):
    site.repo.branch("topic")
    first = site.judge(WORSE)["id"]
    site.claim()
    act(site, first + 1, "cancel").raise_for_status()
    judge_waiting(site.database)
    assert site.run(first)["verdict"] == "error"

    waiting = site.judge(WORSE)["id"]
    act(site, waiting, "cancel").raise_for_status()
    site.answer(GOOD)
    assert (site.run(waiting)["status"], site.results(waiting)) == ("cancelled", [])
