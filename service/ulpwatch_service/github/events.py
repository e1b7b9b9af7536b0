"""From a delivery's body to the few facts that we act on. It is pure."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from ulpwatch.codec import clean_text
from ulpwatch_service.db.columns import MAX_ID
from ulpwatch_service.errors import Refusal

Sha = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
RepositoryName = Annotated[str, Field(pattern=r"^[\w.-]{1,100}/[\w.-]{1,100}$")]
EventKind = Literal[
    "push", "pull", "closed", "queued", "dequeued", "rerun", "command", "installation", "catch_up"
]

_PULL_ACTIONS = ("opened", "reopened", "synchronize", "ready_for_review")
_COMMAND = re.compile(r"\s*/ulpwatch[ \t]+(.*)")


class Event(BaseModel):
    """The facts of one webhook delivery that the service acts on.

    Attributes:
        kind: `catch_up` asks for the repository to be searched for events that never arrived.
        repo_id: GitHub's number for `repo`.
        sha: The commit that it is about, and `other_sha` a pull request's last head or its merge.
        text: What follows `/ulpwatch` in the comment `comment_id`, by `user`.
        added: With `removed`, the repositories of an installation. None removes them all.
    """

    kind: EventKind
    repo: RepositoryName | None = None
    repo_id: int | None = Field(None, ge=1, lt=2**63)
    sha: Sha = "0" * 40
    other_sha: Sha | None = None
    ref: str = ""
    number: int | None = Field(None, ge=1, le=MAX_ID)
    fork: bool = False
    at: AwareDatetime = datetime(1970, 1, 1, tzinfo=UTC)
    user: str = Field("", pattern=r"^[\w-]{0,100}$")
    text: str = ""
    comment_id: int | None = Field(None, ge=1, lt=2**63)
    installation: int = Field(0, ge=0, lt=2**63)
    added: list[RepositoryName] = []
    removed: list[RepositoryName] | None = []

    def guid(self, otherwise: str) -> str:
        """A command is known by its comment, so one that is delivered and also found runs once."""
        return f"comment {self.comment_id}" if self.comment_id else otherwise


def read_event(name: str, body: Any) -> Event | None:
    """None for an event or an action that needs nothing of us."""
    if name not in _READERS:
        return None
    try:
        if (facts := _READERS[name](body, body.get("action"))) is None:
            return None
        if facts["kind"] != "installation":
            facts["repo"] = body["repository"]["full_name"]
            facts["repo_id"] = body["repository"].get("id")
        return Event(**facts)
    except ValidationError as error:
        cause = f"has a bad {error.errors()[0]['loc'][0]}"
    except KeyError as error:
        cause = f"lacks {error}"
    except (TypeError, AttributeError, ValueError):
        cause = "does not have GitHub's form"
    raise Refusal(f"the body of this {name} event {cause}")


def _push(body: Any, action: str) -> dict[str, Any] | None:
    if body.get("deleted") or not body["after"].strip("0"):
        return None
    # For an annotated tag, `after` is the tag's own object.
    is_tag = body["ref"].startswith("refs/tags/")
    sha = (body.get("head_commit") or {}).get("id") if is_tag else None
    return {"kind": "push", "sha": sha or body["after"], "ref": _text(body["ref"], 255)}


def _pull_request(body: Any, action: str) -> dict[str, Any] | None:
    if action not in (*_PULL_ACTIONS, "closed"):
        return None
    pull = body["pull_request"]
    origin = pull["head"].get("repo")
    merge = pull.get("merge_commit_sha") if pull.get("merged") else None
    return {
        "kind": "closed" if action == "closed" else "pull",
        "sha": pull["head"]["sha"],
        "other_sha": merge if action == "closed" else body.get("before"),
        "number": pull["number"],
        "fork": not origin or origin["id"] != pull["base"]["repo"]["id"],
        "at": pull["updated_at"],
    }


def _merge_group(body: Any, action: str) -> dict[str, Any] | None:
    if action != "checks_requested" and (action != "destroyed" or body.get("reason") == "merged"):
        return None
    group = body["merge_group"]
    pull = re.search(r"/pr-(\d{1,9})-\w+$", group["head_ref"])
    return {
        "kind": "queued" if action == "checks_requested" else "dequeued",
        "sha": group["head_sha"],
        "ref": _text(group["head_ref"], 255),
        "number": pull and pull[1],
    }


def _check(body: Any, action: str) -> dict[str, Any] | None:
    if action != "rerequested":  # A push raises `requested` as well, and we act on the push.
        return None
    return {"kind": "rerun", "sha": (body.get("check_run") or body["check_suite"])["head_sha"]}


def _comment(body: Any, action: str) -> dict[str, Any] | None:
    if action != "created" or "pull_request" not in body["issue"]:
        return None
    comment = body["comment"]
    if comment["user"].get("type") == "Bot" or not (command := _COMMAND.match(comment["body"])):
        return None
    facts = {"number": body["issue"]["number"], "user": comment["user"]["login"]}
    facts["comment_id"] = comment.get("id")
    return {"kind": "command", "text": _text(command[1], 2000).strip(), **facts}


def _repository(body: Any, action: str) -> dict[str, Any] | None:
    return {"kind": "catch_up"} if action in ("renamed", "transferred", "edited") else None


def _installation(body: Any, action: str) -> dict[str, Any]:
    def names(key: str) -> list[str]:
        return [repository["full_name"] for repository in body.get(key) or ()]

    gone = action == "deleted"
    return {
        "kind": "installation",
        "installation": body["installation"]["id"],
        "added": [] if gone else names("repositories") + names("repositories_added"),
        "removed": None if gone else names("repositories_removed"),
    }


def _text(value: str, most: int) -> str:
    return clean_text(value[:most])


_READERS = {
    "push": _push,
    "pull_request": _pull_request,
    "merge_group": _merge_group,
    "check_run": _check,
    "check_suite": _check,
    "issue_comment": _comment,
    "repository": _repository,
    "installation": _installation,
    "installation_repositories": _installation,
}
