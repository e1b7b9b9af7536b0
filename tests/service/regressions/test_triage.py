import pytest

from support.reports import BROKEN_BUILD, failed, measured, report
from support.server import ulpwatch
from support.site import TOKEN

pytestmark = pytest.mark.only_on("postgresql")

GOOD = report(measured("a"), measured("b"))
A_WORSE = report(measured("a", 1.4), measured("b"))


def triage(site, state, id=1, **body):
    body = {"state": state, "by": "dev", "why": "Faster"} | body
    return site.http.patch(f"/api/v1/regressions/{id}", json=body)


def test_an_acknowledged_regression_is_still_watched_and_keeps_its_record(site):
    site.judge(GOOD)
    site.judge(A_WORSE)
    assert triage(site, "acknowledged", why="<b>Mine</b>").json()["state"] == "acknowledged"
    page = site.http.get("/projects/demo").text
    assert "Acknowledged by dev" in page and "&lt;b&gt;Mine" in page
    fix = site.judge(GOOD)["commit"]
    changes = site.get("/regressions/1")["changes"]
    assert [(c["state"], c["by"]) for c in changes] == [("acknowledged", "dev"), ("fixed", None)]

    site.judge(BROKEN_BUILD)
    for response, status, cause in [
        (triage(site, "open"), 409, f"was fixed at {fix[:8]}"),
        (triage(site, "accepted", id=2), 409, "no results to accept"),
        (triage(site, "fixed", id=2), 422, "state:"),
        (triage(site, "open", id=2, why=" "), 422, "why:"),
        (triage(site, "open", id=2**70), 404, "unknown regression"),
    ]:
        assert (response.status_code, cause in response.json()["detail"]) == (status, True)


def test_an_accepted_level_becomes_the_baseline(site):
    site.judge(GOOD)
    culprit = site.judge(A_WORSE)["commit"]
    triage(site, "accepted")
    again = site.judge(A_WORSE, culprit)
    assert again["verdict"] == "pass"
    assert "regression 1 was accepted" in again["jobs"][0]["baseline_note"]
    assert site.judge(report(measured("a", 6), measured("b")))["verdict"] == "fail"
    site.judge(GOOD)
    assert [r["state"] for r in site.regressions()] == ["fixed", "accepted"]
    assert triage(site, "open").json()["state"] == "fixed"


def test_the_command_line_shows_that_the_cases_are_gone_and_closes_it(site, tmp_path):
    site.judge(GOOD)
    culprit = site.judge(report(failed("a"), measured("b")))["commit"]
    site.judge(report(measured("b")))
    site.judge(report(measured("a", status="known"), measured("b")))
    assert site.regressions()[0]["removed_in"] is None
    removal = site.judge(report(measured("b")))["commit"]
    assert site.regressions()[0].items() >= {"state": "open", "removed_in": removal}.items()
    assert "Its cases are gone" in site.http.get("/projects/demo").text

    listed = ulpwatch("regressions", "demo", "--url", site.url, cwd=tmp_path).stdout
    for text in (f"open, culprit {culprit[:8]}", f"gone at {removal[:8]}", failed("a").command):
        assert text in listed
    words = ("triage", 1, "accepted", "--why", "Dropped\x1b[2J", "--by", "dev", "--url", site.url)
    assert "accepted (dev): Dropped\ufffd[2J" in ulpwatch(*words, ULPWATCH_ADMIN_TOKEN=TOKEN).stdout
    assert "regressions <span" not in site.http.get("/projects/demo").text
