"""The API and the dashboard on a loopback port, with the test itself as the worker."""

import html
import re
import threading
from contextlib import contextmanager

import uvicorn
from sqlalchemy import select

from support.api import Api
from ulpwatch.verdict.rematch_records import Answer
from ulpwatch_cli.listener import listen, url_of
from ulpwatch_cli.starting import open_database
from ulpwatch_service.api.app import create_app
from ulpwatch_service.api.dependencies import Context
from ulpwatch_service.data_folder import DataFolder
from ulpwatch_service.db.tables.core import Job
from ulpwatch_service.projects.mirrors import Mirrors
from ulpwatch_service.projects.registry import find_project
from ulpwatch_service.queue.database_queue import DatabaseQueue
from ulpwatch_service.queue.interface import Claimant
from ulpwatch_service.settings import DEFAULT_POOL, Settings
from ulpwatch_web.dashboard import add_dashboard

TOKEN = "test-token"
#: The routes of this process's first site. They hold no state, and FastAPI is slow to prepare them.
_ROUTES = []


class Site(Api):
    """A running site, whose jobs the test answers itself.

    Attributes:
        rematcher: Answers a rematch's lease. By default it tells nothing new.
    """

    def __init__(self, url, context, repo):
        super().__init__(url, TOKEN)
        self.database, self.mirrors, self.repo = context.database, context.mirrors, repo
        self.queue = DatabaseQueue(self.database)
        self.rematcher = lambda lease: Answer()
        self.base_digest = "base"

    def claim(self, seconds=60, pool=DEFAULT_POOL):
        return self.queue.claim(Claimant("test", pool, seconds), lambda: self.base_digest)

    def folder_of(self, project="demo"):
        """The name of a project's mirror and caches."""
        with self.database.read() as session:
            return find_project(session, project).folder

    def answer(self, report, lease=None):
        """Hands in a report for the next job, and returns the SHA that the job was for."""
        lease = lease or self.claim()
        self.queue.finish(lease, report)
        while self.rematcher and (pool := self._pool_with_a_rematch_next()):
            again = self.claim(pool=pool)
            self.queue.finish(again, self.rematcher(again))
        return lease.source.sha

    def _pool_with_a_rematch_next(self):
        query = select(Job).filter_by(status="queued").order_by(Job.priority, Job.id)
        with self.database.read() as session:
            return (job := session.scalar(query)) and job.has_report and job.pool

    def figures(self, path):
        """Those of the plots that a page draws before any row is opened."""
        page = self.http.get(path, follow_redirects=True).raise_for_status().text
        sources = re.findall(r'(?s)<figure .*?data-source="(.*?)"', page)
        return [self.http.get(html.unescape(url)).raise_for_status().json() for url in sources]

    def judge(self, report, sha=None):
        """Posts a commit, by default a new one, answers its job and returns the run."""
        sha = sha or self.repo.commit()
        id = self.post(sha)
        assert self.answer(report) == sha
        return self.run(id)


@contextmanager
def serving(data, database_url, repo=None, **settings):
    """A site on whatever the database holds."""
    settings = Settings(data=data, database_url=database_url, **settings)
    with open_database(settings) as (database, github), listen("127.0.0.1", 0) as listener:
        mirrors = Mirrors(DataFolder(data), github)
        context = Context(
            database, mirrors, TOKEN, url_of(listener), settings.private, settings.lease_timeout
        )
        app = create_app(context)
        add_dashboard(app)
        if not _ROUTES:
            _ROUTES.extend(app.router.routes)
        app.router.routes[:] = _ROUTES
        site = Site(url_of(listener), context, repo)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield site
        finally:
            site.http.close()
            server.should_exit = True
            thread.join()


@contextmanager
def running_site(data, database_url, repo, project=None, **settings):
    """A site with one project, `demo`, whose repository has one commit."""
    with serving(data, database_url, repo, **settings) as site:
        repo.commit("Start")
        site.register(repo, **(project or {}))
        yield site
