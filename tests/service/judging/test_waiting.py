"""What shortens the wait: early failures, the order of cases, and identical code."""

from dataclasses import replace

import pytest

from support.reports import BROKEN_BUILD, crashed, failed, measured, report, retried, timed
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_service.queue.interface import LastTime, Progress, Released


def start(site):
    return site.post(site.repo.commit()), site.claim()


def tell(site, id, lease, *results):
    """The cases that the run then shows as failing."""
    failures = tuple(result.measurement for result in results)
    site.queue.heartbeat(lease, Progress("Checking", failures=failures))
    return [failure["case"] for failure in site.run(id)["jobs"][0]["early_failures"]]


def test_only_a_new_failure_is_shown_early_and_only_until_the_verdict(site):
    site.judge(report(measured("a"), failed("old"), measured("slow"), measured("flaky")))
    site.rematcher = lambda lease: retried((measured("flaky"),), (failed("flaky"),))
    site.judge(report(measured("a"), failed("old"), measured("slow"), failed("flaky")))
    id, lease = start(site)
    assert (
        tell(site, id, lease, failed("old"), failed("flaky"), measured("slow", status="timeout"))
        == []
    )
    bad = replace(crashed("a"), reason="<script>it died</script>")
    assert tell(site, id, lease, bad) == tell(site, id, lease, bad) == ["a"]
    page = site.http.get(f"/runs/{id}").text
    assert "verdict is still to come" in page and "&lt;script&gt;it died" in page

    site.queue.finish(lease, Released())
    lease = site.claim()
    assert tell(site, id, lease) == []
    tell(site, id, lease, bad)
    site.rematcher = lambda lease: retried((measured("a"),), (crashed("a"),))
    site.answer(report(bad, measured("slow")), lease)
    assert site.run(id)["verdict"] == "pass"
    assert "still to come" not in site.http.get(f"/runs/{id}").text


@pytest.mark.only_on("sqlite")
def test_nothing_is_shown_until_the_baseline_is_known_to_be_comparable(site):
    first = start(site)[1]
    id, lease = start(site)
    assert tell(site, id, lease, failed()) == [], "the baseline is still running"
    site.answer(report(), first)
    assert tell(site, id, lease, failed()) == ["norm"]
    site.answer(report(), lease)

    site.base_digest, site.rematcher = "another-torch", None
    id, lease = start(site)
    assert tell(site, id, lease, failed()) == []
    site.answer(report(failed()), lease)
    assert tell(site, id, site.claim()) == ["norm"], "the report shows the same environment"


def test_a_new_failure_is_shown_early_on_a_branch_whose_merge_base_does_not_build(site):
    site.judge(report(measured("a"), failed("old")))
    site.judge(BROKEN_BUILD)
    site.repo.branch("topic")
    id, lease = start(site)
    assert tell(site, id, lease, failed("old"), failed("a")) == ["a"]


@pytest.mark.only_on("sqlite")
def test_a_job_is_told_what_stood_out_last_time(site):
    site.judge(report(measured("calm"), measured("moved"), measured("broke"), failed("old")))
    last = site.judge(
        report(measured("calm"), measured("moved", 0.3), failed("broke"), failed("old"))
    )
    assert start(site)[1].assignment.last_time == LastTime(
        last["commit"], ("broke",), ("old", "moved")
    )


@pytest.mark.only_on("sqlite")
@pytest.mark.parametrize(("carried", "seconds"), [(True, 1e-3), (True, 9e-3), (False, 9e-3)])
def test_only_the_baselines_own_times_are_not_paired(site, carried, seconds):
    asked, identical = [], seconds == 1e-3
    site.rematcher = lambda lease: asked.extend(lease.assignment.request.timed) or Answer()
    site.judge(report(timed()))
    run = site.judge(report(timed(seconds=seconds, carried=carried)))
    timing, page = site.results(run["id"])[0]["timings"]["forward"], site.http.get(run["url"]).text
    assert (bool(asked), timing["identical_code"], timing["paired"]) == (
        not identical,
        identical,
        None,
    )
    assert ("code is identical" in run["reason"]) == ("identical code" in page) == identical
    assert ("unjudged" in page) == ("9× the time" in page) == (not identical)
