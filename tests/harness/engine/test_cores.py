import os
import threading

import pytest

from ulpwatch.engine.bench import cores


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two cores")
def test_a_pool_is_kept_off_the_core_and_new_threads_may_still_use_all():
    allowed, done = os.sched_getaffinity(0), threading.Event()
    pool = threading.Thread(target=done.wait)
    pool.start()
    try:
        assert pool.native_id in cores.other_threads()
        cores.keep_off(core := min(allowed), [pool.native_id])
        cores.move_to(core)
        assert os.sched_getaffinity(pool.native_id) == allowed - {core}
        assert os.sched_getaffinity(0) == allowed
        cores.keep_off(None, [pool.native_id])
        assert os.sched_getaffinity(pool.native_id) == allowed
    finally:
        done.set()
