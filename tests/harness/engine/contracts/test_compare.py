"""`compare` changes what is compared, and leaves gradients and probes in force."""

import pytest
import torch

from support.engine import explore, measure
from ulpwatch import Case
from ulpwatch.engine.bench.run import run_benchmark


def suggested(measured):
    [line] = [note.partition("compare=")[2] for note in measured.notes if "compare=" in note]
    return eval(line)


class Reversed(torch.autograd.Function):
    """Top-k from the smallest up. `fault` spoils it in one way."""

    @staticmethod
    def forward(ctx, x, fault):
        values, indices = (t.flip(-1) for t in x.topk(5))
        values, indices = (t[:, :4] if fault == "fifth" else t[:, 1:] for t in (values, indices))
        ctx.indices, ctx.shape, ctx.fault = indices, x.shape, fault
        ctx.mark_non_differentiable(indices)
        return values.clone(), indices

    @staticmethod
    def backward(ctx, g, _):
        if ctx.fault == "strides":
            g = g.as_strided(g.shape, (4, 1)) if 0 not in g.stride() else g
        g = g.flip(-1) if ctx.fault == "gradient" else g
        return g.new_zeros(ctx.shape).scatter(1, ctx.indices, g), None


def unordered(fault="", **options):
    def make():
        x = torch.randn(512, 16, requires_grad=True)
        return Case(Reversed.apply, lambda x, _: tuple(x.topk(4)), (x, fault), **options)

    return make


def by_index(out):
    return [x.gather(-1, out[1].argsort(-1)) for x in out]


def test_an_unordered_result_fails_with_the_line_that_makes_it_pass():
    failed = measure(unordered())
    assert failed.status == "fail"
    assert measure(unordered(compare=suggested(failed))).status == "pass"


@pytest.mark.parametrize(
    ("fault", "name"), [("fifth", "output[0]"), ("gradient", "grad of x"), ("strides", "gradients")]
)
def test_a_fault_beside_it_is_caught(fault, name):
    assert measure(unordered(fault, compare=by_index)).faults[0] == name


def test_a_wrong_result_is_offered_no_compare():
    assert not any("compare" in note for note in measure(unordered("fifth")).notes)


@pytest.mark.parametrize("mode", ["export", "joint"])
def test_other_modes_send_gradients_back_through_it(mode):
    def case(scale):
        x = torch.randn(512, 16, requires_grad=True)
        op = lambda x: (x * scale - (x * (scale - 1)).detach()).flip(-1)  # noqa: E731
        return Case(op, lambda x: x * 1, (x,), compare=lambda out: out.sort(-1).values)

    assert measure(lambda: case(1.0), mode).status == "pass"
    assert measure(lambda: case(2.0), mode).faults == ("grad of x",)


def padded(rows_written=100, **options):
    def op(x, used):
        out = torch.empty_like(x)
        out[: min(used, rows_written)] = x[: min(used, rows_written)] * 2
        return out

    def plain(x, used):
        return torch.cat([x[:used] * 2, torch.zeros_like(x[used:])])

    return lambda: Case(op, plain, (torch.randn(128, 32), 100), **options)


def test_undefined_padding_is_cut_off_and_an_unwritten_row_before_it_is_caught():
    compare = suggested(measure(padded()))
    outcomes = explore(padded(compare=compare), only="used")
    assert "wrong" not in outcomes.values()
    assert measure(padded(99, compare=compare)).status == "fail"


def test_a_compare_that_drops_the_gradient_says_so():
    measured = measure(unordered("gradient", compare=lambda out: by_index(out)[1]))
    assert "forward only: what compare gives carries no gradient" in measured.notes


def test_a_compare_that_raises_is_named():
    assert "compare raised TypeError" in measure(unordered(compare=lambda a, b: a)).reason


def test_a_benchmark_times_the_op_itself_in_both_directions():
    measured = measure(unordered(compare=lambda out: by_index(out)[0]), run=run_benchmark)
    assert (measured.status, list(measured.timings)) == ("pass", ["forward", "backward"])
