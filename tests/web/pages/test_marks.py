"""Each page says what the verdict says, in a browser, on a desktop's screen and on a phone's."""

import csv
import re
import tomllib

import pytest
from playwright.sync_api import expect

from support.browser import PHONE, centre_of, fits_the_screen, swipe, watched_page
from support.seeded import WIDTH, seeded_site

PROJECT = "/projects/demo"


@pytest.fixture(scope="module")
def seeded(tmp_path_factory):
    with seeded_site(tmp_path_factory.mktemp("seeded")) as site:
        yield site


@pytest.fixture
def desktop(browser):
    """It runs no scripts, as drawing the plots takes most of a page's time."""
    with watched_page(browser, java_script_enabled=False) as page:
        yield page


@pytest.fixture
def mobile(browser):
    with watched_page(browser, java_script_enabled=False, **PHONE) as page:
        yield page


def texts(locator):
    return [" ".join(text.split()) for text in locator.all_inner_texts()]


def cells_of(page, check):
    """The sign that the overview's grid has for a check, by the commit's subject."""
    return {
        row.locator(".subject").get_attribute("title"): cell.inner_text()
        for row in page.locator(".grid tbody tr").all()
        for cell in row.locator(f"[aria-label^='{check}:']").all()
    }


def is_in_view(page, element):
    """Whether it can be read with no scrolling sideways."""
    box = element.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= page.viewport_size["width"]


def test_the_overview_has_the_audit_of_the_newest_run_by_line(seeded, mobile):
    mobile.goto(seeded.url + PROJECT)
    audit = mobile.locator("#audit")
    expect(audit.locator("h2")).to_contain_text("3 lines cannot fail, 1 line will flake")
    assert texts(audit.locator("h3"))[0] == "○ cannot fail tests/test_shapes.py:20"
    expect(audit.locator("code").first).to_have_text("allclose(<b>out</b>, ref, atol=0.1)")
    audit.get_by_text("1 more").tap()
    expect(audit.get_by_text("tests/test_shapes.py:9")).to_be_visible()
    assert fits_the_screen(mobile)


def test_findings_and_unwatched_tests_lead_from_the_front_page_to_their_results(seeded, mobile):
    mobile.goto(seeded.url)
    expect(mobile.locator("main")).to_contain_text("4 tests are not watched")
    mobile.get_by_role("link", name="Findings in gather, softmax").tap()
    expect(mobile.locator("#findings h2")).to_have_text("Findings 2")
    expect(mobile.locator("#findings")).to_contain_text("4 tests are not watched")
    mobile.get_by_role("link", name="gather[n=1] and 1 more: wrong when").tap()
    expect(mobile.locator("#findings h2")).to_have_text("Findings 2")
    expect(mobile).to_have_url(seeded.runs["Update the README"] + "#findings")

    mobile.goto(f"{seeded.url}{PROJECT}/runs")
    mobile.get_by_role("link", name="3 with findings").first.tap()
    expect(mobile.locator(".result summary .badge")).to_have_text(["◆ finding"] * 3)


def test_the_front_page_counts_the_regressions_that_it_leaves_out(seeded, desktop):
    desktop.goto(seeded.url)
    assert desktop.locator("[href^='/regressions/']").count() == 3
    desktop.get_by_role("link", name="and 2 more", exact=True).click()
    expect(desktop.locator(".notice.open")).to_have_count(5)


def test_coverage_says_works_only_of_what_is_right_and_watched(seeded, desktop):
    desktop.goto(f"{seeded.url}{PROJECT}/coverage")
    rows = desktop.locator(".matrix tbody tr")
    told = {texts(row.locator("th"))[0]: texts(row.locator("a.cell")) for row in rows.all()}
    assert told["gather"] == ["◆ has findings 0/2"]
    assert told["tests/test_shapes.py"] == ["○ not watched 0/2"]
    assert told["norm"] == ["▲ regressed", "✓ works 1/1"]
    for link in rows.locator("th a").all():
        assert seeded.http.get(link.get_attribute("href")).status_code == 200
    desktop.get_by_role("link", name="Those with gaps").click()
    expect(rows.locator("th")).to_have_text([check for check in told if check != "sound"])
    rows.filter(has_text="norm").get_by_role("link", name="regressed").click()
    expect(desktop.locator("h1")).to_contain_text("lost accuracy in norm")


