"""Environments, stored once each, and how two of them differ."""

import hashlib
import json

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Environment, Job
from ulpwatch_service.facts import FILES, is_a_detail

_HARDWARE = ("device", "device_name", "capability", "instruction_set", "threads")
_MOST_NAMED = 6


def record_environment(session: Session, project_id: int, facts: dict[str, str]) -> Environment:
    """Finds or adds the environment's row. The caller holds the project's lock."""
    digest = _digest(facts)
    query = select(Environment).filter_by(project_id=project_id, digest=digest)
    if (environment := session.scalar(query)) is None:
        environment = Environment(project_id=project_id, digest=digest, facts=facts)
        session.add(environment)
        session.flush()
    return environment


def renew_environment(session: Session, job: Job) -> Environment:
    """The environment that follows the job's, after a change that its facts do not show.

    From now on those facts mean the new one, so no result from before the change is comparable.
    """
    old = job.environment
    assert old, "something ran"
    old.digest = f"{_digest(old.facts)} {old.id}"
    session.flush()
    return record_environment(session, old.project_id, old.facts)


def is_superseded(environment: Environment) -> bool:
    return environment.digest != _digest(environment.facts)


def describe_change(old: Environment | None, new: Environment | None) -> str:
    """Such as "torch 2.12.0 → 2.13.0"."""
    if old is new:
        return ""
    before, after = (old.facts if old else {}), (new.facts if new else {})
    if old and new and (FILES in before) != (FILES in after):  # One lists no packages.
        shared = before.keys() & after.keys()
        changes = _changes(*({name: facts[name] for name in shared} for facts in (before, after)))
        return changes or "the version of ulpwatch"
    if changes := _changes(before, after):
        return changes
    if before != after:
        return "the files of a package that kept its version"
    return "something that ulpwatch does not record, such as a system library"


def is_same_device(old: Environment | None, new: Environment | None) -> bool:
    return not (old and new) or old.facts.get("device_name") == new.facts.get("device_name")


def is_same_hardware(old: Environment | None, new: Environment | None) -> bool:
    return bool(old and new and all(old.facts.get(n) == new.facts.get(n) for n in _HARDWARE))


def _changes(before: dict[str, str], after: dict[str, str]) -> str:
    names = sorted(
        (before.keys() | after.keys()) - {FILES}, key=lambda name: (is_a_detail(name), name)
    )
    changes = [
        f"{name.rpartition(':')[2]} {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in names
        if before.get(name) != after.get(name)
    ]
    more = len(changes) - _MOST_NAMED
    return ", ".join(changes[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _digest(facts: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
