"""Git's usual reasons for not reading a repository, in words that say what to do."""

import re

from ulpwatch_service.git.command import GitError

#: By a pattern in git's message, which is in English as `git_environment` sets the locale.
_CAUSES = {
    r"does not appear to be a git repository": "there is no git repository there",
    r"[Rr]epository ('.*' )?not found": "there is no such repository, or git may not read it",
    r"could not read Username|Authentication failed|Permission denied \(": (
        "it asks for credentials; connect GitHub, or give git an SSH key or a credential helper"
    ),
    r"Host key verification failed": "SSH does not know the host's key; add it to known_hosts",
    r"Could not resolve host": "no host has that name",
    r"Failed to connect|Connection refused|Connection timed out": "its host does not answer",
}


def why_unreadable(error: GitError) -> str:
    known = (cause for pattern, cause in _CAUSES.items() if re.search(pattern, str(error)))
    return next(known, str(error).removeprefix("fatal: "))
