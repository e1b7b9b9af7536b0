"""`approximate`, `computes_in` and `budget` allow an error, and still track it."""

import re

import pytest
import torch
import torch.nn.functional as F

from support.engine import changed, explore, measure
from ulpwatch import Case

NO_PROBES = ("layout", "nan", "magnitude", "memory", "repeat", "gradients", "opcheck")


def int8(levels=127, last=1.0, spoil=lambda y: y, **options):
    def op(x, w):
        step = w.abs().amax(-1, keepdim=True).clamp(min=1e-30) / levels
        y = x @ ((w / step).round() * step).T
        y[:, -1:] *= last
        return spoil(y)

    return lambda: Case(op, F.linear, (torch.randn(64, 128), torch.randn(128, 128)), **options)


def test_an_approximation_fails_with_the_line_that_makes_it_pass():
    [line] = [note for note in measure(int8()).notes if "approximate=" in note]
    passed = measure(int8(approximate=float(line.rpartition("=")[2])))
    assert passed.status == "pass"
    assert passed.outputs[0].approximation.rms == pytest.approx(0.0065, rel=0.1)


def test_an_error_in_one_channel_is_offered_no_declaration():
    assert not any("say" in note for note in measure(int8(levels=2**22, last=1.05)).notes)


@pytest.mark.parametrize("options", [{"approximate": 0.02}, {"budget": 1e5}])
@pytest.mark.parametrize(
    ("after", "words"),
    [
        ({"levels": 95}, r"relative error rose from 0\.6\d?% to 0\.8\d%"),
        ({"last": 1.02}, r"\[:, 127\] is off by 2(\.\d)?%"),
    ],
)
def test_a_third_more_error_or_one_channel_is_a_regression(options, after, words):
    result = changed(int8(**options), int8(**after, **options))
    assert (result.status, result.change) == ("pass", "regressed")
    assert re.search(words, result.reason), result.reason


def test_other_errors_of_the_same_size_are_none():
    assert changed(int8(approximate=0.02), int8(126, approximate=0.02)).change == "changed"


def spike(y):
    y[3, 5] += 8
    return y


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"levels": 15}, "over the 2% allowed"),
        ({"last": 1.05}, "[:, 127] is off by"),
        ({"spoil": spike}, "element [3, 5]"),
        ({"spoil": torch.nan_to_num}, "nan probe"),
    ],
)
def test_a_fault_beside_an_approximation_fails(fault, words):
    assert words in measure(int8(**fault, approximate=0.02)).reason


def test_derived_inputs_allow_the_approximation_and_no_more():
    def drop_tail(y):
        y[:, y.shape[1] // 32 * 32 :] = 0
        return y

    assert "wrong" not in explore(int8(approximate=0.02)).values()
    outcomes = explore(int8(spoil=drop_tail, approximate=0.02), only="size w[0]=33")
    assert outcomes["size w[0]=33"] == "wrong"


def test_an_output_that_is_exact_keeps_the_usual_rule_for_regressions():
    def case(wobble):
        op = lambda x: (F.gelu(x, approximate="tanh"), (x + wobble) - wobble)  # noqa: E731
        reference = lambda x: (F.gelu(x), x * 1)  # noqa: E731
        return lambda: Case(op, reference, (torch.randn(8192),), approximate=0.01)

    assert changed(case(0), case(64)).causes[0].part == "output[1]"


@pytest.mark.parametrize("budget", [1e5, 1e9])
def test_a_budget_governs_the_largest_errors_too(budget):
    assert measure(int8(budget=budget)).status == "pass"


def test_a_budget_still_bounds_them():
    assert "some elements are off" in measure(int8(spoil=spike, budget=1e5)).reason


def tf32(x, truncate=False):
    bits = x.detach().contiguous().view(torch.int32) + (0 if truncate else 0x1000)
    return x + ((bits & ~0x1FFF).view(torch.float32) - x).detach()


def through(dtype):
    def rounded(x):
        scale = x.detach().abs().amax() / 448 if dtype.itemsize == 1 else 1
        return x + ((x / scale).to(dtype).float() * scale - x).detach()

    return rounded


ROUNDINGS = {
    "tf32": tf32,
    "truncated": lambda x: tf32(x, truncate=True),
    "fp16": through(torch.float16),
    "bf16": through(torch.bfloat16),
    "e4m3": through(torch.float8_e4m3fn),
    "e5m2": through(torch.float8_e5m2),
}


def mlp(rounding, spoil=lambda y: y, **options):
    """The operands of both products are rounded. That flips the ReLU for a few elements."""
    narrow = ROUNDINGS[rounding]

    def op(x, a, b):
        return spoil(narrow((narrow(x) @ narrow(a)).relu()) @ narrow(b))

    def make():
        args = [torch.randn(64, 64, requires_grad=True) for _ in range(3)]
        reference = lambda x, a, b: (x @ a).relu() @ b  # noqa: E731
        return Case(op, reference, args, **{"skip_probes": NO_PROBES} | options)

    return make


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_an_op_passes_with_the_type_that_it_computes_in(rounding):
    declared = "tf32" if rounding == "truncated" else rounding
    assert measure(mlp(rounding)).status == "fail"
    assert measure(mlp(rounding, computes_in=declared)).status == "pass"


def test_probes_and_derived_inputs_allow_it_too():
    outcomes = explore(mlp("tf32", computes_in="tf32", skip_probes=()), only="value x")
    assert outcomes and "wrong" not in outcomes.values()


@pytest.mark.parametrize("name", ["tf32", "bf16"])
def test_the_failure_names_that_type(name):
    assert any(f'say computes_in="{name}"' in note for note in measure(mlp(name)).notes)


@pytest.mark.parametrize(
    "after", [mlp("bf16", computes_in="tf32"), mlp("tf32", spike, computes_in="tf32")]
)
def test_a_narrower_type_or_a_wrong_element_is_caught(after):
    assert changed(mlp("tf32", computes_in="tf32"), after).newly_wrong


def test_a_type_that_is_no_narrower_than_the_tensors_allows_nothing():
    def case(**options):
        x = torch.randn(8192, dtype=torch.bfloat16)
        return Case(torch.exp, torch.exp, (x,), skip_probes=NO_PROBES, **options)

    assert measure(lambda: case(computes_in="tf32")).outputs == measure(case).outputs


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"approximate": 2}, "a share between 0 and 1"),
        ({"approximate": "2%"}, "a share between 0 and 1"),
        ({"approximate": 0.1, "budget": 5}, "exclude each other"),
        ({"computes_in": "tf23"}, "did you mean 'tf32'"),
        ({"computes_in": torch.float32}, "takes a narrower type"),
        ({"overwrites": [torch.ones(1)]}, "takes names or positions"),
        ({"compare": "sorted"}, "must be callable"),
    ],
)
def test_a_declaration_that_cannot_be_meant_is_an_error(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Case(abs, abs, **options)


@pytest.mark.parametrize("name", ["bf16", "BF16", "bfloat16", torch.bfloat16])
def test_a_type_has_its_usual_names(name):
    assert Case(abs, abs, computes_in=name).computes_in == "bfloat16"


def test_tf32_for_one_layout_only_is_named_and_then_passes():
    def op(x, w):
        return x @ w if x.is_contiguous() else tf32(x) @ tf32(w)

    def case(**options):
        return lambda: Case(op, torch.mm, (torch.randn(64, 64), torch.randn(64, 64)), **options)

    failed = measure(case())
    assert failed.faults == ("layout",) and 'say computes_in="tf32"' in failed.notes[0]
    assert measure(case(computes_in="tf32")).status == "pass"
