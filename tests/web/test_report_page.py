"""The page that `--html` writes."""

from dataclasses import replace

from support.browser import fits_the_screen
from support.reports import BROKEN_BUILD, detailed, explored, failed, measured, recorded, report
from ulpwatch.verdict.acceptance import accept
from ulpwatch.verdict.compare import Comparison, compare
from ulpwatch_web.report_page import MOST_CHARACTERS, MOST_ROWS, render

HOSTILE = "</script><img src=http://127.0.0.1:9/x onerror=alert(1)>\"'{{ 7 * 7 }}"


def page_of(after, before):
    return render(Comparison(accept(compare(after, before), {}), before, HOSTILE))


def test_it_opens_from_a_file_asks_for_nothing_and_shows_names_as_text(page, tmp_path):
    test = f"test_it[{HOSTILE}]"
    before = report(
        measured("steady"),
        detailed("meant"),
        detailed("worse"),
        recorded(test),
        explored("wrong", "old"),
    )
    after = report(
        measured("steady", carried=True),
        detailed("meant", 9.0),
        detailed("worse", 1.1),
        recorded(test, 1e-4, traceback=f"{HOSTILE}\udc80"),
        explored("wrong", "old"),
    )
    after = replace(after, acceptances={"meant: error up to 50x": HOSTILE})
    (file := tmp_path / "page.html").write_text(page_of(after, before), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(file.as_uri(), wait_until="networkidle")

    assert page.locator("h1").inner_text() == "2 newly wrong"
    assert "4 ran, and 1 carried over" in page.locator(".facts").inner_text()
    cases = [text.strip() for text in page.locator(".result .case").all_inner_texts()]
    assert cases[:3] == [f"tests/test_ops.py::{test}", "worse", "meant"]
    assert page.locator("main img, main script").count() == 0
    worse, meant = (page.locator(".result").nth(place) for place in (1, 2))
    assert "0.29 ULP" in worse.locator(".figures").inner_text()
    assert worse.locator(".histogram span").all_inner_texts() == ["29", "110"]
    assert [one.inner_text().split()[0] for one in worse.locator(".map").all()] == ["0.29", "1.1"]
    assert f"The config accepts this: {HOSTILE}" in meant.inner_text()
    assert '"worse: error up to 5.2x" = ""' in page.locator("main > .command").inner_text()
    assert "not a multiple of 32" in page.locator("main > .finding").inner_text()

    worse.get_by_role("button", name="Copy").click()
    worse.get_by_text("Copied").or_(worse.get_by_text("Selected")).wait_for()
    page.set_viewport_size({"width": 360, "height": 700})
    assert fits_the_screen(page)
    assert requests == [file.as_uri()]


def test_its_size_is_bounded_and_no_check_crowds_out_another():
    many = [detailed("wide", params={"n": n}) for n in range(MOST_ROWS + 50)]
    worse = [detailed("wide", 50.0, params=one.params) for one in many]
    text = page_of(report(*worse, detailed("lone", 1.1)), report(*many, detailed("lone")))
    assert text.count('<details class="result"') <= MOST_ROWS
    assert text.index("--case lone") < text.index("wide[n=1]") and "more are left out" in text

    loud = (failed(f"c{n}", traceback="x" * 100_000) for n in range(100))
    assert len(page_of(report(*loud), report())) < 1.1 * MOST_CHARACTERS


def test_it_tells_why_nothing_ran():
    text = render(Comparison(BROKEN_BUILD))
    assert "could not be checked" in text and "<pre>no such rule</pre>" in text
