"""An error gets one verdict: on the case's own input, in a probe and on a derived input."""

import pytest
import torch
import torch.nn.functional as F

from support.engine import Engine, explore, explored, measure
from ulpwatch import Case
from ulpwatch.engine.judge import variants
from ulpwatch.engine.reference import subsample
from ulpwatch.engine.variants import inputs
from ulpwatch.report import Result
from ulpwatch.verdict.compare import compare_result

SOFTMAX = torch.nn.Softmax(-1)
ODD_WIDTHS = [f"size x[1]={width}" for width in (1, 3, 17, 33, 257, 1025)]


def off_by(epsilons, where, shape=(8, 128), dtype=torch.float32):
    """A doubling whose relative error is so many epsilons on the inputs that `where` accepts."""

    def op(x):
        error = epsilons * torch.finfo(dtype).eps if where(x) else 0
        return (2 * x.double() * (1 + error)).to(x.dtype)

    return lambda: Case(op, lambda x: 2 * x, (torch.randn(shape, dtype=dtype),))


def is_odd(x):
    return x.shape[-1] % 2


@pytest.mark.parametrize(
    ("epsilons", "ulps", "outcome"),
    [(10, 6, "right"), (62, 37, "wrong"), (155, 92, "wrong"), (415, 246, "wrong")],
)
def test_an_error_gets_one_verdict_wherever_it_shows(epsilons, ulps, outcome):
    own = measure(off_by(epsilons, lambda x: True))
    assert own.outputs[0].rms == pytest.approx(ulps, rel=0.05)
    assert own.status == ("fail" if outcome == "wrong" else "pass")

    derived = explore(off_by(epsilons, is_odd), "size x[1]")
    assert [derived[name] for name in ODD_WIDTHS] == [outcome] * len(ODD_WIDTHS)
    assert derived["size x[1]=256"] == "right"

    strided = measure(off_by(epsilons, lambda x: not x.is_contiguous()))
    assert (strided.status, strided.probed["layout with x transposed"]) == (own.status, outcome)


def test_a_ratio_is_the_error_over_its_limit():
    measured = explored(Engine(off_by(155, is_odd), "size x[1]"))
    assert measured.ratios["size x[1]=257"] == pytest.approx(92 / 16, rel=0.05)
    outcomes = measured.derived | measured.probed
    assert {name for name, ratio in measured.ratios.items() if ratio > 1} == {
        name for name, outcome in outcomes.items() if outcome == "wrong"
    }


def sums_off_by(epsilons):
    def op(x):
        error = epsilons * torch.finfo(x.dtype).eps if is_odd(x) else 0
        return x.flip(-1).sum(-1) * (1 + error)

    return lambda: Case(op, lambda x: x.sum(-1), (torch.randn(300, 64),))


@pytest.mark.parametrize("epsilons", [0, 0.2, 1, 4, 30, 100])
@pytest.mark.parametrize("kind", ["float32", "bfloat16", "sum"])
def test_the_shortcut_never_gives_a_lower_ratio_than_the_judge(monkeypatch, kind, epsilons):
    make = sums_off_by(epsilons)
    if kind != "sum":
        make = off_by(epsilons, is_odd, dtype=getattr(torch, kind))
    quick = explored(Engine(make, "size x[1]=3"))
    monkeypatch.setattr(inputs, "CLEARED", -1)
    monkeypatch.setattr(variants, "CLEARED", -1)
    full = explored(Engine(make, "size x[1]=3"))
    assert quick.derived == full.derived
    for name in ("size x[1]=3", "size x[1]=33"):
        assert quick.ratios[name] >= full.ratios.get(name, 0)


def test_a_derived_input_of_a_large_case_is_judged(monkeypatch):
    for name, value in {"LARGE": 2**12, "EVEN": 2**10, "WORST": 2**8}.items():
        monkeypatch.setattr(subsample, name, value)
    derived = explore(off_by(1000, is_odd, shape=(64, 128)), "size x[1]")
    assert (derived["size x[1]=257"], derived["size x[1]=256"]) == ("wrong", "right")


def test_a_long_sum_may_be_sequential_but_not_in_a_narrow_type():
    def summing(accumulator):
        def op(x):
            if len(x) <= 64:
                return x.sum(0)
            rows = torch.zeros(len(x), dtype=torch.int64)
            total = x.new_zeros(1, x.shape[1], dtype=accumulator)
            return total.index_add(0, rows, x.to(accumulator))[0].to(x.dtype)

        return lambda: Case(op, lambda x: x.sum(0), (torch.rand(64, 16),))

    assert explore(summing(torch.float32), "x[0]=65552") == {"size x[0]=65552": "right"}
    assert explore(summing(torch.float16), "x[0]=65552") == {"size x[0]=65552": "wrong"}


