"""On a tie any of the tied answers is right, and no other is."""

import pytest
import torch
import torch.nn.functional as F

from support.engine import changed, measure
from ulpwatch import Case

QUICK = {"skip_probes": ("layout", "magnitude", "memory", "gradients", "opcheck", "nan")}


def first_top(x):
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return values[:, :4], indices[:, :4].int()


def last_top(x):
    values, indices = first_top(x.flip(-1))
    return values, x.shape[1] - 1 - indices


def top(op, reference=first_top, grad=True, **options):
    """A fifth of the values are zero and few others differ, so most rows have wide ties."""

    def make():
        x = (torch.randn(512, 32) * 2).round().clamp(max=0 if grad is None else 3) / 3
        return Case(op, reference, (x.requires_grad_(bool(grad)),), **QUICK | options)

    return make


@pytest.mark.parametrize("grad", [True, None])
def test_top_k_may_break_wide_ties_in_its_own_way(grad):
    result = changed(top(first_top, grad=grad), top(last_top, grad=grad))
    assert (result.status, result.change) == ("pass", "changed")


def repeats(x):
    values = first_top(x)[0]
    return values, (x[:, None] == values[..., None]).int().argmax(-1).int()


def on_ties(index):
    def op(x):
        values, indices = first_top(x)
        return values, indices.masked_fill((x[:, None] == values[..., None]).sum(-1) > 1, index)

    return op


def one_untied(x):
    values, indices = first_top(x)
    indices[7, 3] = x[7].argmin()
    return values, indices


@pytest.mark.parametrize("op", [repeats, on_ties(-1), on_ties(32), one_untied])
def test_an_index_that_is_repeated_out_of_range_or_not_tied_is_wrong(op):
    assert "output[1]" in measure(top(op, grad=False)).faults


def test_the_gradient_must_go_to_the_index_that_the_op_chose():
    assert measure(top(lambda x: (first_top(x)[0], last_top(x)[1]))).faults[0] == "grad of x"


def test_exact_holds_a_sort_to_the_references_order():
    def sort(**options):
        op = lambda k: len(k) - 1 - k.flip(0).argsort(stable=True)  # noqa: E731
        reference = lambda k: k.argsort(stable=True)  # noqa: E731
        return lambda: Case(op, reference, (torch.randint(8, (4096,)),), **QUICK | options)

    assert measure(sort()).status == "pass"
    assert measure(sort(exact=True)).status == "fail"


@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("keep", [True, False])
def test_argmax_may_take_any_maximum_along_any_dimension(dim, keep):
    def case(op):
        x = torch.randint(3, (12, 20, 16))
        return Case(op, lambda x: x.argmax(dim, keepdim=keep), (x,), **QUICK)

    def last(x):
        return x.shape[dim] - 1 - x.flip(dim).argmax(dim, keepdim=keep)

    assert measure(lambda: case(last)).status == "pass"
    assert measure(lambda: case(lambda x: (last(x) + 1) % x.shape[dim])).status == "fail"


def test_indices_are_followed_into_an_output_argument():
    def into(choose):
        return lambda ids, x: ids.copy_(choose(x)[1]) is None

    def make():
        args = torch.zeros(512, 4, dtype=torch.int32), torch.randint(4, (512, 32)).float()
        return Case(into(last_top), into(first_top), args, **QUICK)

    assert measure(make).status == "pass"


def scaled(x, top, inverse=False):
    scale = x.float().abs().amax(-1, keepdim=True) / top
    return x.float() * (1 / scale) if inverse else x.float() / scale


def nibbles(x):
    q = (x.round() + 8).to(torch.uint8)
    return q[:, ::2] | (q[:, 1::2] << 4)


def away(x):
    return (x.abs() + 0.5).floor() * x.sign()


def beyond(x):
    return x.round() + 2 * (x % 1 == 0.5)


@pytest.mark.parametrize(
    ("op", "reference", "status"),
    [
        (lambda x: nibbles(scaled(x, 7, True)), lambda x: nibbles(scaled(x, 7)), "pass"),
        (lambda x: nibbles(away(scaled(x, 7))), lambda x: nibbles(scaled(x, 7)), "pass"),
        (
            lambda x: nibbles(scaled(x, 7)).masked_fill(scaled(x, 7)[:, ::2] % 1 == 0.5, 0),
            lambda x: nibbles(scaled(x, 7)),
            "fail",
        ),
        (lambda x: away(x.float() * 8).char(), lambda x: (x * 8).round().char(), "pass"),
        (lambda x: beyond(x * 8).char(), lambda x: (x * 8).round().char(), "fail"),
        (lambda x: away(x.float() * 8), lambda x: (x.float() * 8).round(), "pass"),
        (lambda x: beyond(x.float() * 8), lambda x: (x.float() * 8).round(), "fail"),
    ],
)
def test_a_quantiser_may_round_a_tie_either_way_and_no_further(op, reference, status):
    measured = measure(lambda: Case(op, reference, (torch.randn(512, 32).bfloat16(),), **QUICK))
    assert measured.status == status, measured.reason


@pytest.mark.parametrize(("half", "narrow"), [(127.5, torch.float16), (7.5, torch.bfloat16)])
def test_a_maximum_that_always_lies_on_a_tie_hides_no_other_loss(half, narrow):
    def grid(w):
        step = w.abs().amax(-1, keepdim=True) / half
        return (w / step).round().clamp(-half - 0.5, half - 0.5) * step

    def case(dtype):
        op = lambda x, w: F.linear(x.to(dtype).float(), grid(w))  # noqa: E731
        reference = lambda x, w: F.linear(x, grid(w))  # noqa: E731
        return lambda: Case(op, reference, (torch.randn(64, 128), torch.randn(128, 128)), **QUICK)

    assert changed(case(torch.float32), case(narrow)).newly_wrong
