"""From the two sides of a comparison, on two commits, to the verdict."""

from dataclasses import replace

import pytest
import torch

from ulpwatch.engine.recording.difference import of_numbers, of_tensors
from ulpwatch.report import INFINITE_ERROR, Measurement, Report, Result, Timing
from ulpwatch.verdict.compare import compare_result
from ulpwatch.verdict.confirm import conclude, request_for
from ulpwatch.verdict.judgement import judge
from ulpwatch.verdict.rematch_records import Answer


def measured(a, b):
    difference = of_tensors(a, b) if isinstance(a, torch.Tensor) else of_numbers(a, b)
    difference.atol = 1e-2
    test = {"check": "t.py", "node_id": "t.py::test", "mode": "pytest", "status": "pass"}
    return Measurement(**test, outputs=(difference.as_output("close"),))


def judged(before, after):
    return compare_result(measured(*after), Result.of(measured(*before)))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def off(x, error):
    return x + error * torch.randn_like(x).sign()


@pytest.mark.parametrize("shape", [(), (3,), (100,), (64, 100), (300, 1024)])
@pytest.mark.parametrize("start", [0, 1e-7])
def test_a_rise_to_1e_4_is_found_at_any_size_and_in_either_order(shape, start):
    x = torch.rand(shape) + 0.5
    before, after = (off(x, start), x), (off(x, 1e-4), x)
    for order in (1, -1):
        result = judged(before[::order], after[::order])
        assert result.change == "regressed"
        assert result.reason.endswith(
            "0.0001 (rms), and the largest is 0.0001, where the test allows 0.01"
        )
    assert judged(after, before).change == "improved"


def test_losses_in_small_values_in_residuals_and_in_one_row_are_found():
    small, zeros, x = 1e-6 * torch.randn(5000), torch.zeros(5000), torch.randn(256, 512)
    row = x.clone()
    row[-1] = row[-1].half()
    losses = [
        ((small, small), (small.bfloat16().float(), small)),
        ((small * (1 + 1e-7), small), (zeros, small)),
        ((off(zeros, 1e-7), zeros), (off(zeros, 1e-4), zeros)),
        ((x, x), (row, x)),
        ((x.double(), x.double()), (x.double() / 3 * 3.0000001, x.double())),
    ]
    assert [judged(*loss).change for loss in losses] == ["regressed"] * len(losses)


def without_bits(x, bits, rounded=False):
    return (x.view(torch.int32) + (rounded << bits - 1) >> bits << bits).view(torch.float32)


@pytest.mark.parametrize("size", [64, 1000, 100_000])
@pytest.mark.parametrize("start", [0, 1e-7])
def test_dropping_six_bits_of_fp32_is_found_under_the_floor(size, start):
    x = torch.randn(size)
    before = x * off(torch.ones(size), start)
    for rounded in (False, True):
        result = judged((before, x), (without_bits(before, 6, rounded), x))
        assert "as one side has only 18 significant bits" in result.reason
    if size > 64:  # A later operation fills the bits again, and leaves the bias.
        result = judged((before * 0.3, x * 0.3), (without_bits(before, 6) * 0.3, x * 0.3))
        assert "with the bias of a truncation" in result.reason
    assert judged((before, x), (without_bits(before, 2), x)).change == "changed"


@pytest.mark.parametrize("ulps", [[24], [9, 30], [4, 14, 24, 34]])
def test_rows_that_are_each_divided_by_a_sum_are_not_truncated(ulps):
    x = torch.rand(len(ulps), 1000)
    factors = 1 - torch.tensor(ulps)[:, None] * 2**-23
    assert judged((x, x), (x * factors, x)).change == "changed"


def test_a_running_sum_in_bfloat16_is_found():
    x = torch.rand(300, 256).bfloat16()
    exact = x.float().sum(1)
    result = judged((x.sum(1).float(), exact), (sum(x.unbind(1)).float(), exact))
    assert result.change == "regressed"


def reordered(x):
    return sum(part.sum(-1) for part in x.chunk(7, -1))


