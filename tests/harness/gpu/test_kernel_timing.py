"""A stand-in for the profiler gives the times that an H100 took, in steps of its clock."""

import pytest
import torch

from support.harness import ulpwatch, write_suite
from ulpwatch.engine.bench import kernel_timing
from ulpwatch.engine.bench.kernel_timing import NotProfiled, Span, busy_seconds, list_kernels

SUITE = """
    import random, time
    from ulpwatch.engine.bench import kernel_timing

    launched, profiled, noise = [], [], random.Random()

    def trace(calls, device):
        profiled.append(True)
        spans = []
        for number, call in enumerate(calls):
            launched.clear()
            call()
            spans.append(kernel_timing.Span("bitwise_not", number, number + 0.1))
            for micros in launched:
                seconds = round(noise.gauss(micros, 0.03) / 0.032) * 32e-9
                start = number + 0.5
                spans.append(kernel_timing.Span("void busy(float*)", start, start + seconds))
        return spans

    kernel_timing.trace, kernel_timing.applies_to = trace, lambda device: True

    def case(micros, launch):
        def op(x):
            launched.append(micros)
            time.sleep(launch * (1 + 9 * NEW * bool(profiled)))
            return x + 1
        return Case(op, lambda x: x + 1, (torch.ones(3),), bytes=4580)

    @benchmark
    def slower_launch():
        return case(4.58, 0.0003 * 4**NEW)

    @benchmark
    def slower_kernel():  # 5% more work.
        return case(4.77 if NEW else 4.58, 0.001)
"""


def test_a_slower_kernel_and_a_slower_launch_are_told_apart(tmp_path):
    for name, new in (("new", "1"), ("old", "0")):
        write_suite(tmp_path / name / "s.py", SUITE.replace("NEW", new))
        (tmp_path / name / "ulpwatch.toml").write_text('suites="s.py"\nbuild=[]\nmodes="eager"')
    ran = ulpwatch(tmp_path / "new", "bench", "--against", tmp_path / "old", to=tmp_path / "r")

    kernel, launch = ran["slower_kernel"], ran["slower_launch"]
    assert [(cause.kind, cause.part) for cause in kernel.causes] == [("speed", "forward kernels")]
    assert kernel.timings["forward kernels"].paired.ratio == pytest.approx(4.77 / 4.58, abs=0.01)
    assert [cause.part for cause in launch.causes] == ["forward"]
    assert launch.reason.endswith("since its kernels are no slower")

    [busy] = launch.timings["forward kernels"].kernels
    assert (busy.name, busy.launches) == ("busy(float*)", 1)
    assert busy.seconds == pytest.approx(4.58e-6, rel=0.02)
    assert launch.timings["forward kernels"].bytes_per_second == pytest.approx(1e9, rel=0.02)
    assert "busy(float*)" in ran.out

    # The benchmark before it was profiled, which makes this stand-in's launches ten times slower.
    assert kernel.timings["forward"].median < 0.008
    assert kernel.timings["forward"].paired.ratio < 2


def test_gaps_between_kernels_do_not_count_and_overlaps_count_once():
    call = [Span("a", 0, 4), Span("b", 1, 2), Span("b", 3, 6), Span("a", 10, 11)]
    assert busy_seconds(call) == 7
    listed = [(one.name, one.seconds, one.launches) for one in list_kernels([call] * 3)]
    assert listed == [("a", 5, 2), ("b", 4, 2)]


def test_a_recording_with_missing_launches_is_repeated_and_then_given_up(monkeypatch):
    flushes = [Span("bitwise_not<short>", n, n + 0.1) for n in range(3)]
    own = Span("bitwise_not<bool>", 1.5, 1.6)
    traces = iter([flushes[1:], [own, *flushes], [], [], []])
    monkeypatch.setattr(kernel_timing, "trace", lambda calls, device: next(traces))
    assert kernel_timing.record(lambda: None, 3, torch.device("cpu")) == [[], [own], []]
    with pytest.raises(NotProfiled):
        kernel_timing.record(lambda: None, 3, torch.device("cpu"))
