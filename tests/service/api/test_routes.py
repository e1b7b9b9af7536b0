import shutil
from dataclasses import replace

import httpx
import pytest

from support.reports import failed, measured, report
from ulpwatch.codec import from_data
from ulpwatch.report import INFINITE_ERROR, Result

PROJECTS = "/api/v1/projects"
RUNS = f"{PROJECTS}/demo/runs"
JSON = {"Content-Type": "application/json"}


def assert_refused(response, status, cause):
    assert (response.status_code, cause in response.json()["detail"]) == (status, True), (
        response.text
    )


def test_writes_need_the_token_and_reads_do_not(site):
    writes = [("POST", PROJECTS), ("POST", RUNS), ("PATCH", f"{PROJECTS}/demo")]
    writes += [("POST", f"/api/v1/runs/1/{action}") for action in ("cancel", "rerun")]
    writes += [("PATCH", "/api/v1/regressions/1")]
    headers = [b"", b"Bearer wrong", b"Basic test-token", b"Bearer", "Bearer é".encode()]
    with httpx.Client(base_url=site.url, trust_env=False, headers=JSON) as stranger:
        for method, path in [*writes, ("POST", f"{PROJECTS}/absent/runs")]:
            for header in headers:
                for body in ('{"commit": "main"}', "{"):
                    sent = {"Authorization": header} if header else {}
                    response = stranger.request(method, path, content=body, headers=sent)
                    assert response.status_code == 401, (path, header, body)
        assert stranger.get(RUNS).json() == {"items": [], "next": None}


def test_a_bad_project_is_refused_with_the_cause(site, tmp_path):
    good = {"name": "other", "url": str(site.repo.path)}
    for change, status, cause in [
        ({"name": "demo"}, 409, "'demo' exists already"),
        ({"name": "../up"}, 422, "name:"),
        ({"colour": "red"}, 422, "unknown field 'colour'"),
        ({"url": str(tmp_path / "absent")}, 422, "absent: there is no git repository there"),
        ({"url": "--upload-pack=true"}, 422, "neither a git URL nor a path"),
        ({"url": "a\0b"}, 422, "neither a git URL nor a path"),
        ({"url": "ext::true"}, 422, "not allowed"),
        ({"url": f"{site.url.replace('//', '//user:secret@')}/r.git"}, 422, "credentials"),
        ({"default_branch": "trunk"}, 422, "no branch 'trunk'; it has main"),
        ({"github": "no-slash"}, 422, "github:"),
    ]:
        assert_refused(site.http.post(PROJECTS, json=good | change), status, cause)
    assert [project["name"] for project in site.get("/projects")["items"]] == ["demo"]


def test_a_bad_body_is_refused_with_the_cause(site):
    for body, cause in [
        ("{}", "missing field 'commit'"),
        ('{"commit": "main", "sha": 1}', "unknown field 'sha'"),
        ('{"commit": NaN}', "commit:"),
        ('{"commit": "\\ud800"}', "commit:"),
        ('{"commit": "a\\u0000"}', "commit:"),
        ("{", "not valid JSON"),
        ("[]", "JSON object"),
    ]:
        assert_refused(site.http.post(RUNS, content=body, headers=JSON), 422, cause)
    assert_refused(site.http.post(RUNS, data={"commit": "main"}), 422, "Content-Type")
    assert_refused(site.http.post(RUNS, json={"commit": "x" * 100_000}), 413, "over 64 KiB")
    chunks = iter([b" " * 50_000] * 2)
    assert_refused(site.http.post(RUNS, content=chunks, headers=JSON), 413, "over 64 KiB")


def test_what_does_not_exist_is_named(site):
    for path, status, cause in [
        ("projects/absent/runs", 404, "unknown project 'absent'"),
        ("projects/a%00b/regressions", 404, "unknown project"),
        ("runs/7", 404, "unknown run 7"),
        (f"runs/{2**70}/results", 404, "unknown run"),
        ("runs/seven", 422, "id:"),
        ("projects?limit=0", 422, "limit:"),
        (f"projects?cursor={2**70}", 422, "cursor:"),
        ("projects/demo/runs?page=2", 422, "unknown parameter 'page'"),
    ]:
        assert_refused(site.http.get(f"/api/v1/{path}"), status, cause)


def test_a_commit_may_be_named_in_any_way(site):
    repo = site.repo
    tagged = repo.commit()
    repo.git("tag", "--annotate", "-m", "Release", "v1")
    repo.branch("topic/<b>$(id);é")
    topic = repo.commit()
    repo.git("switch", "--quiet", "--detach")
    abandoned = repo.commit()
    repo.git("switch", "--quiet", "--detach", "main")
    detached = repo.commit()
    for name, sha in [
        (tagged, tagged),
        (tagged[:7].upper(), tagged),
        ("v1", tagged),
        ("refs/tags/v1", tagged),
        ("topic/<b>$(id);é", topic),
        (abandoned, abandoned),
        (detached[:8], detached),
        ("HEAD", detached),
    ]:
        assert site.run(site.post(name))["commit"] == sha, name


