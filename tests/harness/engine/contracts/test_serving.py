"""The two claims of serving kernels: batch invariance, and replay from a CUDA graph."""

from contextlib import contextmanager
from itertools import pairwise

import pytest
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from support.engine import measure
from ulpwatch import Case
from ulpwatch.engine.probes import stream
from ulpwatch.engine.probes.replays import try_replays


def weighted_sum(splits, **options):
    """The weight's first dimension is as long as the batch, and is none."""

    def op(x, w):
        terms = x[:, :, None] * w
        return sum(sum(part.unbind(1)) for part in terms.chunk(splits(len(x)), 1))

    return lambda: Case(op, torch.mm, (torch.randn(16, 16), torch.randn(16, 4)), **options)


def test_an_op_with_one_order_of_summation_is_batch_invariant():
    measured = measure(weighted_sum(lambda batch: 2, batch_invariant=True))
    assert (measured.status, measured.probes["batch"]) == ("pass", "pass")
    assert {"batch in a batch of 1", "batch in a batch of 257"} <= measured.probed.keys()


@pytest.mark.parametrize(
    ("splits", "size"), [(lambda n: 4 if n < 4 else 1, 1), (lambda n: 1 if n > 64 else 4, 257)]
)
def test_an_op_that_splits_its_sum_by_the_batch_is_not(splits, size):
    assert measure(weighted_sum(splits)).status == "pass"
    reason = measure(weighted_sum(splits, batch_invariant=True)).reason
    assert reason.startswith(f"batch probe: in a batch of {size}, output: row 15 has other bits")


def test_a_case_with_no_batch_cannot_claim_it():
    def make():
        return Case(torch.sum, torch.sum, (torch.randn(4, 4),), batch_invariant=True)

    assert "batch_invariant needs a batch" in measure(make).reason


class Graph(TorchDispatchMode):
    """Stands in for a CUDA graph: it repeats the ops that it saw, on the memory that they had."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        made = func(*args, **(kwargs or {}))
        self.ops.append((func, args, kwargs or {}, made))
        return made

    def replay(self):
        for func, args, kwargs, made in self.ops:
            again = func(*args, **kwargs)
            for old, new in zip(*map(pytree.tree_leaves, (made, again)), strict=True):
                if isinstance(old, torch.Tensor) and not func.is_view:
                    old.copy_(new)


@pytest.fixture
def graphs(monkeypatch):
    @contextmanager
    def capturing(graph):
        with graph:
            yield

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(stream, "probe", try_replays)


def segment_sums(x, offsets):
    places = torch.arange(len(x))
    return ((offsets[:-1, None] <= places) & (places < offsets[1:, None])).to(x.dtype) @ x


def segments_on_the_host(x, offsets):
    return torch.stack([x[a:b].sum(0) for a, b in pairwise(offsets.tolist())])


def scale_on_the_host(x, offsets):
    scale = float(x.abs().max())
    return segment_sums(x / x.abs().max(), offsets) * scale


def prefix_sums(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1)


def prefixes_on_the_host(x, lengths):
    return torch.stack([row[:n].sum() for row, n in zip(x, lengths.tolist(), strict=True)])


@pytest.mark.parametrize(
    ("op", "reference", "numbers", "wrong"),
    [
        (segment_sums, segment_sums, [0, 1, 4, 12], []),
        (segments_on_the_host, segment_sums, [0, 1, 4, 12], ["on new lengths"]),
        (scale_on_the_host, segment_sums, [0, 1, 4, 12], ["on new data"]),
        (prefix_sums, prefix_sums, [3, 8, 5] * 4, []),
        (prefixes_on_the_host, prefix_sums, [3, 8, 5] * 4, ["on new lengths"]),
    ],
)
def test_a_replay_must_be_right_on_new_data_and_new_lengths(graphs, op, reference, numbers, wrong):
    def make():
        return Case(op, reference, (torch.randn(12, 8), torch.tensor(numbers)), cuda_graph=True)

    replays = {
        name.partition("graph")[2].strip(): outcome
        for name, outcome in measure(make).probed.items()
        if name.startswith("stream")
    }
    assert list(replays) == ["", "on new data", "on new lengths"]
    assert [name for name, outcome in replays.items() if outcome != "right"] == wrong
