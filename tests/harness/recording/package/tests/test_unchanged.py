"""Each of these passes under bare pytest, and could be broken by a careless recorder."""

import weakref

import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode


def count_close(x, y):
    return torch.isclose(x, y).sum() + x.isclose(y).sum()


def test_random_stream_graph_and_lifetime():
    x = torch.randn(20_000, requires_grad=True)
    y, state, saved = x * 2, torch.get_rng_state(), []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        assert torch.allclose(y, x + x)
    assert (saved, y._version) == ([], 0)
    assert torch.equal(torch.get_rng_state(), state)
    reference = weakref.ref(y)
    del y
    assert reference() is None


def test_compiled():
    x = torch.ones(3)
    assert torch.compile(count_close, backend="eager", fullgraph=True)(x, x) == 6

    @torch.compile(backend="eager")
    def compare(x):
        assert_close(x + 1, 1 + x)
        return x * 2 if torch.allclose(x, x) else x

    assert compare(x).tolist() == [2, 2, 2]


def checked(x, y, size: int):
    torch.add(x, y)
    assert abs(x.numel() - size) < 1 and size + 1 == 4
    return x - y


def test_a_function_with_comparisons_is_compiled_whole():
    x = torch.ones(3)
    for compiled in (
        torch.compile(checked, backend="eager", fullgraph=True),
        torch.jit.script(checked),
    ):
        assert not compiled(x, x, 3).any()


def test_scripted_and_traced():
    x = torch.ones(2, 3)
    assert torch.jit.script(count_close)(x, x) == 12
    assert torch.fx.symbolic_trace(count_close)(x, x) == 12


def test_a_subclass_that_implements_allclose():
    class Packed(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            if func is torch.allclose:
                return "its own"
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.ones(3).as_subclass(Packed)
    assert torch.allclose(x, x) == "its own"
    assert x.allclose(x) is True
    assert torch.isclose(x, x).all()


def test_a_mode_sees_only_the_comparison():
    seen = []

    class Log(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.__name__)
            return func(*args, **(kwargs or {}))

    x = torch.ones(1000)
    with Log():
        assert torch.allclose(x, x)
    assert seen == ["allclose.default"]


def test_unusual_tensors():
    for x in (
        torch.eye(3).to_sparse(),
        torch.empty(0),
        torch.empty(3, device="meta"),
        torch.tensor([float("inf"), float("nan")]),
        torch.full((200,), 1e308, dtype=torch.float64),
        torch.ones(200, dtype=torch.complex64).conj(),
        torch.ones(9000).to(torch.float8_e4m3fn),
        torch.ones(9000, dtype=torch.bool),
    ):
        assert_close(x, x, equal_nan=True)
