"""How long an outbox waits before it tries again."""

from datetime import timedelta

import httpx

#: A message that cannot be sent is dropped after this.
GIVE_UP_AFTER = timedelta(days=3)
#: Seconds. No rate limit is heeded for longer.
LONGEST_PAUSE = 3600
_LONGEST_BACKOFF = 300


def backoff(attempts: int) -> float:
    """Seconds, which double with each attempt that has failed."""
    return min(2.0 ** min(attempts, 20), _LONGEST_BACKOFF)


def retry_after(response: httpx.Response) -> float | None:
    """The seconds that its `Retry-After` header asks for, if it does."""
    seconds = response.headers.get("retry-after", "")
    return min(float(seconds), LONGEST_PAUSE) if seconds.isdecimal() else None
