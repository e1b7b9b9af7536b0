"""Sending the outbox, within GitHub's limits and through its outages."""

import logging
import time
from collections import deque
from collections.abc import Callable
from datetime import timedelta

from sqlalchemy import delete, select, update
from sqlalchemy.exc import OperationalError

from ulpwatch_service.db.columns import now
from ulpwatch_service.db.database import Database
from ulpwatch_service.db.tables.github import OutboxMessage
from ulpwatch_service.github.publishing import Publisher
from ulpwatch_service.projects.github_client import GitHub, GitHubError
from ulpwatch_service.retrying import GIVE_UP_AFTER, backoff

logger = logging.getLogger(__name__)

#: Writes in so many seconds. GitHub allows 80 a minute and 500 an hour.
LIMITS = ((70, 60), (450, 3600))
#: A message that GitHub calls invalid gets so many quick tries, as it may not have had the commit
#: yet. Then it gets one a day, and so its error stays on the settings page.
INVALID_ATTEMPTS = 6


class Sender:
    """Sends the outbox's messages to GitHub, at a rate that GitHub allows."""

    def __init__(
        self,
        database: Database,
        github: GitHub,
        site: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._database, self._github, self._clock = database, github, clock
        self._publisher = Publisher(database, github, site, self._count_write)
        self._writes: deque[float] = deque(maxlen=max(count for count, _ in LIMITS))
        self._paused_until = clock()

    def send_next(self) -> bool:
        """Sends the oldest message that is due, with all others about its commit. False if none."""
        if self._clock() < self._paused_until:
            return False
        with self._database.read() as session:
            due = (
                select(OutboxMessage)
                .where(OutboxMessage.due_at <= now())
                .order_by(OutboxMessage.id)
                .limit(1)
            )
            if (message := session.scalar(due)) is None:
                return False
            same = select(OutboxMessage.id).filter_by(
                project_id=message.project_id, sha=message.sha
            )
            these = OutboxMessage.id.in_(session.scalars(same).all())
        try:
            if self._github.can_publish():
                self._publisher.publish(message.project_id, message.sha)
        except OperationalError:
            raise
        except Exception as fault:
            error = fault if isinstance(fault, GitHubError) else GitHubError(f"{fault!r:.300}", 400)
            logger.warning("Reporting %s: %s", message.sha[:8], error, exc_info=error is not fault)
            if (wait := self._wait_after(message, error)) is not None:
                retry = {
                    "due_at": now() + timedelta(seconds=wait),
                    "attempts": message.attempts + 1,
                }
                cause = f"Reporting {message.sha[:8]}: {error}"
                with self._database.write() as session:
                    session.execute(update(OutboxMessage).where(these).values(error=cause, **retry))
                return True
        with self._database.write() as session:
            session.execute(delete(OutboxMessage).where(these))
        return True

    def _wait_after(self, message: OutboxMessage, error: GitHubError) -> float | None:
        """None when there is no use in trying again. An outage is always outlasted."""
        if error.pause is not None:
            self._paused_until = self._clock() + error.pause
            return 0
        refused = 400 <= error.status < 500
        if refused and now() - message.created_at > GIVE_UP_AFTER:
            return None
        if error.status == 422 and message.attempts + 1 >= INVALID_ATTEMPTS:
            return timedelta(days=1).total_seconds()
        return backoff(message.attempts)

    def _count_write(self) -> None:
        for count, seconds in LIMITS:
            if (
                len(self._writes) >= count
                and (wait := self._writes[-count] + seconds - self._clock()) > 0
            ):
                raise GitHubError(
                    f"{count} writes in {seconds} s are all that GitHub takes", 429, wait
                )
        self._writes.append(self._clock())
