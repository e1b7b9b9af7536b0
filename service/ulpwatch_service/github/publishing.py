"""Bringing a commit's check and its pull requests' comments up to date on GitHub."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select, update

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.db.tables.github import Head, PullRequest
from ulpwatch_service.github.comment import render
from ulpwatch_service.github.commit_status import CommitStatus, commit_status_of
from ulpwatch_service.projects.github_client import GitHub, GitHubError
from ulpwatch_service.projects.registry import lock_project
from ulpwatch_service.runs.announcements import head_of

_CHECK_STATUS = {"unapproved": "queued", "queued": "queued", "running": "in_progress"}
_CONCLUSION = {
    "success": "success",
    "failure": "failure",
    "error": "failure",
    "cancelled": "cancelled",
}
_STATUS = {"success": "success", "failure": "failure", "error": "error", "cancelled": "error"}


@dataclass(frozen=True)
class Publisher:
    """Writes a commit's status to GitHub, as a check and as a comment on its pull requests.

    Attributes:
        site: The dashboard's public address.
        before_write: Called before each write. It raises if there have been too many.
    """

    database: Database
    github: GitHub
    site: str
    before_write: Callable[[], None]

    def publish(self, project_id: int, sha: str) -> None:
        """Tells GitHub about one commit. No transaction stays open while GitHub is called."""
        with self.database.read() as session:
            project = session.get_one(Project, project_id)
            if not (repo := project.github):
                return
            same = select(func.min(Project.id)).where(func.lower(Project.github) == repo.lower())
            name = "ulpwatch" if session.scalar(same) == project_id else f"ulpwatch/{project.name}"
            status = commit_status_of(session, project_id, sha)
            summary = render(session, status, self.site)
            head = session.get(Head, (project_id, sha)) or Head(project_id=project_id, sha=sha)
            pulls = session.scalars(select(PullRequest).filter_by(project_id=project_id, sha=sha))
            comments = [(p, render(session, status, self.site, p.notice)) for p in pulls.all()]
        page = f"/runs/{status.run.id}" if status.run else f"/projects/{project.name}"
        if self.github.app():
            self._check_run(
                repo, head, status, {"name": name, "details_url": self.site + page}, summary
            )
        else:
            self._status(repo, head, status, {"context": name, "target_url": self.site + page})
        for pull, text in comments:
            worth_one = status.state not in ("queued", "running", "cancelled") or pull.notice
            if pull.comment_id or (worth_one and not pull.closed_at):
                self._comment(repo, pull, f"<!-- {name} -->", text)

    def _check_run(
        self, repo: str, head: Head, status: CommitStatus, body: dict[str, Any], summary: str
    ) -> None:
        run_id = status.run.id if status.run else None
        body |= {
            "status": _CHECK_STATUS.get(status.state, "completed"),
            "external_id": str(run_id or ""),
            "output": {"title": status.headline, "summary": summary},
        }
        if status.state in _CONCLUSION:
            body["conclusion"] = _CONCLUSION[status.state]
        if (sent := _digest(body)) == head.sent:
            return
        # A check that has completed cannot be reopened, so another run gets another check.
        open_still = head.check_run_id is None and not head.problem
        known = head.check_id if head.check_run_id == run_id or open_still else None
        check = self._update(repo, "/check-runs", known, body) or self._write(
            repo, "POST", "/check-runs", body | {"head_sha": head.sha}
        )
        self._remember(head, sent=sent, check_id=check["id"], check_run_id=run_id)

    def _status(self, repo: str, head: Head, status: CommitStatus, body: dict[str, Any]) -> None:
        text = ": ".join(filter(None, (status.headline, " ".join(status.detail.split()))))
        text = "".join(c if ord(c) < 0x10000 else "?" for c in text)  # It takes no 4-byte UTF-8.
        body |= {
            "state": _STATUS.get(status.state, "pending"),
            "description": text if len(text) <= 140 else f"{text[:139]}…",
        }
        if (sent := _digest(body)) != head.sent:
            self._write(repo, "POST", f"/statuses/{head.sha}", body)
            self._remember(head, sent=sent)

    def _comment(self, repo: str, pull: PullRequest, marker: str, text: str) -> None:
        body, thread = {"body": f"{marker}\n{text}"}, f"/issues/{pull.number}/comments"
        if (sent := _digest(body)) == pull.sent:
            return
        comment = self._update(repo, "/issues/comments", pull.comment_id, body)
        if comment is None:  # An earlier one may have been made, and its answer lost.
            marked = (c for c in self.github.pages(repo, thread) if c["body"].startswith(marker))
            found = next((c["id"] for c in marked if self.github.is_ours(repo, c)), None)
            comment = self._update(repo, "/issues/comments", found, body)
        comment = comment or self._write(repo, "POST", thread, body)
        with self.database.write() as session:
            row = update(PullRequest).filter_by(project_id=pull.project_id, number=pull.number)
            session.execute(row.values(comment_id=comment["id"], sent=sent))

    def _update(self, repo: str, path: str, id: int | None, body: object) -> Any:
        """None if there is no such thing, or no longer."""
        try:
            return self._write(repo, "PATCH", f"{path}/{id}", body) if id else None
        except GitHubError as error:
            if error.status == 404:
                return None
            raise

    def _write(self, repo: str, method: str, path: str, body: object) -> Any:
        self.before_write()
        return self.github.call(repo, method, path, body)

    def _remember(self, head: Head, **values: object) -> None:
        with self.database.write() as session:
            lock_project(session, head.project_id)
            row = head_of(session, head.project_id, head.sha)
            for name, value in values.items():
                setattr(row, name, value)
            row.problem = "" if values.get("check_run_id") else row.problem


def _digest(body: object) -> str:
    return hashlib.sha256(json.dumps(body).encode()).hexdigest()[:16]
