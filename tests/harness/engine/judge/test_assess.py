"""What passes and what fails, from an op and its reference to a verdict, in this process."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from ulpwatch import Case
from ulpwatch.engine.calls.observe import observe
from ulpwatch.engine.calls.program import eager_program
from ulpwatch.engine.cases.grid import expand
from ulpwatch.engine.judge.assess import assess
from ulpwatch.engine.reference.draws import Draws
from ulpwatch.suite import Declaration

INEXACT = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INEXACT += [torch.complex64, torch.complex128]


def assessed(op, reference, make, seed=0, **options):
    """`make` draws the op's one argument."""

    def build():
        return Case(op, reference, args=(make(),), **options)

    [spec] = expand(Declaration("check", build, {}), "suite.py")
    with torch.random.fork_rng():
        draws = Draws(spec, torch.device("cpu"), seed)
        seen = [(sample, observe(eager_program(sample), sample)) for sample in draws.pooled]
        return assess([(one, draws.expected(sample, one)) for sample, one in seen])


def normal(dtype):
    return lambda: torch.randn(3000, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("dtype", INEXACT)
def test_a_product_passes_and_one_that_is_200_eps_off_fails(dtype):
    off = 1 + 200 * torch.finfo(dtype).eps
    assert assessed(lambda x: x * x, torch.square, normal(dtype)).faults == {}
    found = assessed(lambda x: x * x * off, torch.square, normal(dtype))
    assert list(found.faults) == ["output", "grad of x"]


@given(st.sampled_from(INEXACT[1:4]), st.integers(1, 300), st.integers(0, 2**31))
@settings(derandomize=True, database=None, deadline=None, max_examples=15)
def test_the_order_of_a_sum_is_never_a_fault(dtype, length, seed):
    def backwards(x):
        return x.flip(1).float().cumsum(1)[:, -1].to(x.dtype)

    found = assessed(backwards, lambda x: x.sum(1), lambda: torch.randn(64, length).to(dtype), seed)
    assert found.faults == {}


def test_a_sum_that_is_accumulated_in_bfloat16_fails():
    def narrow(x):
        return sum(x.unbind(1))

    found = assessed(narrow, lambda x: x.sum(1), lambda: torch.rand(64, 512).bfloat16())
    assert "over its budget" in found.faults["output"]


def test_integers_and_bools_are_compared_exactly():
    found = assessed(lambda x: x | 1, torch.clone, lambda: torch.full((3000,), 2**62))
    assert (
        "is 4611686018427387905, and the reference has 4611686018427387904"
        in found.faults["output"]
    )
    found = assessed(lambda x: x >= 5, lambda x: x > 5, lambda: torch.randint(10, (3000,)))
    assert "elements differ" in found.faults["output"]


def test_overflow_is_right_and_saturating_instead_is_wrong():
    def large():
        return torch.cat([torch.randn(3000) * 200, torch.tensor([0, torch.inf, torch.nan])]).half()

    assert not assessed(lambda x: (x * x, x.log()), lambda x: (x.square(), x.log()), large).faults
    found = assessed(lambda x: (x * x).clamp(max=65504), torch.square, large)
    assert "disagree about NaN or Inf" in found.faults["output"]


def test_an_exact_case_allows_no_second_rounding():
    third = (lambda x: x * (1 / 3), lambda x: x / 3, lambda: torch.randn(3000))
    assert not assessed(*third).faults
    assert "elements differ" in assessed(*third, exact=True).faults["output"]


@pytest.mark.parametrize(
    ("factor", "budget", "passes"),
    [(1.0001, None, False), (1.0001, 1000, True), (1.000001, None, True), (1.000001, 1, False)],
)
def test_a_declared_budget_replaces_the_derived_one(factor, budget, passes):
    found = assessed(lambda x: x * factor, torch.clone, lambda: torch.randn(3000), budget=budget)
    assert bool(found.faults) != passes


def test_one_wrong_fp8_element_is_found_and_located():
    def one_zeroed(x):
        return x.index_fill(0, torch.tensor([7]), 0).to(torch.float8_e4m3fn)

    found = assessed(one_zeroed, lambda x: x.to(torch.float8_e4m3fn), lambda: torch.rand(3000) + 1)
    output = found.outputs["output"]
    assert "element [7] is 0" in found.faults["output"]
    assert (output.detail.index, output.detail.value) == ((7,), "0")
    assert [cell > 1 for cell in output.detail.map[0]] == [True] + [False] * 7
    assert sum(output.detail.histogram) == output.count
