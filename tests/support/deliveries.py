"""Webhook deliveries, with the fields that GitHub's have and that are read."""

import hashlib
import hmac
import itertools
import json
import uuid
from datetime import UTC, datetime
from urllib.parse import urlencode

from support.github import REPO, REPO_ID, SECRET

_seconds = itertools.count(1_700_000_000)
_comments = itertools.count(1)


def signed(event, body, *, guid=None, form=False, secret=SECRET):
    """The arguments of a POST."""
    raw = (
        body
        if isinstance(body, bytes)
        else json.dumps({"repository": {"full_name": REPO, "id": REPO_ID}} | body).encode()
    )
    raw = urlencode({"payload": raw}).encode() if form else raw
    headers = {
        "Content-Type": "application/x-www-form-urlencoded" if form else "application/json",
        "X-GitHub-Event": event,
        "X-GitHub-Delivery": guid or str(uuid.uuid4()),
        "X-Hub-Signature-256": "sha256="
        + hmac.new(secret.encode(), raw, hashlib.sha256).hexdigest(),
    }
    return {"url": "/webhooks/github", "content": raw, "headers": headers}


def push(sha, ref="refs/heads/main", **fields):
    return "push", {"ref": ref, "after": sha, "head_commit": {"id": sha}} | fields


def pull(sha, action="opened", number=7, fork=False, before=None, at=None, **fields):
    pull_request = {
        "number": number,
        "updated_at": datetime.fromtimestamp(at or next(_seconds), UTC).isoformat(),
        "head": {"sha": sha, "repo": {"id": 2 if fork else 1}},
        "base": {"repo": {"id": 1}},
    }
    return "pull_request", {
        "action": action,
        "before": before,
        "pull_request": pull_request | fields,
    }


def unannounced_push(hub, sha, branch="main"):
    at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    hub.activity.append({"ref": f"refs/heads/{branch}", "after": sha, "timestamp": at})
    return sha


def unannounced_pull(hub, sha, number=7, state="open", **options):
    """Opens or changes a pull request, with no delivery."""
    hub.pulls[number] = pull(sha, number=number, state=state, **options)[1]["pull_request"]


def comment(text, user="maintainer", number=7, id=None):
    issue = {"number": number, "pull_request": {}}
    return "issue_comment", {
        "action": "created",
        "issue": issue,
        "comment": {"id": id or next(_comments), "body": text, "user": {"login": user}},
    }


def unannounced_comment(hub, text, user="maintainer", number=7):
    made = hub.add_comment(number, text)
    made["user"]["login"] = user
    return made


def merge_group(sha, action="checks_requested", number=7):
    group = {"head_sha": sha, "head_ref": f"refs/heads/gh-readonly-queue/main/pr-{number}-{sha}"}
    return "merge_group", {"action": action, "merge_group": group}
