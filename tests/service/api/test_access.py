import re

import httpx
import pytest
from sqlalchemy import select

from support.reports import failed, report
from support.site import TOKEN, running_site
from ulpwatch_service.db.tables.access import Token

pytestmark = pytest.mark.only_on("sqlite")

OPEN_TO_ALL = ("/healthz", "/login", "/docs", "/openapi.json", "/static/")


@pytest.fixture
def private(tmp_path, repo, database_url):
    with running_site(tmp_path / "data", database_url, repo, private=True) as site:
        site.register(repo, "other")
        site.judge(report())
        site.judge(report(failed()))
        yield site


def client(site, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=site.url, headers=headers, trust_env=False, verify=False)


def test_a_token_does_only_what_its_scope_allows_until_it_is_revoked(site):
    site.register(site.repo, "other")
    made = {scope: site.token(scope, "demo") for scope in ("read", "worker", "triage", "submit")}
    made["admin"] = site.token("admin")
    body, decision = {"commit": "main"}, {"by": "dev", "why": "So"}
    site.post("main", "other")
    for path, json, expected in [
        ("/projects/demo/runs", body, [403, 403, 403, 202, 202]),
        ("/projects/demo/backfill", {"count": 0}, [403, 403, 403, 422, 422]),
        ("/projects/other/runs", body, [403, 403, 403, 403, 202]),
        ("/runs/1/rerun", None, [403, 403, 403, 403, 202]),
        ("/runs/2/cancel", None, [403, 403, 403, 200, 200]),
        ("/runs/1/accept", decision, [403, 403, 403, 403, 409]),
        ("/runs/2/accept", decision, [403, 403, 409, 403, 409]),
        ("/projects/demo/approvals", {"commit": "f" * 40, "by": "dev"}, [403] * 4 + [422]),
        ("/tokens", {"name": "more", "scope": "admin"}, [403] * 4 + [201]),
        ("/workers/poll", {"name": "a", "pool": "b"}, [403, 200, 403, 403, 200]),
    ]:
        got = [
            client(site, t["token"]).post(f"/api/v1{path}", json=json).status_code
            for t in made.values()
        ]
        assert got == expected, path
    for scope, token in made.items():
        may, http = scope in ("submit", "admin"), client(site, token["token"])
        assert ("Run a commit" in http.get("/projects/demo").text) == may
        assert http.post("/projects/demo/runs", data=body).status_code == (303 if may else 403)

    site.http.delete(f"/api/v1/tokens/{made['admin']['id']}").raise_for_status()
    assert client(site, made["admin"]["token"]).get("/api/v1/tokens").status_code == 401
    listed = site.get("/tokens")["items"]
    assert [(t["token"], bool(t["revoked_at"])) for t in listed[:5]] == [(None, False)] * 4 + [
        (None, True)
    ]
    with site.database.read() as session:
        assert made["read"]["token"][5:] not in str(session.execute(select(Token.__table__)).all())


def test_a_token_that_makes_no_sense_is_refused(site):
    site.token("read", name="taken")
    for body, status in [
        ({"name": "taken", "scope": "read"}, 409),
        ({"name": "a", "scope": "submit"}, 422),
        ({"name": "a", "scope": "admin", "project": "demo"}, 422),
        ({"name": "a", "scope": "read", "project": "absent"}, 404),
    ]:
        assert site.http.post("/api/v1/tokens", json=body).status_code == status