@pytest.mark.parametrize("rows", [1, 4, 200])
@pytest.mark.parametrize(
    "compared",
    [
        lambda total, x: (total(x), x.sum(-1)),
        lambda total, x: (total(x)[0].item(), x.sum(-1)[0].item()),
        lambda total, x: (total(x).double(), x.sum(-1).double()),
        lambda total, x: (total(x.bfloat16()).float(), x.bfloat16().sum(-1).float()),
        lambda total, x: (total(x - x.mean(-1, True)) / 200, torch.zeros(len(x))),
        lambda total, x: (total(x - x.mean(-1, True)) / 200, (x - x.mean(-1, True)).mean(-1)),
        lambda total, x: ((total(x) * 8).round() / 8, (x.sum(-1) * 8).round() / 8),
    ],
    ids=["sum", "item", "double", "widened", "zero", "both cancel", "quantised"],
)
def test_a_sum_in_another_order_is_no_regression(compared, rows):
    for x in torch.randn(20, rows, 200):
        result = judged(compared(lambda x: x.sum(-1), x), compared(reordered, x))
        assert result.change != "regressed", result.reason


@pytest.mark.parametrize("start", [0, 1e-7])
def test_one_outlier_is_found_though_the_rms_is_as_it_was(start):
    x = torch.randn(300, 1024)
    before = off(x, start)
    after = before.clone()
    after[7, 77] += 2e-3
    result = judged((before, x), (after, x))
    assert result.reason.startswith("close: the largest error rose from")
    assert result.outputs[0].rms == measured(before, x).outputs[0].rms


def test_one_rounding_of_a_large_element_is_no_outlier():
    x = (8 * torch.randn(64, 512)).softmax(-1).bfloat16()
    after = x.clone()
    after.view(-1)[x.argmax()] *= 1 - 2**-7
    assert judged((x, x), (after, x)).change == "changed"


@pytest.mark.parametrize("size", [1, 100, 5000, 300_000])
@pytest.mark.parametrize("odd", [torch.nan, torch.inf])
def test_a_nan_or_an_infinity_on_one_side_only_is_an_infinite_error(size, odd):
    x = torch.ones(size)
    one, every = x.index_fill(0, torch.tensor(size // 7), odd), x * odd
    for pair in [(one, x), (x, one), (every, x), (every, -torch.inf * x)]:
        assert measured(*pair).outputs[0].max == INFINITE_ERROR
    assert of_tensors(one, one).largest == of_tensors(every, every).largest == 0
    assert of_tensors(one, one + 1).largest == (size > 1)


def test_other_inputs_start_a_new_baseline_and_a_retry_on_them_excuses_nothing():
    x, y = torch.randn(2, 1000)
    other = judged((x, x), (off(y, 1e-4), y))
    assert (other.change, other.notes) == ("new", ("not compared, as close got other values",))
    baseline = Report(results=(Result.of(measured(x, x)),))
    report = Report(results=(Result.of(measured(off(x, 1e-4), x)),))
    for retry, change in [(measured(y, y), "regressed"), (measured(x, x), "same")]:
        assert conclude(report, baseline, Answer((retry,))).results[0].change == change


def test_small_steps_add_up():
    x = torch.randn(8000)
    result, changes = Result.of(measured(off(x, 1e-5), x)), []
    for error in (1.7e-5, 1.7e-5, 2.9e-5, 4.9e-5, 5e-5):
        result = compare_result(measured(off(x, error), x), result)
        changes.append(result.reason)
    creep = "close: over several commits, error rose from 1e-05 to 4.9e-05"
    assert [reason.partition(" (rms)")[0] for reason in changes] == ["", "", "", creep, ""]


def test_a_tests_times_are_not_judged_and_tests_that_record_nothing_are_counted():
    test = replace(measured(1.0, 1.0), outputs=())
    before, after = (
        Report(results=(Result.of(replace(test, timings={"benchmark": Timing((t,), t)})),))
        for t in (1.0, 9.0)
    )
    assert not request_for(after, before)
    assert judge(conclude(after, before, Answer())).reason == "1 of 1 results passed"
    assert judge(Report(results=(Result.of(test),))).reason.endswith(
        "1 not watched (no error recorded)"
    )
