"""Jobs print every secret that they can get, and none is stored, shown or sent."""

import re
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass

import pytest
from sqlalchemy import text

from support import github
from support.deliveries import pull, push, signed
from support.receiver import running_receiver
from support.requirements import require_sandbox
from support.site import running_site
from ulpwatch_service.db.tables.metadata import METADATA
from ulpwatch_service.github.inbox import handle_next
from ulpwatch_service.github.outbox import Sender
from ulpwatch_service.hooks.outbox import send_next_event
from ulpwatch_service.hooks.regression_events import leave_regression_events
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.worker import Worker

#: Every secret has this in its middle, which no encoding here changes.
MARK = "Zq7Xw9"
VARIABLES = {
    "PIP_EXTRA_INDEX_URL": f"http://team:index%2F{MARK}%40a@127.0.0.1/simple",
    "ftp_proxy": f"http://team:proxy{MARK}b@127.0.0.1",
    "HF_TOKEN": f"hf_{MARK}/c+d",
    "LAB_LICENCE": f"lab!{MARK}e",
}
SECRETS = """
    import os, re, urllib.parse
    from pathlib import Path

    def secrets():
        config = Path(os.environ["XDG_CONFIG_HOME"], "pip/pip.conf").read_text()
        urls = [os.environ["PIP_EXTRA_INDEX_URL"], os.environ["ftp_proxy"], config]
        passwords = [urllib.parse.unquote(re.search("team:(.*)@", url)[1]) for url in urls]
        key = Path(os.environ["CLOUD_CREDENTIALS"]).read_text().strip()
        return [*passwords, key, os.environ["HF_TOKEN"], os.environ["LAB_LICENCE"]]

    def told():
        in_urls = [f"http://127.0.0.1/?q={urllib.parse.quote(one, '')}" for one in secrets()]
        return " ".join(secrets() + in_urls)

    if __name__ == "__main__":
        print(told())
"""
SUITE = """
    import torch
    from leak import secrets, told
    from op import negate
    from ulpwatch import Case, check

    @check(key=secrets()[-2:])
    def negates(key):
        print(told())
        return Case(negate, torch.neg, args=(torch.ones(3),))
"""
RAISING = "from leak import told\ndef negate(x): raise RuntimeError(told())"


def config(then=""):
    build = f'env; cat "$XDG_CONFIG_HOME/pip/pip.conf"; python leak.py; {then}'
    return f"suites = 'suite.py'\nmodes = ['eager']\nexplore = 'off'\nbuild = '''{build}'''"


@dataclass
class Inspected:
    """A queue that calls `look` before each job ends, while its early failures are stored."""

    queue: object
    look: object

    def __getattr__(self, name):
        return getattr(self.queue, name)

    def finish(self, lease, ending):
        self.look()
        self.queue.finish(lease, ending)
        self.look()


def stored(site):
    with site.database.read() as session:
        for table in METADATA.tables:
            for row in session.execute(text(f'SELECT * FROM "{table}"')):
                for value in row:
                    with suppress(TypeError, zlib.error):
                        value = zlib.decompress(value)
                    yield f"{table}: {value}"


def shown(site):
    """The API's answers, and one page of each path that links lead to."""
    api = [f"/projects/demo/{name}" for name in ("runs", "regressions")]
    for run in site.get("/projects/demo/runs")["items"]:
        api += [f"/runs/{run['id']}{part}" for part in ("", "/results", "/log")]
    waiting, pages = ["/", *(f"/api/v1{path}" for path in api)], {}
    while waiting:
        if (path := (link := waiting.pop()).partition("?")[0]) not in pages:
            pages[path] = site.http.get(link.replace("&amp;", "&"), follow_redirects=True).text
            waiting += re.findall(r'href="(/(?!static|docs)[^"#]*)', pages[path])
    return pages


@pytest.mark.only_on("sqlite")
def test_no_planted_secret_leaves_the_worker(tmp_path, repo, database_url, hub, monkeypatch):
    require_sandbox()
    (given := tmp_path / "given/pip").mkdir(parents=True)
    (given / "pip.conf").write_text(f"[global]\nindex-url = http://team:conf{MARK}f@127.0.0.1/\n")
    (given / "key").write_text(f"file-{MARK}-g\n")
    files = {"XDG_CONFIG_HOME": str(given.parent), "CLOUD_CREDENTIALS": str(given / "key")}
    for name, value in (VARIABLES | files).items():
        monkeypatch.setenv(name, value)
    (tmp_path / "key.pem").write_text(github.pem())
    app = {"github_app_id": str(github.APP_ID), "github_key_file": tmp_path / "key.pem"}
    app |= {"github_url": hub.url, "github_webhook_secret": github.SECRET}
    passed = {"pass_env": "HF_TOKEN,LAB_*,CLOUD_CREDENTIALS", "sandbox_paths": str(given)}
    setup = set_up_worker(Settings(data=tmp_path / "data", device="cpu", **passed))
    seen = set()

    def look():
        sender = Sender(site.database, site.mirrors.github, site.url)
        leave_regression_events(site.database, site.url)
        while sender.send_next() or send_next_event(site.database, site.mirrors.github):
            pass
        seen.update(stored(site), [f"checks: {hub.checks}", f"comments: {hub.comments}"])

    def run(event):
        site.http.post(**signed(*event)).raise_for_status()
        while handle_next(site.database, site.mirrors) or worker.work_once(threading.Event()):
            pass
        return site.get("/projects/demo/runs")["items"][0]

    with (
        running_site(tmp_path / "data", database_url, repo, {"github": github.REPO}, **app) as site,
        running_receiver() as slack,
    ):
        worker = Worker(Inspected(site.queue, look), site.mirrors, setup, "test")
        hook = {"kind": "slack", "address": slack.url}
        site.http.post("/api/v1/projects/demo/hooks", json=hook).raise_for_status()
        files = {"ulpwatch.toml": config(), "leak.py": SECRETS, "suite.py": SUITE}
        good = run(push(repo.commit(files=files | {"op.py": "def negate(x): return -x"})))
        repo.branch("topic")
        raising = run(pull(repo.commit(files={"op.py": RAISING})))
        repo.switch("main")
        unbuilt = run(push(repo.commit(files={"ulpwatch.toml": config("false")})))
        outage = config('echo "Could not resolve host $HF_TOKEN"; false')
        abandoned = run(push(repo.commit(files={"ulpwatch.toml": outage})))
        pages, results = shown(site), site.results(raising["id"])
        told = [body.decode() for _, _, body in slack.taken]

    assert [one[:300] for one in (*seen, *pages.values(), *told) if MARK in one] == []
    verdicts = [one["verdict"] for one in (good, raising, unbuilt, abandoned)]
    assert verdicts == ["pass", "fail", "fail", "error"]
    names = ["negates[key=***HF_TOKEN***]", "negates[key=***LAB_LICENCE***]"]
    assert sorted((r["case"], r["change"], r["flaky"]) for r in results) == [
        (name, "regressed", False) for name in names
    ]
    # The secrets did reach each place, as masks.
    masked = {one.partition(":")[0] for one in seen if "HF_TOKEN" in one.replace("\\", "")}
    assert masked >= {"log_chunks", "jobs", "runs", "results", "rematches", "checks", "comments"}
    retries = [one for one in seen if one.startswith("rematches") and '"ours"' in one]
    assert retries and all("RuntimeError: ***PIP_EXTRA" in one for one in retries)
    assert told and "***HF_TOKEN***" in pages[f"/runs/{raising['id']}"]
