"""The lock on a GPU, which the users of a machine share. A stand-in lists the GPU."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine import devices


def test_a_second_user_can_lock_a_gpu_once_the_first_has_left(tmp_path, monkeypatch):
    def protected_open(path, flags, *more):
        """The rule of `fs.protected_regular` for another user's file. It is the whole machine's."""
        if flags & os.O_CREAT and not flags & os.O_EXCL and Path(path).exists():
            raise PermissionError(13, "Permission denied")
        return real_open(path, flags, *more)

    setup, real_open = devices.WorkerSetup(Settings(device="cuda"), None, None), os.open
    monkeypatch.setattr(devices, "_list_gpus", lambda _: ["GPU-0"])
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "open", protected_open)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    umask = os.umask(0o077)
    try:
        with devices.claim_devices(setup), pytest.raises(Refusal, match="another worker has GPU 0"):
            devices.claim_devices(setup).__enter__()
    finally:
        os.umask(umask)
    [lock] = tmp_path.iterdir()
    assert stat.S_IMODE(lock.stat().st_mode) == 0o444
    with devices.claim_devices(setup) as [second]:
        assert second.gpu == "0"