def test_a_regression_on_a_derived_input_has_that_inputs_figures_plot_and_mark(seeded, desktop):
    desktop.goto(f"{seeded.url}/regressions/1")
    [first, *_] = texts(desktop.locator(".figures tbody tr"))
    assert first == f"With {WIDTH} right, 0.2× its limit ▲ wrong, 93× its limit"
    desktop.locator("figcaption > a").click()
    expect(desktop.locator("figcaption .muted")).to_contain_text([f"with {WIDTH}"])
    line = seeded.figures(desktop.url)[0]["data"][0]
    assert re.findall(r"eager: (.*?)×", "".join(line["hovertext"])) == ["0.2", *["93"] * 6]

    desktop.goto(seeded.runs["Tile the softmax by 32"] + "?check=softmax")
    assert texts(desktop.locator(".result summary .figure")) == [
        "right, 0.2× its limit",
        "wrong, 93× its limit",
    ]
    desktop.goto(seeded.url + PROJECT)
    assert list(cells_of(desktop, "softmax").values()) == [*"◆◆◆◆◆", "▲", "✓"]


def test_the_grid_is_not_green_after_a_loss_and_gives_new_bits_to_no_wrong_commit(seeded, desktop):
    desktop.goto(seeded.url + PROJECT)
    assert list(cells_of(desktop, "norm").values()) == [*"△△△△", "▲", "=", "✓"]
    rope = cells_of(desktop, "rope")
    assert (rope["Fuse the rotation"], rope["Update the README"]) == ("▲", "△")
    told = desktop.locator(".grid [aria-label^='rope:']").first.get_attribute("aria-label")
    assert "1 with new bits, perhaps from an earlier commit" in told
    desktop.get_by_role("link", name="rope:").first.click()
    expect(desktop.locator("h1")).to_contain_text("lost accuracy in rope")


def test_a_weakened_check_is_told_on_the_first_screen_and_marked_in_the_lists(seeded, desktop):
    desktop.goto(seeded.runs["Tidy the checks"])
    expect(desktop.locator(".verdict")).to_contain_text("1 removed, 1 loosened, 1 newly skipped")
    note = desktop.locator("#weakened").get_by_text("the budget was widened from 1.20 to 9.00 ULP")
    expect(note).to_be_in_viewport()
    desktop.locator("#weakened").get_by_role("link", name="1 loosened").click()
    expect(desktop.locator(".result .case")).to_have_text([re.compile("gelu")])
    desktop.goto(seeded.url + PROJECT)
    signs = [cells_of(desktop, check)["Tidy the checks"] for check in ("gelu", "relu", "silu")]
    assert signs == ["↔", "⊘", "∅"]


def test_each_part_that_got_worse_is_named_marked_and_plotted(seeded, desktop):
    desktop.goto(f"{seeded.url}/regressions/2")
    expect(desktop.locator(".verdict")).to_contain_text("grad of x: error rose from 0.29 to 0.90")
    expect(desktop.locator("#summary")).to_contain_text(
        "Also: output: error rose from 0.29 to 0.60"
    )
    assert texts(desktop.locator(".figures .newly_wrong")) == ["▲ 0.9 ULP", "▲ 0.6 ULP"]
    captions = texts(desktop.locator(".plots figcaption .muted"))
    assert captions == ["Error of grad of x", "Error of output"]
    assert seeded.get("/regressions/2")["reason"].endswith("also worse: output")


def test_the_worst_test_leads_and_its_largest_error_is_set_against_the_tolerance(seeded, desktop):
    told = "to 0.00023 (rms), and the largest is 0.00046, where the test allows 0.01"
    for address in (seeded.runs["Use fast math"], f"{seeded.url}/regressions/3"):
        desktop.goto(address)
        expect(desktop.locator(".verdict")).to_contain_text(told)
    expect(desktop.locator(".figures")).to_contain_text("largest error 0.00046, of 0.01 allowed")
    base, head = (seeded.shas[name] for name in ("Accumulate the norm in bf16", "Use fast math"))
    desktop.goto(f"{seeded.url}{PROJECT}/compare?base={base}&head={head}")
    expect(desktop.locator(".result .case").first).to_have_text("tests/test_ops.py::test_23")


def test_a_run_has_one_count_of_what_passed_and_says_what_is_not_watched(seeded, desktop):
    desktop.goto(seeded.runs["Add the checks"])
    expect(desktop.locator(".verdict")).to_contain_text("40 of 41 results passed; 4 not watched")
    chips = texts(desktop.get_by_label("Filter the results").get_by_role("link"))
    assert chips == ["All 41", "2 with findings", "1 known to fail", "40 passed", "4 not watched"]
    desktop.goto(desktop.url + "?q=_2")
    assert texts(desktop.locator(".matrix a.cell")) == [
        "✓ 6 passed (1 not watched)",
        "○ 1 not watched",
    ]


