"""Commands that run with mounts of their own, which end with them."""

import shlex
import subprocess

from support.requirements import missing

_UNSHARE = ["unshare", "--user", "--map-root-user", "--mount"]


def with_mounts(mounts, *options):
    """The words to put before a command. `mounts` holds the arguments of each `mount`."""
    script = "".join(f"mount {shlex.join(map(str, mount))} && " for mount in mounts) + 'exec "$@"'
    words = [*_UNSHARE, *options, "sh", "-c", script, "sh"]
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        missing("A kernel that lets a user mount in a namespace")
    return words
