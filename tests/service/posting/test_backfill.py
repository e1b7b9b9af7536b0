import shutil

import pytest

from support.api import wait_for
from support.reports import measured, report
from support.server import running_server, ulpwatch
from support.site import TOKEN
from ulpwatch_service.posting.polling import poll
from ulpwatch_service.projects.registry import find_project

pytestmark = pytest.mark.only_on("postgresql")

GOOD, WORSE = report(measured()), report(measured(rms=1.4))


def backfill(site, **body):
    return site.http.post("/api/v1/projects/demo/backfill", json=body)


def test_a_backfill_yields_to_fresh_commits_and_bisects_what_it_skips(site):
    shas = [site.repo.commit() for _ in range(8)]
    site.judge(WORSE, shas[7])
    runs = backfill(site, since=shas[0], every=3, suite_from="main").json()["items"]
    assert [shas.index(run["commit"]) for run in runs] == [0, 1, 4, 7]
    assert {(run["purpose"], run["jobs"][0]["suite_from"]) for run in runs} == {
        ("backfill", shas[7])
    }
    assert backfill(site, since=shas[0], every=3).json()["items"] == []
    site.repo.branch("topic", shas[4])
    branch = site.judge(WORSE)
    assert site.answer(GOOD) == shas[4], "its baseline is run now, and not in its turn"
    assert site.run(branch["id"])["verdict"] == "fail"

    while lease := site.claim():
        assert lease.source.suite_sha == shas[7] or lease.assignment.selection
        site.answer(WORSE if shas.index(lease.source.sha) >= 6 else GOOD, lease)
    assert [regression["culprit"] for regression in site.regressions()] == [shas[6]]
    again = site.http.post(f"/api/v1/runs/{runs[1]['id']}/rerun").json()
    assert (again["commit"], again["jobs"][0]["suite_from"]) == (shas[1], shas[7])


def test_the_command_runs_the_last_few_and_stops_at_the_root(site):
    shas = [site.repo.commit() for _ in range(3)]
    said = [
        ulpwatch("backfill", "demo", *flags, "--url", site.url, ULPWATCH_ADMIN_TOKEN=TOKEN).stdout
        for flags in (["--count", 2], [], [])
    ]
    assert [line.split()[2] for line in said[0].splitlines()] == [sha[:8] for sha in shas[1:]]
    assert [line.split(maxsplit=3)[3] for line in said[1].splitlines()] == ["Start", "Commit 2"]
    assert "has been run already" in said[2]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"since": "topic"}, "not on the first-parent line of main"),
        ({"since": "main", "until": "old"}, "comes after until"),
        ({"since": "old", "count": 2}, "not both"),
        ({"suite_from": "--help"}, "unknown commit"),
        ({"every": 0}, "every"),
    ],
)
def test_a_bad_range_is_refused_and_queues_nothing(site, body, cause):
    site.repo.git("tag", "old")
    site.repo.commit()
    site.repo.branch("topic")
    site.repo.commit()
    response = backfill(site, **body)
    assert (response.status_code, cause in response.json()["detail"]) == (422, True)
    assert site.claim() is None


def test_a_poll_posts_each_tip_once_and_shows_why_it_cannot(site):
    def look():
        with site.database.read() as session:
            project = find_project(session, "demo")
        poll(site.database, site.mirrors, project)
        return [run["commit"] for run in site.get("/projects/demo/runs")["items"]]

    changed = site.http.patch("/api/v1/projects/demo", json={"poll_seconds": 60})
    assert changed.json()["poll_seconds"] == 60
    tip = site.repo.commit()
    assert look() == [tip]
    site.answer(GOOD)
    assert look() == [tip]
    away = shutil.move(site.repo.path, f"{site.repo.path}-away")
    look()
    assert "new commits are not being run: cannot read" in site.http.get("/projects/demo").text
    shutil.move(away, site.repo.path)
    assert look() == [tip] and site.get("/projects/demo")["poll_error"] == ""


def test_a_server_polls_by_itself(repo, tmp_path):
    repo.commit()
    with running_server(tmp_path / "data", "--repo", repo.path, "--poll", 1) as server:
        sha = repo.commit()
        wait_for(lambda: server.get("/projects/repo/runs")["items"][0]["commit"] == sha, 30)
        assert server.run(2)["ref"] == "main"
