import json
import re

from support.reports import BROKEN_BUILD, crashed, measured, report, timed


def figures(site, path):
    response = site.http.get(path)
    assert response.status_code == 200, response.text
    return [json.loads(text) for text in re.findall(r"data-figure='(.*?)'", response.text)]


def test_the_first_run_gives_plots_of_error_and_time_with_a_line_per_mode(site):
    modes = ["eager", "compile", "export"]
    run = site.judge(report(*(make(mode=mode) for make in (measured, timed) for mode in modes)))
    for path in ("/projects/demo", run["url"]):
        error, time = figures(site, path)
        assert [trace["name"] for trace in error["data"]] == modes
        assert "0.29 ULP" in error["data"][0]["hovertext"][0]
        assert "1 ms" in time["data"][2]["hovertext"][0]


def test_a_history_follows_the_commits_and_not_the_order_of_posting(site):
    first, second = site.repo.commit(), site.repo.commit()
    newer, older = site.judge(report(), second)["id"], site.judge(report(), first)["id"]
    site.repo.branch("topic", first)
    branch = site.judge(report())
    site.repo.switch("main")
    broken = site.judge(BROKEN_BUILD)["id"]
    assert figures(site, "/projects/demo")[0]["runs"] == [older, newer, broken]
    assert figures(site, branch["url"])[0]["runs"] == [older, branch["id"]]
    assert figures(site, "/projects/demo/history?check=norm&commits=2")[0]["runs"] == [
        newer,
        broken,
    ]


def test_a_project_whose_only_results_are_on_a_branch_has_plots(site):
    site.repo.branch("adopt-ulpwatch")
    run = site.judge(report())
    site.answer(BROKEN_BUILD)
    assert figures(site, "/projects/demo")[0]["runs"][-1] == run["id"]


def test_the_overview_starts_with_the_worst_check(site):
    site.judge(report(measured("exact", 0.0), measured("rough", 3.0), crashed("broken")))
    page = site.http.get("/projects/demo").text
    assert re.findall(r"<figcaption><a [^>]*>(\w+)", page) == ["broken", "rough", "exact"]


def test_an_upgrade_is_marked(site):
    site.judge(report())
    site.judge(report())
    site.judge(report(torch="2.14.0"))
    site.answer(report(torch="2.14.0"))
    [note] = figures(site, "/projects/demo")[0]["layout"]["annotations"]
    assert (note["x"], note["hovertext"]) == (0.5, "torch 2.13.0 → 2.14.0")


def test_a_case_that_only_ever_crashed_is_drawn_as_failing(site):
    site.judge(report(crashed()))
    [figure] = figures(site, "/projects/demo/history?check=norm")
    assert "fails in eager" in figure["data"][-1]["hovertext"][0]


def test_a_long_run_is_paged_worst_first(site):
    results = [measured(params={"n": n}) for n in range(150)]
    url = site.judge(report(*results, crashed("last")))["url"]
    first, second = (
        re.findall(r'class="case">(\S+)', site.http.get(url + query).text)
        for query in ("", "?offset=100")
    )
    assert first + second == ["last", *(result.case for result in results)]


def test_a_bad_address_gets_a_page_that_names_the_cause(site):
    site.judge(report())
    for path, status, cause in [
        ("/runs/99", 404, "unknown run 99"),
        ("/runs/1?outcome=odd", 422, "outcome:"),
        ("/projects/demo/history", 422, "missing parameter"),
        ("/projects/demo/history?check=<i>%00", 404, "&lt;i&gt;"),
        ("/projects/demo/history?check=norm&case=x", 404, "no history of a case"),
        ("/static/..%2Fassets.py", 404, "Not found"),
    ]:
        response = site.http.get(path, headers={"Accept": "text/html"})
        assert (response.status_code, cause in response.text) == (status, True), path
        assert "script-src 'self';" in response.headers["content-security-policy"]