def test_a_private_server_shows_nothing_to_a_stranger_and_one_project_to_its_token(private):
    documented = [
        p for p, item in private.http.get("/openapi.json").json()["paths"].items() if "get" in item
    ]
    pages = [
        "/",
        "/settings",
        "/queue",
        "/runs/{id}",
        "/regressions/{id}",
        "/regressions/{id}/diff",
        *(f"/projects/{{name}}{end}" for end in ("", "/history", "/plot", "/badge.svg")),
        *(f"/projects/{{name}}/{end}" for end in ("runs", "regressions", "coverage", "compare")),
    ]
    own, foreign = (
        client(private, private.token("read", name)["token"]) for name in ("demo", "other")
    )
    worker = client(private, private.token("worker")["token"])
    for path in (p for p in documented + pages if not p.startswith(OPEN_TO_ALL)):
        address = path.format(name="demo", id=1)
        address += "?check=norm" * path.endswith(("history", "history.csv", "plot"))
        address += "?base=main&head=main" * path.endswith(("comparison", "compare"))
        assert client(private).get(address).status_code == 401, path
        assert worker.get(address).status_code == 403, path
        if path.endswith("/hooks"):  # They are an admin's.
            assert own.get(address).status_code == foreign.get(address).status_code == 403
        elif "{" in path:
            assert (own.get(address).status_code, foreign.get(address).status_code) == (200, 404), (
                path
            )
        else:
            assert "demo" not in foreign.get(address).text, path


def test_a_triage_token_decides_for_its_project_and_a_workers_cannot_log_in(private):
    decision = {"state": "acknowledged", "by": "dev", "why": "Seen"}
    own, foreign = (client(private, private.token("triage", p)["token"]) for p in ("demo", "other"))
    assert foreign.patch("/api/v1/regressions/1", json=decision).status_code == 404
    assert own.patch("/api/v1/regressions/1", json=decision).json()["state"] == "acknowledged"
    assert own.post("/api/v1/runs/2/accept", json={"by": "dev", "why": "So"}).status_code == 200
    assert own.get("/settings").status_code == 403
    assert 'name="why"' in own.get("/regressions/1").text
    assert own.post("/regressions/1", data={"why": "A note"}).status_code == 303
    assert "Run it again" not in own.get("/runs/2").text
    refused = client(private).post("/login", data={"token": private.token("worker")["token"]})
    assert ("cannot log in" in refused.text, dict(refused.cookies)) == (True, {})


def test_a_login_lasts_as_long_as_its_token_and_its_writes_need_the_csrf_value(private):
    token, browser = private.token("admin"), client(private)
    asked = browser.get("/runs/1?pool=default", headers={"Accept": "text/html"})
    assert asked.headers["location"] == "/login?next=%2Fruns%2F1%3Fpool%3Ddefault"
    assert browser.post("/login", data={"token": "guess"}).status_code == 401
    foreign = browser.post(
        "/login", data={"token": TOKEN}, headers={"Origin": "http://example.com"}
    )
    assert (foreign.status_code, dict(browser.cookies)) == (403, {})
    done = browser.post("/login", data={"token": token["token"], "next": "//example.com"})
    assert done.headers["location"] == "/"
    assert re.search("HttpOnly.*SameSite=lax", done.headers["set-cookie"])

    csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/settings").text)[1]
    form, run = {"name": "<b>", "scope": "read"}, {"commit": "main"}
    for given, statuses in [("", [403, 403]), ("é", [403, 403]), (csrf, [200, 202])]:
        made = browser.post("/settings/tokens", data=form | {"csrf": given})
        posted = browser.post(
            "/api/v1/projects/demo/runs", json=run, headers={b"X-CSRF-Token": given.encode()}
        )
        assert [made.status_code, posted.status_code] == statuses
    assert "&lt;b&gt;" in made.text
    assert browser.post("/api/v1/workers/poll", json={"name": "a", "pool": "b"}).status_code == 403
    assert [browser.post(p).status_code for p in ("/logout", "/settings/tokens/1/revoke")] == [
        403,
        403,
    ]
    browser.post("/settings/tokens/1/revoke", data={"csrf": csrf})
    assert browser.get("/runs/1").status_code == 401


def test_the_badge_is_green_only_with_results_and_no_open_regression(site):
    def badge():
        return re.search(
            'aria-label="ulpwatch: (.*?)"', site.http.get("/projects/demo/badge.svg").text
        )[1]

    seen = [badge()]
    for found in (report(), report(failed()), report(failed())):
        site.judge(found)
        seen.append(badge())
    assert seen == ["no results", "passing", "1 regression", "1 regression"]
