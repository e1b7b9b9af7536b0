"""What a worker has to work with: its base environment, its device and its sandbox."""

import fcntl
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ulpwatch.builds.base_environment import BaseEnvironment
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import DEFAULT_POOL, Settings
from ulpwatch_worker.machine.base_environment import inspect_base
from ulpwatch_worker.machine.sandbox import Sandbox, Unusable, gpu_nodes, open_sandbox

_LIST_GPUS = """
import torch
for index in range(torch.cuda.device_count()):
    print("GPU", torch.cuda.get_device_properties(index).uuid)
"""


@dataclass(frozen=True)
class WorkerSetup:
    """What one worker has to work with: its settings, base environment, sandbox and GPU.

    Attributes:
        no_sandbox: Why `sandbox` is None, if it is.
        gpu: What `CUDA_VISIBLE_DEVICES` is set to, if the worker has one GPU of several.
    """

    settings: Settings
    base: BaseEnvironment
    sandbox: Sandbox | None
    no_sandbox: str = ""
    gpu: str | None = None

    @property
    def only_for_admins(self) -> bool:
        """Whether it lacks a sandbox that nobody turned off."""
        return not self.sandbox and self.settings.sandbox != "off"

    def __str__(self) -> str:
        device = "the CPU" if self.settings.device == "cpu" else "a GPU"
        confined = "in a sandbox" if self.sandbox else f"with NO sandbox, as {self.no_sandbox}"
        if self.only_for_admins:
            confined += ". So it runs only the commits that an admin posts"
        where = f"GPU {self.gpu}" if self.gpu else device
        return f"the pool {self.settings.pool} on {where}, {confined}"


def device_of(pool: str, asked: str) -> str:
    """The device that a pool's name asks for. Only the default pool takes whichever there is."""
    if asked != "auto" or pool == DEFAULT_POOL:
        return asked
    return "cpu" if pool.startswith("cpu") else "cuda"


def set_up_worker(settings: Settings) -> WorkerSetup:
    base, device = inspect_base(settings.python), device_of(settings.pool, settings.device)
    # The device is chosen outside the sandbox. Inside one that hid the GPU, `auto` would fall back
    # to the CPU unnoticed.
    has_gpu = device != "cpu" and bool(gpu_nodes() and _list_gpus(base))
    if device == "cuda" and not has_gpu:
        raise Refusal(
            f"the pool {settings.pool} needs a GPU, and the torch of {base.python} sees none; "
            "for a pool of CPUs, set ULPWATCH_DEVICE=cpu, or start its name with 'cpu'"
        )
    settings = settings.model_copy(update={"device": "cuda" if has_gpu else "cpu"})
    if settings.sandbox == "off":
        return WorkerSetup(settings, base, None, "ULPWATCH_SANDBOX is off")
    try:
        return WorkerSetup(settings, base, open_sandbox(settings, base))
    except Unusable as cause:
        if settings.sandbox == "required":
            raise Refusal(f"ULPWATCH_SANDBOX is required, but {cause}") from None
        return WorkerSetup(settings, base, None, str(cause))


@contextmanager
def claim_devices(setup: WorkerSetup) -> Iterator[list[WorkerSetup]]:
    """Locks each GPU against the other workers of this machine, and gives a setup for each."""
    settings = setup.settings
    if not (gpus := [] if settings.device == "cpu" else _list_gpus(setup.base)):
        yield [setup]
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(index) for index in range(len(gpus))]
    share = {"memory_limit": settings.memory_limit / len(gpus)}
    each = replace(setup, settings=settings.model_copy(update=share))
    with ExitStack() as stack:
        for name, uuid in zip(names, gpus, strict=False):
            descriptor = _open_lock(Path(tempfile.gettempdir(), f"ulpwatch-gpu-{uuid}.lock"))
            stack.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refusal(
                    f"another worker has GPU {name}; leave it out with CUDA_VISIBLE_DEVICES"
                ) from None
        yield [replace(each, gpu=name.strip()) for name in names[: len(gpus)]]


def _open_lock(path: Path) -> int:
    """Opens a file that every user of the machine can lock, whoever made it."""
    try:
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            path.chmod(0o444)  # The umask may have kept other users out.
        # With O_CREAT, `fs.protected_regular` would refuse another user's file in /tmp.
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except OSError as error:
        raise Refusal(f"cannot open {path}, which locks a GPU: {error.strerror}") from None


def _list_gpus(base: BaseEnvironment) -> list[str]:
    """The UUIDs of the GPUs that the base environment's torch sees."""
    done = subprocess.run([base.python, "-c", _LIST_GPUS], cwd="/", capture_output=True, text=True)
    if done.returncode:
        raise Refusal(f"{base.python} cannot list the GPUs: {done.stderr.strip()[-300:]}")
    return [line.split()[1] for line in done.stdout.splitlines() if line.startswith("GPU ")]
