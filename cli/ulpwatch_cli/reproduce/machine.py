"""Setting this machine up to do what the worker did."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ulpwatch_cli.reproduce.checkouts import KeepingBuilder
from ulpwatch_cli.reproduce.faults import Target
from ulpwatch_cli.reproduce.terminal_log import TerminalLog
from ulpwatch_service.data_folder import DataFolder, FolderInUse
from ulpwatch_service.errors import Refusal
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_service.git.remote import is_local
from ulpwatch_service.queue.interface import commits_of
from ulpwatch_service.settings import DEFAULT_POOL, GIB, Settings
from ulpwatch_worker.builds.caches import open_caches
from ulpwatch_worker.machine.base_environment import digest_base
from ulpwatch_worker.machine.devices import WorkerSetup, set_up_worker

FOLDER, LOG_FILE = "ulpwatch-reproduce", "log.txt"


def set_up(settings: Settings, target: Target) -> WorkerSetup:
    """It takes the worker's type of device, unless `ULPWATCH_DEVICE` names one."""
    wanted = target.environment.get("device") if settings.device == "auto" else None
    device = "cpu" if wanted == "cpu" else settings.device
    setup = set_up_worker(settings.model_copy(update={"device": device, "pool": DEFAULT_POOL}))
    if wanted == "cuda" and setup.settings.device != "cuda":
        raise Refusal(
            f"the worker ran this on a GPU, and the torch of {setup.base.python} sees none; "
            "to try it on the CPU all the same, set ULPWATCH_DEVICE=cpu"
        )
    is_fork = any(source.fork for source in target.sources)
    if is_fork and setup.only_for_admins:
        raise Refusal(
            f"this is a fork's code, and it cannot be confined here: {setup.no_sandbox}. Read its "
            "diff; to run it with all of your rights, set ULPWATCH_SANDBOX=off"
        )
    return setup


@contextmanager
def open_builder(setup: WorkerSetup, target: Target) -> Iterator[KeepingBuilder]:
    """Fetches the target's commits. Inside a checkout, it uses the folder that holds that one."""
    here = Path.cwd()
    above = (path for path in (here, *here.parents) if path.name == FOLDER)
    folder = DataFolder(next((path for path in above if (path / LOG_FILE).exists()), here / FOLDER))
    name = str(zlib.crc32(target.repository.encode()))  # Of the repository's mirror and caches.
    mirror, settings = Mirror(folder.mirror(name), target.repository), setup.settings
    with ExitStack() as stack:
        try:
            stack.enter_context(folder.hold())
        except FolderInUse:
            raise Refusal(f"another `ulpwatch reproduce` is using {folder.path}") from None
        log = TerminalLog(stack.enter_context((folder.path / LOG_FILE).open("w", encoding="utf-8")))
        _fetch(mirror, target, log)
        capacity, digest = int(settings.cache_size * GIB), digest_base(setup.base, settings)
        caches = stack.enter_context(open_caches(folder.caches, capacity, name))
        yield KeepingBuilder(mirror, caches, setup, digest, log, folder=folder.path)


def _fetch(mirror: Mirror, target: Target, log: TerminalLog) -> None:
    shas = commits_of(*target.sources)
    try:
        if not all(map(mirror.held, shas)):
            log.step("Fetching", f"Fetching {mirror.url}")
        for sha in shas:
            mirror.obtain(sha)
    except Refusal as refusal:
        hint = "Git cannot ask for a password here, so it needs a credential helper or an SSH agent"
        if is_local(mirror.url):
            hint = "That is a path on the server's machine"
        raise Refusal(
            f"{refusal}\n{hint}. To fetch from elsewhere, set git's url.<other>.insteadOf"
        ) from None
