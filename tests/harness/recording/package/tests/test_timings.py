from types import SimpleNamespace

import torch


def test_benchmark(benchmark):
    assert benchmark.pedantic(torch.ones, (9,), rounds=3).sum() == 9


def test_do_bench(monkeypatch):
    """Triton's own function, on a device whose every call takes 5 ms."""
    from triton import runtime
    from triton.testing import do_bench

    event = SimpleNamespace(record=lambda: None, elapsed_time=lambda end: 5.0)
    device = SimpleNamespace(synchronize=lambda: None, Event=lambda enable_timing: event)
    driver = SimpleNamespace(
        get_device_interface=lambda: device,
        get_empty_cache_for_benchmark=lambda: None,
        clear_cache=lambda cache: None,
    )
    monkeypatch.setattr(runtime, "driver", SimpleNamespace(active=driver))
    assert do_bench(list) == 5
    assert do_bench(dict, quantiles=[0.2, 0.5]) == [5, 5]
