import hashlib
import hmac
import time
from datetime import timedelta

import pytest

from support import github
from support.api import wait_for
from support.histories import drain, push
from support.receiver import running_receiver
from support.reports import failed, report
from support.server import running_server
from support.site import running_site
from ulpwatch_service.hooks.outbox import send_next_event
from ulpwatch_service.hooks.pool_events import leave_pool_events
from ulpwatch_service.hooks.regression_events import leave_regression_events
from ulpwatch_service.runs.pools import mark_alive

GOOD, FAILING = report(), report(failed())
HOOKS = "/api/v1/projects/demo/hooks"
on_sqlite = pytest.mark.only_on("sqlite")


@pytest.fixture
def receiver():
    with running_receiver() as receiver:
        yield receiver


def add(site, kind, address, **fields):
    body = {"kind": kind, "address": address} | fields
    return site.http.post(HOOKS, json=body).raise_for_status().json()


def tick(site):
    """What the server's loops do."""
    leave_regression_events(site.database, site.url)
    leave_pool_events(site.database, site.url, timedelta(hours=1))
    while send_next_event(site.database, site.mirrors.github):
        pass


def test_each_step_of_a_regression_is_told_once_and_signed(site, receiver):
    site.judge(GOOD), site.judge(FAILING), tick(site), site.judge(GOOD), tick(site)
    secret = add(site, "json", f" {receiver.url}/json\n")["secret"]
    shas, history = push(site, GOOD, GOOD, FAILING, FAILING)
    for step in (lambda: drain(site, history), lambda: site.judge(GOOD), lambda: None):
        tick(site), tick(site)
        step()
    told = [(e["event"], e["regression"]["culprit"], e["url"]) for e in receiver.bodies("/json")]
    url = f"{site.url}/regressions/2"
    assert told == [
        ("regression.opened", None, url),
        ("regression.culprit_found", shas[2], url),
        ("regression.fixed", shas[2], url),
    ]
    for _, headers, body in receiver.taken:
        digest = hmac.new(secret.encode(), body, hashlib.sha256).hexdigest()
        assert headers["X-Ulpwatch-Signature"] == f"sha256={digest}"


@on_sqlite
def test_slack_gets_each_message_once_across_a_429_and_a_restart(
    site, receiver, database_url, time_machine
):
    add(site, "slack", f"{receiver.url}/slack")
    site.judge(GOOD)
    site.judge(FAILING, site.repo.commit("<!channel> *bold* <http://x|click> & co"))
    leave_regression_events(site.database, site.url)
    site.judge(GOOD)
    receiver.refusals.append((429, {"Retry-After": 2}))

    def serving():
        return running_server(site.mirrors.folder.path, ULPWATCH_DATABASE_URL=database_url)

    with serving():
        wait_for(lambda: not receiver.refusals, 30)
    with serving():
        wait_for(lambda: len(receiver.taken) == 2, 30)
    time_machine.move_to(time.time() + 3600)
    tick(site)
    opened, fixed = receiver.bodies("/slack")
    assert "is open" in opened["text"] and "is fixed" in fixed["text"]
    assert "&lt;!channel&gt;" in opened["text"] and opened["mrkdwn"] is False
    words, link = opened["blocks"]
    assert words["text"]["type"] == "plain_text" and "<!channel>" in words["text"]["text"]
    assert link["elements"][0]["text"] == f"<{site.url}/regressions/1|Open it in ulpwatch>"


@on_sqlite
def test_only_an_admin_sets_an_address_and_nobody_reads_it_back(site, receiver, clock):
    hook = add(site, "slack", f"{receiver.url}/services/SECRET")
    for scope in ("read", "submit"):
        headers = {"Authorization": f"Bearer {site.token(scope, 'demo')['token']}"}
        body = {"kind": "json", "address": receiver.url}
        assert site.http.post(HOOKS, json=body, headers=headers).status_code == 403
        assert site.http.get(HOOKS, headers=headers).status_code == 403
    for kind, address, cause in (
        ("json", "file:///etc/passwd", "must be a URL"),
        ("json", "hooks.example.com/x", "must be a URL"),
        ("start_workflow", "ulpwatch.yml", "not linked to GitHub"),
        ("slack", f"{receiver.url}/services/SECRET", "already"),
    ):
        assert cause in site.http.post(HOOKS, json={"kind": kind, "address": address}).text

    receiver.refusals += [(503, {})] * 5 + [(404, {})]
    site.http.post(f"{HOOKS}/{hook['id']}/test").raise_for_status()
    for _ in range(7):
        clock.shift(300)
        tick(site)
    assert (receiver.refusals, receiver.taken) == ([], []), "an outage is outlasted, a refusal not"
    for shown in (site.http.get(path).text for path in (HOOKS, "/settings/projects/demo/hooks")):
        assert "127.0.0.1 answered with 404" in shown and "SECRET" not in shown
        assert "This is a test." in shown, "what was dropped"
    assert [site.http.delete(f"{HOOKS}/{hook['id']}").status_code for _ in "12"] == [204, 404]


@on_sqlite
def test_a_worker_is_asked_for_ever_less_often_and_a_long_wait_is_told(
    tmp_path, repo, database_url, receiver, clock
):
    linked = {"github_url": receiver.url, "github_token": github.TOKEN}
    with running_site(
        tmp_path / "data", database_url, repo, {"github": github.REPO}, **linked
    ) as site:
        add(site, "start_workflow", ".github/workflows/gpu.yml")
        add(site, "start_webhook", f"{receiver.url}/start")
        add(site, "json", f"{receiver.url}/json")
        tick(site)
        assert receiver.taken == []
        site.post("main")
        counts = []
        for minutes in (0, 9, 1, 19, 1, 30, 1):
            clock.shift(minutes * 60)
            tick(site)
            counts.append((len(receiver.bodies("/start")), len(receiver.bodies("/json"))))
        assert counts == [(1, 0), (1, 0), (2, 0), (2, 0), (3, 0), (3, 1), (3, 1)]
        dispatches = f"/api/v3/repos/{github.REPO}/actions/workflows/gpu.yml/dispatches"
        assert receiver.bodies(dispatches) == [{"ref": "main"}] * 3
        assert {hook["error"] for hook in site.http.get(HOOKS).json()["items"]} == {""}
        assert (
            receiver.bodies("/json")[0].items()
            >= {"event": "pool.unserved", "pool": "default"}.items()
        )

        clock.shift(36_000)
        mark_alive(site.database, "gpu", "default", 60)
        tick(site)
        mark_alive(site.database, "gpu", "default", -1)
        assert len(receiver.bodies("/start")) == 3
        tick(site)
        assert len(receiver.bodies("/start")) == 4
