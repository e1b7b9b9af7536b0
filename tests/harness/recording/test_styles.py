"""Which operations of a test are taken for comparisons. Each snippet runs as a rewritten test."""

import ast
import builtins
import math
import pickle
import textwrap
import unittest

import numpy as np
import pytest
import torch
from torch.testing._internal.two_tensor import TwoTensor

from ulpwatch.engine.recording.call_sites import CallSites
from ulpwatch.engine.recording.recorder import Recorder, Replacement
from ulpwatch.engine.recording.rewriting import watched
from ulpwatch.engine.recording.watching import Hook

OFF = 2**-10


# These stand for the package's functions, as they are not rewritten.
def error_ratio(x, y):
    return ((x - y).norm() / x.norm()).item()


def verify(label, x, wanted, got):
    ratio = error_ratio(wanted.float(), got.float())
    assert ratio < 0.01, label


def decibels(x, y):
    return 20 * torch.log10(x.norm() / (x - y).norm())


def agree(x, y):
    return bool(((x - y).abs() < 0.01).all())


def launch(x, out):
    assert x.shape == out.shape and x.stride(0) == out.stride(0)
    if not laid_out_alike(x, out):
        raise ValueError("another layout")


def laid_out_alike(x, y):
    return x.stride() == y.stride()


class Packed(TwoTensor):
    def dequantize(self):
        return self.a + self.b


@pytest.fixture
def run(monkeypatch, tmp_path):
    """Gives the assertions that a test's body records, in which `b` is `a` plus `OFF`."""
    file = tmp_path / "test_snippet.py"
    recorder = Recorder(CallSites(lambda name: name == str(file)))
    monkeypatch.setattr(builtins, "@ulpwatch", Hook(recorder), raising=False)
    a = torch.arange(1, 65).reshape(8, 8) / 32

    def run(body):
        if not file.exists():
            file.write_text("def test():\n" + textwrap.indent(textwrap.dedent(body), "    "))
            names = {**globals(), "a": a, "b": a + OFF, "noise": a.mul(99).sin(), "math": math}
            names |= {"np": np, "self": unittest.TestCase()}
            source = file.read_bytes()
            exec(compile(watched(ast.parse(source), source), file, "exec"), names)
            run.test = names["test"]
        recorder.clear()
        recorder.on = True
        run.test()
        return recorder.recorded(failed=False).outputs

    run.recorder = recorder
    return run


STYLES = {
    "verify('o', noise, a, b)": "verify('o', noise)",
    "verify('o', got=b, wanted=a, x=noise)": "verify('o', b)",
    "def assert_close(step, x, y): pass\nassert_close(1, a, b)": "assert_close(1, a)",
    "assert agree(a, b)": "agree(a, b)",
    "assert (a - b).abs().max().item() <= 2 * (a - noise).abs().max().item()": "a - b",
    "assert (b - a).max() < 0.01": "b - a",
    "assert torch.all(torch.abs(a.sub(b)) < 0.01 + 0.01 * b.abs())": "sub(a, b)",
    "d = a - b\nassert (d * d).mean().sqrt() < 0.01": "a - b",
    "d = a - noise\nd = a - b\nassert d.norm() < 1": "a - b",
    "es = []\nfor _ in 'ab': es.append((a - b).abs().mean())\nassert sum(es) / 2 < 1": "a - b",
    "es, k = {}, 0\nes[k] = (a - b).abs().max(0)[0]\nassert es[k].max() < 1": "a - b",
    "assert max((x - y).abs().max() for x, y in zip(a, b)) < 0.01": "x - y",
    "assert 20 * torch.log10(a.norm() / (a - b).norm()) > 40": "a - b",
    "sqnr = decibels(a, b)\nself.assertGreater(sqnr, 40)": "decibels(a, b)",
    "assert error_ratio(a, b) < 0.01": "error_ratio(a, b)",
    "assert torch.cosine_similarity(a, b).min() > 0.99": "cosine_similarity(a, b)",
    "assert torch.nn.functional.mse_loss(a, b) < 0.01": "mse_loss(a, b)",
    "assert 1 - 2 * (a * b).sum() / (a * a + b * b).sum() < 1e-3": "a * b",
    "assert ((a - b).abs() > 0.01).float().mean() < 0.1": "a - b",
    "bad = ((a - b).abs() > 0.01).sum().item()\nassert bad == 0": "a - b",
    "if (a - b).abs().max() > 0.01: pytest.fail('far')": "a - b",
    "def loss(): return (a - b).abs().max()\nassert loss() < 0.01": "a - b",
    "def check(x, y):\n  assert (x - y).abs().max() < 0.01\ncheck(a, b)": "check(a, b)",
    "np.allclose(a.numpy(), b.numpy())": "allclose(a.numpy(), b.numpy())",
    "x, y = a.numpy(), b.numpy()\nassert np.linalg.norm(x - y) < 1": "x - y",
    "np.testing.assert_array_almost_equal(a, b, 2)": "assert_array_almost_equal(a, b)",
    "assert abs(b[0, 0].item() - 1 / 32) < 0.01": "b[0, 0].item() - 1 / 32",
    "assert math.isclose(1.0, 1 + OFF, abs_tol=0.01)": "isclose(1.0, 1 + OFF)",
    "self.assertAlmostEqual(1.0, 1 + OFF, 2)": "assertAlmostEqual(1.0, 1 + OFF)",
    "near = pytest.approx([1], abs=0.01)\nassert [1 + OFF] == near": "[1 + OFF] == near",
    "x, y = TwoTensor(a, a), TwoTensor(b, b)\nassert (x - y).abs().max() < 1": "x - y",
}


