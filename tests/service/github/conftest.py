import time

import pytest

from support import github
from support.deliveries import signed
from support.reports import measured, report
from support.site import running_site
from ulpwatch_service.github.inbox import handle_next
from ulpwatch_service.github.outbox import Sender


class Linked:
    """A site whose project is on the stand-in, with the test itself as its background loops."""

    def __init__(self, site, hub, clock):
        self.site, self.hub, self.repo, self.clock = site, hub, site.repo, clock
        hub.clock = time.time
        self.sender = Sender(site.database, site.mirrors.github, site.url, hub.clock)

    def deliver(self, event, **options):
        response = self.site.http.post(**signed(*event, **options))
        assert response.status_code == 202, response.text
        self.settle()
        return response.json()["status"]

    def settle(self):
        while handle_next(self.site.database, self.site.mirrors) or self.sender.send_next():
            pass

    def answer(self, report):
        sha = self.site.answer(report)
        self.settle()
        return sha

    def wait(self, seconds):
        self.clock.shift(seconds)
        self.settle()

    def runs(self):
        """The commit and status of each run that was asked for, oldest first."""
        found = self.site.get("/projects/demo/runs")["items"]
        return [(r["commit"], r["status"]) for r in reversed(found) if r["purpose"] == "commit"]

    def with_a_baseline(self, *results):
        """Runs main, and leaves the repository on a new branch."""
        self.repo.commit(files={"ulpwatch.toml": ""})
        self.site.judge(report(*(results or [measured()])), self.repo.git("rev-parse", "main"))
        self.settle()
        self.hub.history.clear()
        self.repo.branch("topic")


@pytest.fixture
def credentials(tmp_path):
    (tmp_path / "key.pem").write_text(github.pem())
    return {"github_app_id": str(github.APP_ID), "github_key_file": tmp_path / "key.pem"}


@pytest.fixture
def linked(tmp_path, repo, database_url, hub, credentials, clock):
    """The repository is private, so git too has to give a token."""
    hub.repo = repo
    project = {"url": f"{hub.url}/{github.REPO}.git", "github": github.REPO}
    settings = {"github_url": hub.url, "github_webhook_secret": github.SECRET, **credentials}
    with running_site(tmp_path / "data", database_url, repo, project, **settings) as site:
        yield Linked(site, hub, clock)
