"""Who needs a token to read, and what the visitors of a public project get to see."""

import re
import socket
from itertools import product
from unittest.mock import Mock

import httpx
import pytest
from fastapi import APIRouter
from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from support.reports import failed, report
from support.repos import Repo
from support.server import running_server
from support.site import running_site
from ulpwatch_cli.starting import open_database
from ulpwatch_service.access.exposure import why_private
from ulpwatch_service.api.access import READERS
from ulpwatch_service.api.app import create_app
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.runs.pools import mark_alive
from ulpwatch_service.settings import Settings
from ulpwatch_web.dashboard import add_dashboard

pytestmark = pytest.mark.only_on("sqlite")

#: The routes that hold no project's data, and so answer anyone.
OPEN_TO_ALL = ("/healthz", "/login", "/logout", "/docs", "/openapi.json", "/static/{name}")
#: The routes that take no query parameter but their own, and what each needs.
QUERIES = {
    ("/history", "/history.csv", "/plot"): {"check": "norm"},
    ("/comparison", "/compare"): {"base": "main", "head": "main"},
}


def every_route():
    add_dashboard(app := create_app(Mock()))
    found = [(m, r.path) for r in iter_route_contexts(app.routes) for m in r.methods - {"HEAD"}]
    return [(method, path) for method, path in found if path not in OPEN_TO_ALL]


def client(site, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=site.url, headers=headers, trust_env=False, verify=False)


@pytest.fixture
def mixed(tmp_path, repo, database_url):
    """`demo` is public, and has run 1 and regression 1. All of the other is called "secret"."""
    with running_site(
        tmp_path / "data", database_url, repo, {"public": True}, private=True
    ) as site:
        site.judge(report()), site.judge(report(failed()))
        (other := Repo(tmp_path / "secret")).commit()
        site.register(other, "secret", pools=["secret"], default_branch="main")
        for found in (report(), report(failed(), failed("secret"))):
            site.post(other.commit("A secret", {"secret": str(found)}), "secret")
            site.queue.log(lease := site.claim(pool="secret"), "secret")
            site.answer(found, lease)
        site.post(other.commit("A secret that waits"), "secret")
        mark_alive(site.database, "secret", "secret", 600)
        assert [one["id"] for one in site.regressions("secret")] == [2]
        yield site


def ask(http, method, path, name, id, **more):
    """The status and the text, without the name and the number that were asked for."""
    query = next((query for ends, query in QUERIES.items() if path.endswith(ends)), {})
    address = path.format(name=name, id=id, kind="report")
    response = http.request(method, address, params=query | more)
    text = response.text if name == "demo" else response.text.replace(repr(name), "NAME")
    return response.status_code, re.sub(rf"(unknown \w+|job) {id}\b", r"\1 ID", text)


def test_no_route_shows_another_project_or_even_that_it_exists(mixed):
    tokens = (None, mixed.token("read", "demo")["token"], mixed.token("worker", "demo")["token"])
    readable = set()
    for http, (method, path) in product([client(mixed, one) for one in tokens], every_route()):
        status, text = ask(http, method, path, "demo", 1)
        assert "secret" not in text, path
        if status < 400 and "authorization" not in http.headers:
            readable.add((method, path))
        if "{" in path:
            hidden = ask(http, method, path, "secret", 2 if "regressions/" in path else 4)
            assert hidden == ask(http, method, path, "absent", 999), path
            assert hidden[0] >= 400, path

    reads = {(method, path) for method, path in every_route() if method == "GET"}
    assert readable <= reads
    assert {path for _, path in reads - readable if not path.startswith("/settings")} == {
        *("/queue", "/metrics", "/api/v1/pools", "/api/v1/tokens", "/api/v1/projects/{name}/hooks"),
        *("/regressions/{id}/diff", "/api/v1/leases/{id}/git/info/refs"),
    }


def test_a_public_projects_filters_reach_no_run_or_regression_of_another(mixed):
    http = client(mixed)
    for (method, path), (field, form, id) in product(
        [route for route in every_route() if route[0] == "GET" and "{name}" in route[1]],
        [("run", "{}", 4), ("base", "run:{}", 4), ("head", "run:{}", 4), ("ids", "{}", 2)],
    ):
        (status, text), (absent, _) = (
            ask(http, method, path, "demo", n, **{field: form.format(n)}) for n in (id, 999)
        )
        assert status == absent and "secret" not in text, (path, field)
        assert status != 404 or "unknown run ID" in text, (path, field)