def test_a_files_plot_has_no_cross_for_an_xfail_and_tells_error_from_tolerance(seeded, page):
    page.goto(f"{seeded.url}{PROJECT}/history?check=tests/test_ops.py")
    plot = page.locator(".plot").first
    names = ["pytest", "tolerance of an element", "bits changed", "regression"]
    expect(plot.locator(".legendtext")).to_have_text(names)
    error, tolerance = plot.locator(".scatterlayer .js-line").evaluate_all(
        "lines => lines.map(line => [line.style.stroke, Boolean(line.style.strokeDasharray)])"
    )
    assert error[0] != tolerance[0] and (error[1], tolerance[1]) == (False, True)


def test_compare_takes_head_and_has_a_recorded_slowdown_among_the_newly_wrong(seeded, desktop):
    desktop.goto(f"{seeded.url}{PROJECT}/compare")
    desktop.get_by_label("Base").fill(base := seeded.shas["Use fast math"][:8])
    desktop.get_by_label("Head").fill("HEAD")
    desktop.keyboard.press("Enter")
    expect(desktop.locator(".facts")).to_contain_text("Update the README")
    row = desktop.locator(".result summary", has_text="speed")
    expect(row).to_contain_text(re.compile("regressed.*1 ms.*2 ms.*slower.*regression 4", re.S))
    found = seeded.get(f"{PROJECT}/comparison", base=base, head="HEAD", outcome="newly_wrong")
    assert ([one["check"] for one in found["items"]], found["untimed"]) == (["rope", "speed"], 0)


def test_a_zoom_over_bisected_commits_shows_those_chosen_in_place_and_a_tap_reads_one(
    seeded, phone
):
    phone.goto(f"{seeded.url}{PROJECT}/history?check=rope&figure=error&guides=off")
    plot = phone.locator("figure", has_text="rope[n=0]").locator(".plot")
    points = plot.locator(".scatterlayer .trace").first.locator(".point")
    expect(points).to_have_count(9)
    (left, _), (right, y) = (centre_of(points.nth(n)) for n in (5, 7))
    with phone.expect_navigation():
        swipe(phone, (left - 8, y), (right + 8, y))
    expect(points).to_have_count(3)
    expect(plot).to_be_in_viewport(ratio=1)
    phone.touchscreen.tap(*centre_of(points.nth(1)))
    expect(phone.get_by_role("link", name="eager: 0.29 ULP")).to_contain_text("Rename a variable")
    shown = [seeded.run(id)["subject"] for id in seeded.figures(phone.url)[1]["runs"]]
    assert shown == ["Tidy the checks", "Rename a variable", "Fuse the rotation"]


def test_a_phone_shows_after_every_mode_and_the_subjects_with_no_scrolling(seeded, mobile):
    mobile.goto(f"{seeded.url}/regressions/2")
    assert is_in_view(mobile, mobile.get_by_text("▲ 0.9 ULP"))
    assert is_in_view(mobile, mobile.get_by_text("regresses above").first)
    for path in (f"/compare?base={seeded.shas['Add the checks']}&head=main", "/coverage"):
        mobile.goto(seeded.url + PROJECT + path)
        assert all(is_in_view(mobile, cell) for cell in mobile.locator(".matrix a.cell").all())
    mobile.goto(seeded.url + PROJECT)
    subject = mobile.locator(".grid .subject", has_text="Accumulate the norm in bf16")
    assert subject.evaluate("cell => cell.scrollWidth <= cell.clientWidth")
    assert is_in_view(mobile, subject) and fits_the_screen(mobile)


def test_only_a_left_click_on_a_point_leaves_the_page(seeded, page):
    page.goto(address := f"{seeded.url}{PROJECT}/history?check=gelu&figure=error&guides=off")
    first, second = (centre_of(page.locator(".scatterlayer .point").nth(n)) for n in (0, 1))
    visited = []
    page.on("request", lambda request: "/runs/" in request.url and visited.append(request.url))
    for spot, button, subject in ((first, "right", "Add the"), (second, "left", "Tile the")):
        assert page.url == address
        page.mouse.move(*spot)
        expect(page.locator(".hovertext")).to_contain_text(subject)
        page.mouse.click(*spot, button=button)
    expect(page.locator("h1")).to_contain_text("Tile the softmax by 32")
    assert visited == [page.url]


def test_a_download_names_its_unit_and_a_dismissal_can_be_pasted_whole(seeded, desktop):
    desktop.goto(f"{seeded.url}{PROJECT}/history?check=speed&figure=time")
    download = seeded.http.get(desktop.get_by_role("link", name="CSV").get_attribute("href"))
    assert {row["unit"] for row in csv.DictReader(download.iter_lines())} == {"seconds"}
    desktop.goto(seeded.runs["Add the checks"])
    lines = desktop.locator("#findings details .command code").last.text_content()
    assert tomllib.loads(lines) == {"dismissed": {"gather: size x[1]": "the reason"}}
