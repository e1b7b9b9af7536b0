"""Environments, stored once each, and how two of them differ."""

import hashlib
import json

from sqlalchemy import select
from sqlalchemy.orm import Session

from ulpwatch_service.db.tables.core import Environment


def record_environment(session: Session, project_id: int, facts: dict[str, str]) -> Environment:
    """Finds or adds the environment's row. The caller holds the project's lock."""
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    query = select(Environment).filter_by(project_id=project_id, digest=digest)
    if (environment := session.scalar(query)) is None:
        environment = Environment(project_id=project_id, digest=digest, facts=facts)
        session.add(environment)
        session.flush()
    return environment


def describe_change(old: Environment | None, new: Environment | None) -> str:
    """Such as "torch 2.12.0 → 2.13.0"."""
    before, after = (old.facts if old else {}), (new.facts if new else {})
    return ", ".join(
        f"{name} {before.get(name, 'none')} → {after.get(name, 'none')}"
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    )


def is_same_device(old: Environment | None, new: Environment | None) -> bool:
    return not (old and new) or old.facts.get("device_name") == new.facts.get("device_name")