def test_a_name_is_never_an_option_a_refspec_or_an_expression(site, tmp_path):
    site.repo.commit()
    site.post("main")
    tree, planted = site.repo.git("rev-parse", "HEAD^{tree}"), tmp_path / "planted"
    names = ["absent", "0" * 40, tree, "main~1", "main:refs/heads/x", ":/Start", "@{-1}", "--all"]
    for name in [*names, f"--output={planted}", f"--upload-pack=touch${{IFS}}{planted}"]:
        assert_refused(site.http.post(RUNS, json={"commit": name}), 422, "unknown commit")
    assert not planted.exists()


def test_an_unfinished_commit_gets_no_second_run_and_a_finished_one_does(site):
    first = site.post("main")
    assert site.post("HEAD") == first
    site.answer(report())
    assert site.post("main") != first


def test_a_run_goes_from_queued_to_its_verdict(site):
    run = site.run(site.post("main"))
    assert (run["status"], run["verdict"]) == ("queued", None)
    assert site.http.get(run["url"]).status_code == 200
    lease = site.claim()
    assert site.run(run["id"])["status"] == "running"
    sent = (measured("fine", params={"cols": 7}), measured("nan", INFINITE_ERROR, status="fail"))
    site.answer(report(*sent), lease)
    run = site.run(run["id"])
    assert (run["status"], run["verdict"]) == ("finished", "fail")
    assert run["jobs"][0]["counts"] == {"newly_wrong": 1, "passed": 1}
    results = site.results(run["id"])
    received = [from_data(Result, result) for result in results]
    assert [replace(result, measured=None) for result in received] == list(reversed(sent))
    assert (results[1]["case"], results[1]["command"]) == (sent[0].case, sent[0].command)


def test_following_next_gives_every_item_once(site):
    def follow(url, field):
        while url:
            page = site.http.get(url).json()
            yield [item[field] for item in page["items"]]
            url = page["next"]

    sent = report(*(measured(name) for name in "abcd"), failed("e"))
    ids = [site.judge(sent)["id"] for _ in range(4)]
    assert list(follow(f"{RUNS}?limit=2", "id")) == [ids[:1:-1], ids[1::-1]]
    results = f"/api/v1/runs/{ids[0]}/results?limit=2"
    assert list(follow(results, "check")) == [["e", "a"], ["b", "c"], ["d"]]
    assert list(follow(f"{results}&outcome=passed", "check")) == [["a", "b"], ["c", "d"]]


def test_a_project_follows_its_repository(site, tmp_path):
    site.repo.git("branch", "--move", "trunk")
    assert_refused(site.http.post(RUNS, json={"commit": "trunk"}), 422, "has no branch 'main'")
    moved = shutil.move(site.repo.path, tmp_path / "moved")
    assert_refused(site.http.post(RUNS, json={"commit": "trunk"}), 422, "cannot fetch")
    change = {"url": str(moved), "default_branch": "trunk"}
    assert site.http.patch(f"{PROJECTS}/demo", json=change).json().items() >= change.items()
    assert site.run(site.post("trunk"))["status"] == "queued"


@pytest.mark.parametrize("keep_main", [True, False])
def test_the_default_branch_of_a_working_copy(site, keep_main):
    site.repo.branch("topic")
    if not keep_main:
        site.repo.git("branch", "--delete", "main")
    branch = site.register(site.repo, "again")["default_branch"]
    assert branch == ("main" if keep_main else "topic")


def test_metrics_count_what_happened(site):
    site.judge(report())
    site.judge(report(failed()))
    site.post(site.repo.commit())
    lines = site.http.get("/metrics").text.splitlines()
    figures = {k: float(v) for k, v in (line.split() for line in lines if line[0] != "#")}
    assert figures.pop('ulpwatch_queue_age_seconds{pool="default"}') > 0
    for statistic in ("median", "max"):
        assert figures.pop(f'ulpwatch_job_seconds{{pool="default",statistic="{statistic}"}}') > 0
    assert {name: value for name, value in figures.items() if value} == {
        'ulpwatch_jobs{pool="default",status="queued"}': 1,
        'ulpwatch_jobs{pool="default",status="finished"}': 2,
        'ulpwatch_runs{project="demo",verdict="pass"}': 1,
        'ulpwatch_runs{project="demo",verdict="fail"}': 1,
        'ulpwatch_open_regressions{project="demo"}': 1,
    }
    assert site.http.get("/healthz").json() == {"status": "ok"}