@pytest.mark.parametrize(("body", "name"), STYLES.items())
def test_each_style_records_the_distance_between_its_sides(run, body, name):
    [output] = run(body)
    assert (output.name, output.missed, output.differs) == (name, 0, False)
    assert output.rms * output.unit == pytest.approx(OFF)


def test_a_quantised_subclass_is_read_as_its_values(run):
    [output] = run("def assert_same_close(x, y): pass\nassert_same_close(Packed(a / 2, a / 2), b)")
    assert output.rms * output.unit == pytest.approx(OFF)


@pytest.mark.parametrize(
    "body",
    [
        "assert torch.equal(a, a.clone())",
        "assert a.equal(a.clone())",
        "assert (a == a.clone()).all()",
        "assert not (a != a.clone()).any()",
        "assert (a.long() != a.long()).sum() == 0",
        "assert a.sum().item() == 65",
        "assert torch.tensor(0.1) == 0.1",
        "self.assertEqual(a.tolist(), a.tolist())",
    ],
)
def test_an_exact_comparison_has_no_tolerance(run, body):
    [output] = run(body)
    assert (output.budget, output.missed) == (0, 0)


@pytest.mark.parametrize(
    "body",
    [
        "assert (a - a.mean(-1, keepdim=True)).abs().max() < 9",
        "x = a - b\nassert torch.softmax(x, 0).max() < 9",
        "loss = (a.clone().requires_grad_() - b).square().mean()\nloss.backward()\nassert loss > 0",
        "loss = (a * b).sum()\nassert loss.isfinite() and loss > 0",
        "assert torch.nn.functional.mse_loss(a, b) >= 0",
        "assert torch.add(a, b).max() < 9 and torch.broadcast_tensors(a, b)[0].max() < 9",
        "assert (a - b).abs().max() > 1e-6",
        "assert not ((a - b).abs() < 1e-6).all()",
        "assert (a - b <= 0).all()",
        "d = (a - b).abs()\nassert d[a > 1].max() < 1 and (d * (a > 1)).max() < 1",
        "d = (a - b).abs()\nd[a > 1] = 0\nassert d.max() < 1",
        "assert not torch.equal(a, b) and not np.allclose(a, b) and (a != b).any()",
        "with pytest.raises(AssertionError): assert (a - b).abs().max() < 1e-6",
        "with pytest.raises(AssertionError): verify('o', a, a, noise)",
        "self.assertNotEqual(a.sum(), b.sum())",
        "assert (a == 1).any() and (a == 1).sum() < 9",
        "assert (a.argmax(0) == b.argmax(0)).float().mean() > 0.9",
        "start, end = 100.0, 100.5\nassert end - start < 5",
        "assert a.shape == b.shape and a.ndim + 1 == 3 and [1, 2] == [1, 2]",
        "launch(a, b)\nassert laid_out_alike(a, b)",
        "print((a - b).abs().max())\nassert a.any(), (a - b).abs().max()",
        "def jit(f): return f\n@jit\ndef f(): assert (a - b).abs().max() < 1\nf()",
    ],
)
def test_what_checks_no_closeness_is_not_recorded(run, body):
    assert run(body) == ()


@pytest.mark.parametrize(
    "body", ["assert torch.nn.functional.mse_loss(a, noise) < 9", "assert torch.dist(a, b) > 1e-6"]
)
def test_a_measure_of_unrelated_values_or_of_a_wanted_difference_is_set_apart(run, body):
    assert [output.differs for output in run(body)] == [True]


def test_a_helper_with_both_tolerances_is_one_assertion_and_is_numbered_first(run):
    outputs = run("""
        def assert_all_close(x, y, rtol=0, atol=0.01):
            assert (x - y).abs().max() < atol and (x - y).abs().mean() < atol
        def assert_both(x, y):
            assert torch.equal(x, x)
            assert_all_close(x, y)
        assert_both(a, b)
    """)
    assert [(x.name, x.budget * x.unit) for x in outputs] == [
        ("assert_both(a, b)", pytest.approx(0.01)),
        ("assert_both(a, b) #2", 0),
    ]


def test_pytests_message_does_not_show_the_hook(run):
    with pytest.raises(AssertionError) as raised:
        run("x = 1.5\nassert math.hypot(x, x) < 9 and abs(x - 1) == 2")
    assert "0.5 = abs((1.5 - 1))" in str(raised.value)
    assert run.recorder.recorded(failed=True).failed_at == "abs(x - 1) == 2"


@pytest.mark.parametrize(
    "body",
    [
        "verify('o', noise, a, got=b)",
        "assert (a - b).abs().max() < 0.01",
        "assert a.equal(a)",
        "assert np.allclose(a.numpy(), b.numpy(), atol=0.01)",
        "assert 1.0 == pytest.approx(1.0)",
    ],
)
@pytest.mark.parametrize("side", [0, 1])
def test_a_side_can_be_replaced_before_the_test_sees_it(run, body, side):
    run("assert (a - a).abs().max() < 9\n" + body)
    *_, origin = run.recorder.origins().values()
    assert origin.inner[1] == origin.outer[1] == 3
    run.recorder.replacement = Replacement(origin.key, side, torch.zeros_like)
    with pytest.raises(AssertionError):
        run(body)
    assert run.recorder.replacement.count == 1


def test_the_hook_is_pickled_as_one_that_needs_no_ulpwatch(run):
    pickled = pickle.dumps(Hook(run.recorder))
    hook = pickle.loads(pickled)
    assert b"ulpwatch" not in pickled
    assert (hook.operator("-", "")(3, 1), hook.call(max, "")(3, 1)) == (2, 3)
