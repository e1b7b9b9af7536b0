import pytest
from playwright.sync_api import expect

from support.reports import BROKEN_BUILD, crashed, measured, report, timed
from ulpwatch.report import INFINITE_ERROR
from ulpwatch_service.queue.interface import Progress

pytestmark = pytest.mark.only_on("sqlite")

MARKUP = '</pre></script>\'"><a href="/planted">x</a><b class=planted>&amp;'


def hover_over(page, point):
    point.scroll_into_view_if_needed()
    box = point.bounding_box()
    spot = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.move(*spot)
    expect(page.locator(".hovertext")).to_be_visible()
    return spot


def test_a_run_shows_its_log_and_then_its_results_with_no_reload(site, page):
    id, lease = site.post("main"), site.claim()
    site.queue.log(lease, "one")
    page.goto(f"{site.url}/runs/{id}")
    page.evaluate("window.neverReloaded = true")
    site.queue.heartbeat(lease, Progress("Checking", 3, 40))
    site.queue.log(lease, "\ntwo <b>\n")
    expect(page.locator("#summary")).to_contain_text("Checking 3/40")
    expect(page.locator("#summary progress")).to_have_attribute("value", "3")
    site.answer(report(measured(), timed()), lease)
    expect(page.locator(".verdict .badge")).to_contain_text("pass")
    expect(page.locator(".scatterlayer .point")).to_have_count(2)
    assert page.locator("#log").text_content() == "one\ntwo <b>\n"
    assert page.evaluate("window.neverReloaded")


def test_odd_values_are_drawn_in_both_themes_and_a_point_leads_to_its_run(site, page):
    first = site.judge(report(measured(rms=0.0)))
    for result in (measured(rms=0.3), measured(rms=INFINITE_ERROR, status="fail"), crashed()):
        site.judge(report(result))
    site.judge(BROKEN_BUILD)
    page.goto(f"{site.url}/projects/demo/history?check=norm&figure=error&guides=off")
    points = page.locator(".scatterlayer .point")
    expect(points.first).to_be_visible()
    for text in ("∞", "failed", "failing", "not built", "regression"):
        expect(page.locator(".plot").get_by_text(text, exact=True)).to_be_visible()
    light = points.first.evaluate("point => point.style.fill")
    page.emulate_media(color_scheme="dark")
    expect(points.first).not_to_have_css("fill", light)
    page.mouse.click(*hover_over(page, points.first))
    expect(page).to_have_url(first["url"] + "?pool=default")


def test_users_text_stays_text(site, page):
    site.judge(report())
    wrong = measured(status="fail", params={"x": MARKUP}, reason=MARKUP, traceback=MARKUP)
    site.repo.git("branch", "<b>", sha := site.repo.commit(MARKUP))
    id, lease = site.post("<b>"), site.claim()
    site.queue.log(lease, MARKUP)
    assert site.answer(report(wrong), lease) == sha
    ends = ("", "/runs", "/regressions", "/compare?base=main&head=main")
    for path in ("/", *(f"/projects/demo{end}" for end in ends), "/regressions/1", f"/runs/{id}"):
        page.goto(site.url + path)
        expect(page.locator("main")).to_contain_text(MARKUP[:50])
        assert page.locator(".planted, [href='/planted'], main b").count() == 0
    assert page.locator("#log").text_content() == MARKUP
    assert page.locator("#wrong .command code").last.text_content() == wrong.command
    hover_over(page, page.locator(".scatterlayer .point").first)
    expect(page.locator(".hovertext")).to_contain_text(MARKUP[:40])
    page.locator("figcaption > a").click()
    expect(page.locator("h1")).to_have_text(wrong.case)


def test_the_api_reference_needs_no_other_host(site, page):
    page.goto(f"{site.url}/docs")
    expect(page.locator("[data-path='/api/v1/runs/{id}/results']")).to_be_visible()
