"""A database that a release wrote opens whole, and its unfinished work is carried on."""

import json
import re

import pytest
from sqlalchemy import select

from support.documents import missing_from
from support.releases import RELEASES, responses_of, upgraded_site
from support.reports import failed, report
from ulpwatch_service.db.tables.metadata import METADATA

#: The secret of each database's one token, which may post to `demo`, and an unfinished run there.
TOKENS = {
    "cc477ec": ("ulpw_dddCyBKcUwL1MeVqdRWRnN2xjznYfXAnMyHTz4BoADY", 9),
    "c9edabc": ("ulpw_JqL89CdIGGCJYBLSOmZM3epWX8udSIJghdOiVuzuIg4", 23),
}

pytestmark = pytest.mark.empty_database
each_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture
def site(release, tmp_path, database_url):
    with upgraded_site(release, tmp_path, database_url) as site:
        yield site


@each_release
def test_every_row_unpacks(site):
    with site.database.read() as session:
        filled = {
            name for name, table in METADATA.tables.items() if session.execute(select(table)).all()
        }
    assert filled >= {"jobs", "results", "rematches", "regressions", "mainline_comparisons"}


@each_release
def test_the_api_answers_as_the_release_did(site, release):
    for path, released in responses_of(release).items():
        answer = site.http.get(f"/api/v1{path}").raise_for_status().text
        assert missing_from(json.loads(answer.replace(site.url, "SITE")), released, path) == []
    assert site.log(1) == "==> Running the checks\n"
    token, run = TOKENS[release]
    as_token = {"Authorization": f"Bearer {token}"}
    assert site.http.post(f"/api/v1/runs/{run}/cancel", headers=as_token).status_code == 200


@pytest.mark.parametrize(
    ("release", "figures"),
    [
        ("cc477ec", {1: "▲ 1.4 ULP", 3: "▲ 2 ms", 4: "▲ 20 MiB"}),
        ("c9edabc", {2: "▲ 1.4 ULP", 12: "▲ wrong", 14: "▲ 2 ms", 15: "▲ 20 MiB"}),
    ],
    ids=RELEASES,
)
def test_its_pages_point_at_the_figure_that_got_worse(site, release, figures):
    runs = (path.removesuffix("/results") for path in responses_of(release) if "/results" in path)
    regressions = (f"/regressions/{one['id']}" for one in site.regressions())
    pages = {
        path: site.http.get(path).raise_for_status().text
        for path in ("/", "/projects/demo", "/queue", *runs, *regressions)
    }
    for id, figure in figures.items():
        assert figure in pages[f"/regressions/{id}"]


@pytest.mark.parametrize("release", ["c9edabc"])
def test_its_findings_are_counted_and_lead_to_their_results(site):
    def page(path):
        return site.http.get(path).raise_for_status().text

    found = {
        run["id"]: sum(
            any(not f["dismissed"] for f in r["findings"]) for r in site.results(run["id"])
        )
        for run in site.get("/projects/demo/runs")["items"]
        if run["verdict"]
    }
    listed = re.findall(r"/runs/(\d+)[^>]*>(\d+) with findings", page("/projects/demo/runs"))
    assert {int(id): int(count) for id, count in listed} == {k: n for k, n in found.items() if n}
    id, count = listed[0]
    assert page(f"/runs/{id}?outcome=finding").count('class="result"') == int(count)
    assert "Findings in" in page("/") and "has findings" in page("/projects/demo/coverage")
    assert "failing" in [trace["name"] for trace in site.figures("/regressions/12")[0]["data"]]


@pytest.mark.parametrize("release", ["cc477ec"])
def test_results_without_outlines_can_be_compared(site):
    base, head = (site.run(id)["commit"] for id in (1, 2))
    found = site.get("/projects/demo/comparison", base=base, head=head)
    changes = {result["check"]: result["change"] for result in found["items"]}
    assert changes == {"a": "regressed", "b": "same", "c": "same"}


@pytest.mark.parametrize("release", ["c9edabc"])
def test_results_with_the_releases_outlines_can_be_compared(site):
    found = site.get("/projects/demo/comparison", base="run:2", head="run:4")
    changes = {r["check"]: r["change"] for r in found["items"] if r["change"] != "same"}
    assert changes == {"open": "regressed", "acknowledged": "regressed", "creeping": "changed"}
    assert len(found["items"]) == 24


@pytest.mark.parametrize("release", ["cc477ec"])
def test_a_waiting_job_is_judged_and_a_bisection_goes_on(site):
    site.answer(site.rematcher(None), site.claim())
    assert site.run(10)["reason"].startswith("3 of 4 results passed")
    culprit = site.answer(report(failed("late")))
    assert site.regressions()[0]["culprit"] == culprit
