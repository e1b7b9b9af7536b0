"""The real worker, in the test's own process."""

import threading

from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.worker import Worker


def work(site, **settings):
    """Does every job that the site has."""
    settings = Settings(data=site.mirrors.folder.path, device="cpu", **settings)
    worker = Worker(site.queue, site.mirrors, set_up_worker(settings), "test")
    while worker.work_once(threading.Event()):
        pass
