"""What the server does with a wrong derived input."""

from dataclasses import replace

import pytest

from support.histories import blamed, drain, push
from support.reports import explored, measured, report

pytestmark = pytest.mark.only_on("sqlite")

BOUNDARY = "wrong when the last dimension of x is not a multiple of 32"


def test_a_finding_fails_nothing_and_is_shown_with_its_command(site):
    site.judge(report(measured()))
    for badge in ("new finding", "finding"):
        run = site.judge(report(explored("wrong")))
        assert (run["verdict"], site.regressions()) == ("pass", [])
        [result] = site.results(run["id"])
        assert [finding["summary"] for finding in result["findings"]] == [BOUNDARY]
        section = site.http.get(run["url"]).text.split('id="findings"')[1].split("</section>")[0]
        assert BOUNDARY in section and "--input &#39;size x[1]=33&#39;" in section
        assert ("new finding" in section) == (badge == "new finding")


def test_a_dismissed_finding_is_folded_away_and_its_reason_stays_text(site):
    run = site.judge(report(explored("wrong", dismissed="<b>padded</b>")))
    page = site.http.get(run["url"]).text
    assert "<summary>1 dismissed</summary>" in page and "&lt;b&gt;padded" in page


@pytest.mark.parametrize(
    ("later", "state"),
    [
        (explored("wrong"), "open"),
        (explored("wrong", dismissed="no such widths"), "open"),
        (measured(), "open"),
        (explored("right"), "fixed"),
        (explored("refused"), "open"),
        (replace(explored(), derived={"size x[1]=256": "right"}), "open"),
    ],
)
def test_a_broken_input_stays_open_until_it_is_right(site, later, state):
    site.judge(report(explored("right")))
    run = site.judge(report(explored("wrong")))
    assert run["verdict"] == "fail"
    assert site.judge(report(later))["verdict"] == "pass"
    regression = site.get("/regressions/1")
    assert (regression["kind"], regression["culprit"]) == ("failure", run["commit"])
    assert regression["state"] == state


def test_a_bisections_step_is_asked_only_for_the_input_that_broke(site):
    right, wrong = report(explored("right")), report(explored("wrong"))
    shas, history = push(site, right, right, right, wrong, wrong)
    steps = [step for lease in drain(site, history) for step in lease.assignment.steps]
    assert [(x.due, list(x.right)) for x in steps] == [(("size x[1]=33",), ["size x[1]=256"])] * 2
    assert blamed(site, shas) == [(2, 3, "failure", "norm")]