def test_a_route_that_names_no_project_is_closed_until_it_says_what_it_shows(mixed):
    app = create_app(Context(mixed.database, mixed.mirrors, "admin", mixed.url, private=True))
    (router := APIRouter()).get("/new/{name}")(lambda name: "secret")
    app.include_router(router, dependencies=READERS)
    tokens = ("", mixed.token("read", "demo")["token"], "admin")
    http = TestClient(app)
    answers = (http.get("/new/demo", headers={"Authorization": f"Bearer {t}"}) for t in tokens)
    assert [answer.status_code for answer in answers] == [401, 403, 200]


def test_a_token_reads_its_own_project_and_the_public_ones_but_only_its_own_source(mixed):
    def names(http):
        return [project["name"] for project in http.get("/api/v1/projects").json()["items"]]

    stranger, own = client(mixed), client(mixed, mixed.token("submit", "secret")["token"])
    assert (names(stranger), names(own)) == (["demo"], ["demo", "secret"])
    assert [own.get(f"/regressions/{id}/diff").status_code for id in (1, 2)] == [404, 200]
    assert own.post("/api/v1/projects/demo/runs", json={"commit": "main"}).status_code == 403
    assert client(mixed, "wrong").get("/api/v1/projects").status_code == 401
    pasted = {"commit": "main", "token": mixed.token("submit", "demo")["token"]}
    assert stranger.post("/projects/demo/runs", data=pasted).status_code == 303

    mixed.http.patch("/api/v1/projects/demo", json={"public": False}).raise_for_status()
    assert {stranger.get(path).status_code for path in ("/", "/runs/1", "/projects/demo")} == {401}


def test_a_loopback_server_asks_for_a_token_only_of_what_a_proxy_passed_on(site):
    def status(**headers):
        return client(site).get("/projects/demo", headers=headers).status_code

    assert {status(Host=host) for host in ("127.0.0.1:1", "localhost", "[::1]:8000")} == {200}
    assert {status(Host=host) for host in ("example.com", "localhost.example.com:80")} == {401}
    for name in ("X-Forwarded-For", "Forwarded", "Via", "X-Real-IP", "CF-Connecting-IP"):
        assert status(**{name: "192.0.2.1"}) == 401, name
    with socket.create_connection(("127.0.0.1", site.http.base_url.port)) as bare_nginx:
        bare_nginx.sendall(b"GET /projects/demo HTTP/1.0\r\nHost: 127.0.0.1:8000\r\n\r\n")
        assert b" 401 " in bare_nginx.recv(100)
    assert site.http.get("/projects/demo", headers={"Host": "example.com"}).status_code == 200


@pytest.mark.parametrize(
    ("address", "settings", "cause"),
    [
        ("127.0.0.1", {}, ""),
        ("::1", {"public_url": "http://localhost:9000"}, ""),
        ("0.0.0.0", {"private": False}, "the server listens on 0.0.0.0"),
        ("::", {}, "the server listens on ::"),
        ("127.0.0.1", {"public_url": "https://example.com"}, "the server has a public address"),
        ("127.0.0.1", {"github_webhook_secret": "s"}, "the server takes GitHub's webhooks"),
        ("127.0.0.1", {"private": True}, "ULPWATCH_PRIVATE is set"),
    ],
)
def test_what_makes_a_server_private(tmp_path, database_url, address, settings, cause):
    settings = Settings(data=tmp_path, database_url=database_url, **settings)
    with open_database(settings) as (_, github):
        assert why_private(settings, github, address) == cause


def test_a_server_with_a_public_address_shows_only_the_project_that_was_made_public(repo, tmp_path):
    repo.commit()
    flags, public = ("--no-worker", "--repo", repo.path, "--public"), "https://example.com"
    with running_server(tmp_path / "data", *flags, ULPWATCH_PUBLIC_URL=public) as server:
        server.register(repo, "other")
        badges = (client(server).get(f"/projects/{name}/badge.svg") for name in ("repo", "other"))
        assert [badge.status_code for badge in badges] == [200, 401]
        assert "needs a token, as the server has a public address" in server.output
