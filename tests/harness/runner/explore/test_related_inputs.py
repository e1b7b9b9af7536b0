"""Derived inputs that follow from how the arguments relate, and those that could harm a GPU."""

import pytest
import torch
import torch.nn.functional as F

from support.engine import Engine, explore, explored
from ulpwatch import Case
from ulpwatch.engine.variants import meter
from ulpwatch.engine.variants.kinds import stride


def squared_error(is_faulty, reference=None):
    def plain(a, b):
        return (a.float() - b.float()).square().mean((1, 2))

    def op(a, b):
        return (a - b).square().float().mean((1, 2)) if is_faulty else plain(a, b)

    return Case(op, reference or plain, tuple(torch.randint(256, (2, 4, 16, 16)).float()))


def rotated(is_faulty, is_drawn=False):
    angles = torch.randn(1, 8, 32) if is_drawn else torch.arange(256.0).view(1, 8, 32)
    return Case(
        lambda x, cos: x * (cos[:1] if is_faulty else cos)[:, None],
        lambda x, cos: x * cos[:, None],
        (torch.randn(2, 4, 8, 32), angles.cos()),
        structured=["cos"],
    )


def cross_entropy(is_faulty):
    class Loss(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, t):
            ctx.save_for_backward(x, t)
            return F.cross_entropy(x.float(), t)

        @staticmethod
        def backward(ctx, g):
            x, t = ctx.saved_tensors
            p = x.float().softmax(-1)
            p = p.to(x.dtype).float() if is_faulty else p
            return (p - F.one_hot(t, p.shape[1])) * g / len(t), None

    args = torch.randn(9, 1000).bfloat16().requires_grad_(), torch.randint(1000, (9,))
    return Case(Loss.apply, lambda x, t: F.cross_entropy(x.float(), t), args)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (squared_error, "dtype all=uint8"),
        (rotated, "broadcast cos[0]=widened"),
        (lambda is_faulty: rotated(is_faulty, is_drawn=True), "broadcast cos[0]=widened"),
        (cross_entropy, "target x[t]=certain"),
    ],
)
def test_each_kind_passes_an_honest_op_and_catches_a_broken_one(make, name):
    assert explore(lambda: make(False), name) == {name: "right"}
    assert explore(lambda: make(True), name) == {name: "wrong"}


def test_no_integers_are_given_where_the_reference_wraps_too():
    def wrapping(a, b):
        return (a - b).square().float().mean((1, 2))

    assert explore(lambda: squared_error(False, wrapping), "uint8") == {}


def test_an_op_need_not_take_empty_rows_but_an_empty_batch_counts():
    def op(x):
        return (x - x.amax(-1, keepdim=True)).softmax(-1).view(len(x), -1)

    found = explore(lambda: Case(op, lambda x: x.softmax(-1), (torch.randn(6, 10),)), "]=0")
    assert found == {"size x[0]=0": "refused"}


def asserting(table, index):
    if index.numel() and not -len(table) <= index.min() <= index.max() < len(table):
        raise RuntimeError("CUDA error: device-side assert triggered")
    return table[index]


def gather(reference):
    return lambda: Case(lambda x, i: x[i], reference, (torch.randn(24, 8), torch.randint(24, (6,))))


def test_a_reference_that_asserts_loses_no_input():
    plain = explore(gather(lambda table, index: table[index.long()]))
    assert explore(gather(asserting)) == plain and len(plain) > 30


def test_an_index_is_tried_on_the_cpu_before_the_device_sees_it(monkeypatch):
    table, reached = torch.randn(4, 2), []

    class Device(meter.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is torch.ops.aten.index.Tensor and args[0] is table:
                reached.append(int(args[1][0]))
            return func(*args, **(kwargs or {}))

    monkeypatch.setattr(meter, "is_on_a_gpu", lambda tensor: tensor is table)
    inside, outside = torch.tensor([3]), torch.tensor([4])
    with Device(), meter.Meter(1e9):
        table[inside]
        with pytest.raises(IndexError):
            table[outside]
    assert reached == [3]


def test_a_stride_that_the_machine_cannot_spare_is_named(monkeypatch):
    def refuse(*_):
        raise OSError

    monkeypatch.setattr(stride.mmap, "mmap", refuse)
    found = explored(Engine(gather(lambda table, index: table[index]), "stride"))
    assert "stride table=2^31: the machine cannot spare 8 GiB" in found.notes[-1]
