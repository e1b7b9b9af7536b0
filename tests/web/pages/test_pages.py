import html
import re
from dataclasses import replace

import pytest

from support.histories import drain, push
from support.reports import (
    BROKEN_BUILD,
    crashed,
    detailed,
    explored,
    failed,
    measured,
    report,
    timed,
)
from ulpwatch.report import Paired
from ulpwatch.verdict.rematch_records import Answer, Speed
from ulpwatch_service.runs.pools import mark_alive

pytestmark = pytest.mark.only_on("postgresql")


def page_of(site, path):
    return site.http.get(path, follow_redirects=True).raise_for_status().text.replace("<wbr>", "")


def words(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def table(site, path, kind):
    """The words of each row of the first table of that class."""
    body = re.search(rf'(?s)<table class="{kind}">.*?<tbody>(.*?)</tbody>', page_of(site, path))[1]
    return [words(row) for row in re.findall("(?s)<tr>.*?</tr>", body)]


def results(site, path):
    return [words(row) for row in re.findall("(?s)<summary>.*?</summary>", page_of(site, path))]


def test_an_empty_project_says_what_to_do_and_claims_nothing(site):
    text = words(page_of(site, "/projects/demo"))
    assert "ulpwatch submit demo HEAD" in text and "No regression is open" not in text
    for end in ("coverage", "history", "runs", "regressions"):
        assert 'class="card empty"' in page_of(site, f"/projects/demo/{end}")


def test_the_grid_shows_what_each_commit_changed_and_leaves_blank_what_did_not_run(site):
    site.judge(report(measured("a"), measured("b"), measured("c")))
    site.judge(report(measured("a"), measured("b", 0.3), measured("c", 0.9)))
    site.judge(BROKEN_BUILD)
    site.judge(report(measured("a", status="unsupported", outputs=()), measured("c")))
    site.post(site.repo.commit())
    signs = [re.sub(r".*Commit \d+ ?", "", row) for row in table(site, "/projects/demo", "grid")]
    broken = "culprit of #2 " + BROKEN_BUILD.errors[0].split("\n")[0]
    assert signs == ["", "▲ ▼ ∅", broken, "= ▲ ≠ culprit of #1", "✓ ✓ ✓"]
    assert table(site, "/projects/demo?q=B&below=2", "grid")[0].endswith("Commit 2 ✓")


def test_new_bits_are_a_commits_own_only_if_its_parent_ran_the_check(site):
    def commit(n):
        return report(measured("a", 0.29 if n < 2 else 0.9), measured("b", 0.29 if n < 2 else 0.3))

    drain(site, push(site, *map(commit, range(4)))[1])
    site.judge(report(measured("a", 0.9), measured("b", 0.31)))
    signs = [re.sub(r".*Commit \d+ ", "", row) for row in table(site, "/projects/demo", "grid")]
    assert signs[:3] == ["△ ≠", "△ …", "▲ culprit of #1"]
    rug = site.figures("/projects/demo/history?check=b")[0]["data"][-1]
    assert ["bits changed since" in text for text in rug["hovertext"]] == [True, False]


def test_the_badge_is_plain_green_only_with_no_finding_and_something_that_passes(site):
    seen = []
    for result in (
        explored("wrong"),
        explored("wrong", dismissed="Padded"),
        measured(status="known"),
    ):
        site.repo.git("commit", "--quiet", "--amend", "--allow-empty", "-m", f"Root {len(seen)}")
        site.judge(report(result), site.repo.git("rev-parse", "HEAD"))
        seen += re.findall('"ulpwatch: (.*?)"', page_of(site, "/projects/demo/badge.svg"))
    assert seen == ["passing, with findings", "passing", "failing"]


def test_the_overview_starts_with_the_worst_check(site):
    site.judge(report(measured("exact", 0.0), measured("rough", 3.0), crashed("broken")))
    found = re.findall(r"<figcaption><a [^>]*>(\w+)", page_of(site, "/projects/demo"))
    assert found == ["broken", "rough", "exact"]


def test_a_run_and_a_comparison_show_before_after_and_the_limit_worst_first(site):
    old = site.judge(report(timed(), detailed("a"), detailed("b"), detailed("b", mode="compile")))
    slower = Speed("speed", "eager", "forward", Paired("slower", 2.0, 1.9, 2.1, 8))
    site.rematcher = lambda lease: Answer(speeds=(slower,))
    after = (detailed("a"), detailed("b"), detailed("b", 0.9, mode="compile"), timed(seconds=3e-3))
    new = site.judge(report(*after))
    for path in (
        new["url"] + "?",
        f"/projects/demo/compare?base={old['commit']}&head=main&",
    ):
        assert table(site, path, "matrix") == [
            "b = 1 unchanged ▲ 1 newly wrong",
            "speed ▲ 1 newly wrong no case",
            "a = 1 unchanged no case",
        ]
        error, time, *rest = results(site, path)
        assert "compile 0.29 ULP 0.9 ULP output: regresses above 0.435" in error
        assert "1.5 ms 3 ms forward: 2.00× slower (1.90 to 2.10)" in time
        assert len(rest) == 2
        assert results(site, path + "q=B&outcome=same") == rest[1:]
        assert results(site, path + "check=b&mode=compile") == [error]


def test_a_time_that_no_pairing_judged_is_not_shown_as_unchanged(site):
    def judge(seconds, pace):
        speed = Speed("speed", "eager", "forward", Paired(pace, 1.0, 0.99, 1.01, 8))
        site.rematcher = lambda lease: Answer(speeds=(speed,))
        return site.judge(report(timed(seconds=seconds)))

    first, same, unsure = judge(1e-3, "same"), judge(1e-3, "same"), judge(9e-3, "inconclusive")
    far_apart = f"/projects/demo/compare?base={first['commit']}&head=main"
    assert [table(site, path, "matrix") for path in (same["url"], unsure["url"], far_apart)] == [
        ["speed = 1 unchanged"],
        *[["speed ? 1 with time unjudged"]] * 2,
    ]
    assert "1 ms 9 ms forward: 9× the time, not paired" in results(site, far_apart)[0]


def test_a_long_run_is_paged_worst_first(site):
    many = [measured(params={"n": n}) for n in range(70)]
    url = site.judge(report(*many, crashed("last")))["url"]
    first, second = (
        re.findall(r'class="case">(\S+)', page_of(site, url + query))
        for query in ("", "?offset=50")
    )
    assert first + second == ["last", *(result.case for result in many)]


def test_coverage_says_works_only_where_every_case_ran_and_passed(site):
    site.http.patch("/api/v1/projects/demo", json={"pools": ["default", "h100"]})
    skipped = measured("a", mode="compile", status="unsupported", params={"n": 2})
    site.post("main")
    site.answer(report(measured("a"), measured("a", mode="compile"), skipped, failed("b")))
    assert table(site, "/projects/demo/coverage", "matrix") == [
        "a ✓ works 1/1 ◐ partly 1/2 no case no case",
        "b ✕ fails 0/1 no case no case no case",
    ]
    assert "h100 has no results" in words(page_of(site, "/projects/demo/coverage"))


def test_a_regression_shows_its_trail_and_where_the_error_lies(site):
    shas = [site.repo.commit(files={"kernel.cpp": f"<b>{n}\n"}) for n in range(9)]
    reports = {sha: report(detailed(rms=0.29 if n < 5 else 0.9)) for n, sha in enumerate(shas)}
    reports[shas[6]] = BROKEN_BUILD
    for sha in (shas[0], shas[-1]):
        site.judge(reports[sha], sha)
    while lease := site.claim():
        site.answer(reports[lease.source.sha], lease)
    page = page_of(site, "/regressions/1")
    trail = re.findall(r"(good|bad|no answer) (\w{8}) ", words(page.split('id="trail"')[1]))
    assert [(found, [s[:8] for s in shas].index(sha)) for found, sha in trail] == [
        ("good", 0),
        ("good", 4),
        ("bad", 5),
        ("no answer", 6),
        ("bad", 8),
    ]
    assert "≤ 0.5 29 90" in words(page) and "Before shape 2 × 2 0.29 0" in words(page)
    diff = site.http.get("/regressions/1/diff")
    assert "-<b>4 +<b>5" in words(diff.text)
    assert site.http.get(diff.url, headers={"Authorization": ""}).status_code == 401
    for scope, status in (("read", 200), ("worker", 403)):
        headers = {"Authorization": f"Bearer {site.token(scope, 'demo')['token']}"}
        assert site.http.get(diff.url, headers=headers).status_code == status
    site.http.patch("/api/v1/projects/demo", json={"github": "octo/kernels"}).raise_for_status()
    assert f"https://github.com/octo/kernels/commit/{shas[5]}" in page_of(site, "/regressions/1")


def test_every_kind_of_regression_has_a_page(site):
    site.judge(report(detailed(), timed(mib=10)))
    site.judge(report(crashed(), replace(timed(mib=20), outputs=())))
    site.judge(BROKEN_BUILD)
    for regression in site.regressions():
        assert regression["reason"] in words(page_of(site, f"/regressions/{regression['id']}"))
        listed = page_of(site, f"/projects/demo/regressions?kind={regression['kind']}")
        assert re.findall(r'href="/regressions/(\d+)"', listed) == [str(regression["id"])]
    assert {r["kind"] for r in site.regressions()} == {"failure", "memory", "build"}


def test_runs_are_searched_and_the_queue_says_who_runs_what(site):
    site.judge(report(failed()), site.repo.commit("100% faster"))
    running = site.post(site.repo.commit("1000 lines"))
    mark_alive(site.database, "test", "default", 60)
    site.claim()
    for query, found in {"q=0%25+F": ["1"], "verdict=fail": ["1"], "q=100": ["2", "1"]}.items():
        assert re.findall(r'"/runs/(\d+)"', page_of(site, f"/projects/demo/runs?{query}")) == found
    sha = site.run(running)["commit"][:8]
    assert f"test default all {sha} 1000 lines" in words(page_of(site, "/queue"))


def test_a_form_needs_a_token_that_may_do_what_it_asks(site):
    site.judge(report())
    site.judge(report(failed()))
    read, submit = site.token("read")["token"], site.token("submit", "demo")["token"]
    for path, token, status in [
        ("/projects/demo/runs", "", 401),
        ("/projects/demo/runs", "guess", 401),
        ("/projects/demo/runs", read, 403),
        ("/projects/demo/runs", submit, 303),
        ("/runs/3/cancel", read, 403),
        ("/runs/3/cancel", submit, 303),
        ("/runs/3/rerun", submit, 303),
        ("/regressions/1", submit, 403),
        ("/settings/projects", submit, 401),
    ]:
        form = {"token": token, "commit": "main", "state": "accepted", "why": "Fine"}
        sent = site.http.post(path, data=form, headers={"Authorization": ""})
        assert sent.status_code == status, (path, token)
    assert [site.run(id)["status"] for id in (3, 4)] == ["cancelled", "queued"]


def test_a_bad_address_gets_a_page_that_names_the_cause(site):
    site.judge(report())
    for path, status, cause in [
        ("/runs/99", 404, "unknown run 99"),
        ("/runs/1?outcome=odd", 422, "outcome"),
        ("/regressions/1", 404, "unknown regression 1"),
        ("/projects/demo/compare?base=main&head=<i>%00", 422, "unknown commit &#39;&lt;i&gt;"),
        ("/projects/demo/history?check=<i>%00", 404, "&lt;i&gt;"),
        ("/projects/demo/history?check=norm&case=x", 404, "no history of a case"),
        ("/projects/demo/history?check=norm&run=99999999999999999999", 404, "unknown run"),
        ("/static/..%2Fassets.py", 404, "Not found"),
    ]:
        response = site.http.get(path, headers={"Accept": "text/html"})
        assert (response.status_code, cause in response.text) == (status, True), path
        assert "script-src 'self';" in response.headers["content-security-policy"]
