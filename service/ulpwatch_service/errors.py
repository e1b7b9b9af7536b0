"""Requests that the service turns down. Each message is a sentence for the user."""


class Refusal(Exception):
    """What was asked cannot be done as it stands."""


class NotFound(Refusal):
    """It names something that does not exist."""


class Conflict(Refusal):
    """The present state does not allow it, as when a name is taken."""
