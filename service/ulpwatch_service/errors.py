"""Requests that the service turns down. Each message is a sentence for the user."""


class Refusal(Exception):
    """A request cannot be carried out as it was made."""


class NotFound(Refusal):
    """A request names something that does not exist."""


class Conflict(Refusal):
    """The present state does not allow a request, as when a name is taken."""
