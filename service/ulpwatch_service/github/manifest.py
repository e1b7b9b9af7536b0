"""Making the App through GitHub's manifest flow."""

import re

from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.github import App
from ulpwatch_service.errors import Conflict, Refusal
from ulpwatch_service.projects.github_client import GitHub


def manifest(site: str) -> dict[str, object]:
    """The App's description. Installation and re-run events reach an App without being listed."""
    return {
        "url": site,
        "hook_attributes": {"url": f"{site}/webhooks/github"},
        "redirect_url": f"{site}/settings/github",
        "setup_url": f"{site}/settings",
        "public": False,
        "default_permissions": {
            "checks": "write",
            "pull_requests": "write",
            "contents": "read",
            "issues": "read",
            "merge_queues": "read",
            "metadata": "read",
        },
        "default_events": ["push", "pull_request", "merge_group", "issue_comment", "repository"],
    }


def creation_url(github: GitHub, organization: str, state: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,100}", organization):
        raise Refusal("an organization's name has only letters, digits, - and _")
    owner = f"/organizations/{organization}" if organization else ""
    return f"{github.url}{owner}/settings/apps/new?state={state}"


def finish_creation(database: Database, github: GitHub, code: str) -> None:
    if github.app():
        raise Conflict("this server has a GitHub App already")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", code):
        raise Refusal("that is not a code from GitHub")
    made = github.convert_manifest(code)
    secrets = {"private_key": made["pem"], "webhook_secret": made["webhook_secret"] or ""}
    with database.write() as session:
        session.add(App(id=made["id"], url=made["html_url"], **secrets))