def softmax_by_hand(scores):
    weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
    return weights / weights.sum(-1, keepdim=True)


def packed_attention(softmax, heads, scale_of_gradient=1.0):
    def parts(x):
        return [y.unflatten(-1, (heads, -1)).transpose(0, 1)[None] for y in x.chunk(3, -1)]

    def plain(x):
        q, k, v = parts(x)
        scores = q @ k.mT / q.shape[-1] ** 0.5
        future = torch.ones_like(scores, dtype=torch.bool).triu(1)
        return softmax(scores.masked_fill(future, -torch.inf)) @ v

    def fused(x):
        y = F.scaled_dot_product_attention(*parts(x), is_causal=True)
        if x.mean() < -10:
            y.register_hook(lambda gradient: gradient * scale_of_gradient)
        return y

    return lambda: Case(fused, plain, (torch.randn(48, 192, requires_grad=True),))


@pytest.mark.parametrize(("softmax", "heads"), [(SOFTMAX, 1), (SOFTMAX, 8), (softmax_by_hand, 2)])
def test_fused_attention_on_one_packed_tensor_is_never_wrong(softmax, heads):
    measured = explored(Engine(packed_attention(softmax, heads)))
    assert (measured.status, measured.derived["value x=far-negative"]) == ("pass", "right")
    assert "wrong" not in (measured.derived | measured.probed).values()


def test_large_scores_do_not_excuse_a_wrong_gradient():
    make = packed_attention(SOFTMAX, 1, scale_of_gradient=1.5)
    assert explore(make, "far-negative") == {"value x=far-negative": "wrong"}


def with_a_stray_element(value, dtype):
    def op(x):
        y = 2 * x
        if is_odd(x) and x.shape[-1] > 1000:
            y[-1, -8:] = value
        return y

    return lambda: Case(op, lambda x: 2 * x, (torch.randn(8, 128, dtype=dtype),))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("later", [1e30, torch.nan])
def test_what_stray_memory_happens_to_hold_is_no_loss(dtype, later):
    old, new = (explored(Engine(with_a_stray_element(x, dtype), "=1025")) for x in (0, later))
    assert new.ratios["size x[1]=1025"] > 100 * old.ratios["size x[1]=1025"] > 100
    assert not compare_result(new, Result.of(old)).newly_wrong


def test_a_wrong_input_that_loses_its_last_digits_is_a_loss():
    makers = off_by(6, is_odd, dtype=torch.bfloat16), with_a_stray_element(1e30, torch.bfloat16)
    old, new = (explored(Engine(make, "x[1]=1025")) for make in makers)
    assert old.derived == new.derived == {"size x[1]=1025": "wrong"}
    assert "its error rose" in compare_result(new, Result.of(old)).reason


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.bool])
def test_a_tail_that_is_left_unwritten_is_wrong_on_a_large_input_too(dtype):
    def op(x):
        y = torch.empty(x.shape, dtype=dtype)
        y[:65535] = 0
        return y

    def make():
        return Case(op, lambda x: torch.zeros_like(x, dtype=dtype), (torch.randn(16, 160),))

    assert explore(make, "x[0]=65552") == {"size x[0]=65552": "wrong"}


def nans(x):
    return (2 * x).where(torch.tensor(not is_odd(x)), torch.nan)


@pytest.mark.parametrize("op", [nans, torch.sin], ids=["nan", "as-on-its-own-input"])
def test_a_fault_that_no_room_could_mend_gets_no_full_spread(monkeypatch, op):
    def make():
        return Case(op, lambda x: 2 * x, (torch.randn(8, 128),))

    def spread_on(sample, seen):
        widths.add(sample.leaves[0].shape[-1])
        return expect(sample, seen)

    widths, expect = set(), variants.expect
    monkeypatch.setattr(variants, "expect", spread_on)
    quick = explored(Engine(make, "size x[1]"))
    assert "wrong" in quick.derived.values() and widths <= {128}
    monkeypatch.setattr(variants.Ordinary, "_surely_wrong", lambda self, found: set())
    thorough = explored(Engine(make, "size x[1]"))
    assert 33 in widths
    assert (quick.derived, quick.findings) == (thorough.derived, thorough.findings)
