"""Two people, two taps and the Back button, on one regression."""

import pytest
from playwright.sync_api import expect

from support.browser import log_in, refusal
from support.reports import measured, report
from support.site import TOKEN

pytestmark = pytest.mark.only_on("sqlite")

#: Playwright's own clock would hide from the page that it was reached by Back.
HOLD_THE_REFRESH = """{
  const wait = setTimeout;
  setTimeout = (then, ms) => (ms >= 30000 ? void (window.due = then) : wait(then, ms));
}"""


@pytest.fixture
def triaging(site, phone):
    """A regression's page, reached from the list. It gets no news until the test lets it."""
    site.judge(report())
    site.judge(report(measured(rms=0.9)))
    phone.add_init_script(HOLD_THE_REFRESH)
    log_in(phone, site.url, TOKEN, "/projects/demo/regressions")
    with phone.expect_navigation():
        phone.get_by_role("link", name="lost accuracy in norm").tap()
    return phone


def decide(site, state, why):
    body = {"state": state, "by": "colleague", "why": why}
    site.http.patch("/api/v1/regressions/1", json=body).raise_for_status()


def changes(site):
    return [(one["state"], one["why"]) for one in site.get("/regressions/1")["changes"]]


def test_anothers_decision_appears_and_is_not_undone_unseen(site, triaging):
    triaging.get_by_label("Why").fill("Looking")
    decide(site, "accepted", "Worth it")
    triaging.get_by_role("button", name="Acknowledge").tap()
    assert "colleague has set it to accepted" in refusal(triaging, 409)
    expect(triaging.locator("#triage")).to_contain_text("Accepted by colleague")
    assert changes(site) == [("accepted", "Worth it")]

    decide(site, "open", "It is not")
    triaging.evaluate("due()")
    expect(triaging.locator("#triage")).to_contain_text("Reopened by colleague")
    triaging.get_by_role("button", name="Acknowledge").tap()
    expect(triaging.locator(".verdict .badge")).to_contain_text("acknowledged")
    assert changes(site)[-1] == ("acknowledged", "Looking")


def test_a_form_sent_twice_counts_once_and_back_shows_the_new_state(site, triaging):
    triaging.get_by_label("Why").fill("Looking")
    with triaging.expect_request("**/regressions/1") as sent, triaging.expect_navigation():
        triaging.get_by_role("button", name="Acknowledge").tap()
    assert site.http.post(sent.value.url, data=sent.value.post_data_json).status_code == 303
    assert changes(site) == [("acknowledged", "Looking")]
    triaging.go_back()
    expect(triaging.locator("#regressions .badge")).to_contain_text("acknowledged")
