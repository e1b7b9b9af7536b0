"""Each part of a result is held to its last accepted level, whatever the result's status."""

from dataclasses import replace

import pytest
import torch

from support.engine import measure
from support.reports import crashed, failed, measured, recorded, report, timed
from ulpwatch import Case, codec
from ulpwatch.report import Result
from ulpwatch.verdict.compare import compare, compare_result
from ulpwatch.verdict.judgement import judge


def reds(*results):
    """Whether each result after the first is red. Levels pass from one to the next through JSON."""
    baseline, found = report(results[0]), []
    for result in results[1:]:
        baseline = codec.loads(codec.dumps(compare(report(result), baseline)))
        found.append(baseline.results[0].newly_wrong)
    return found


def mutating(then):
    """It fails the mutation probe, whatever `then` makes of its answer."""

    def op(x, scratch):
        scratch.zero_()
        return then(x * 3)

    return lambda: Case(op, lambda x, scratch: x * 3, (torch.randn(64, 37), torch.ones(4)))


def raising(_):
    raise RuntimeError("no kernel for this")


@pytest.mark.parametrize(
    ("then", "words"),
    [
        (raising, "the op raised RuntimeError: no kernel for this"),
        (lambda out: out * 1.1, "output: rms error is"),
        (lambda out: out * (1 + 2**-20), "output: error rose from"),
        (lambda out: out[:, :-1], "output: its shape is [64, 36]"),
    ],
)
def test_a_case_that_already_fails_a_probe_can_still_get_worse(then, words):
    old = Result.of(measure(mutating(lambda out: out)))
    assert (old.status, compare_result(old.measurement, old).newly_wrong) == ("fail", False)
    result = compare_result(measure(mutating(then)), old)
    assert result.change == "regressed" and result.reason.startswith(words)


PROBE = {"status": "fail", "faults": ("layout",), "probes": {"layout": "fail"}}
RAISES = {"status": "fail", "faults": ("exception",), "outputs": ()}


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([measured(**PROBE), crashed(), crashed(), measured(**PROBE)], [True, False, False]),
        ([measured(**PROBE), crashed(), measured(rms=0.9, **PROBE)], [True, True]),
        ([measured(**PROBE), measured(**RAISES), crashed()], [True, True]),
        ([crashed(), measured(**RAISES), measured(**PROBE), measured()], [False] * 3),
        ([measured(), failed(), failed(), measured(rms=0.9)], [True, False, True]),
        ([measured(rms=0.5 * 1.2**n, **PROBE) for n in range(5)], [False, False, True, False]),
    ],
    ids=["crash", "across a crash", "raise", "mended", "across a failure", "creep"],
)
def test_a_failing_result_is_red_once_for_each_step_down(results, expected):
    assert reds(*results) == expected


def test_a_second_fault_of_one_probe_is_seen():
    def laid_out(transposed, sliced):
        calls = {"layout with x transposed": transposed, "layout with x sliced": sliced}
        return measured(probed=calls, **PROBE)

    assert reds(laid_out("wrong", "right"), laid_out("wrong", "wrong")) == [True]
    assert reds(laid_out("wrong", "refused"), laid_out("wrong", "right")) == [False]
    assert reds(laid_out("wrong", "refused"), laid_out("wrong", "wrong")) == [True]


@pytest.mark.parametrize(
    ("field", "name", "change", "gaps"),
    [
        ("probed", "layout with x transposed", "same", ("loosened",)),
        ("derived", "stride x=far", "same", ("loosened",)),
        ("probed", "gradients with an expanded upstream gradient", "regressed", ()),
        ("derived", "size x[1]=33", "regressed", ()),
    ],
)
def test_only_another_layout_may_be_newly_refused(field, name, change, gaps):
    old, new = (measured(**{field: {name: outcome}}) for outcome in ("right", "refused"))
    result = compare_result(new.measurement, old)
    assert (result.change, result.gaps) == (change, gaps)


def test_peak_memory_and_the_error_on_large_inputs_cannot_creep():
    assert reds(*(timed(mib=100 * 1.09**n) for n in range(5))) == [False, True] * 2
    stress = (measured(stress={"x × 128": 30.0**n}) for n in range(1, 6))
    assert reds(*stress) == [False, True] * 2


def assertion(error=1e-7, status="pass", faults=(), **figures):
    test = recorded(error=error, status=status, faults=faults, inputs="code:0", definition="a")
    return replace(test, outputs=(replace(test.outputs[0], **{"calls": 3} | figures),))


FAILS = {"status": "fail", "faults": ("close(a, b)", "assertion"), "missed": 1}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (assertion(), assertion(missed=1), "no longer holds"),
        (assertion(missed=1), assertion(missed=2), "does not hold 2 times"),
        (assertion(), assertion(max=1e30), "NaN or Inf"),
        (assertion(), assertion(calls=1), "makes it 1 times"),
        (assertion(), replace(assertion(), outputs=()), "is no longer recorded"),
        (assertion(), replace(assertion(status="known"), outputs=(), reason="xfail"), "xfail"),
        (assertion(), replace(assertion(status="unsupported"), outputs=()), "no longer runs"),
        (assertion(0.02, **FAILS), assertion(0.1, **FAILS), "error rose from 0.02 to 0.1"),
        (assertion(0.02, **FAILS), replace(assertion(status="crash"), reason="SIGSEGV"), "SIGSEGV"),
        (
            assertion(0.02, **FAILS),
            replace(assertion(status="fail", faults=("call", "exception")), reason="KeyError"),
            "KeyError",
        ),
    ],
)
def test_an_unedited_test_that_shows_less_or_worse_has_regressed(old, new, words):
    result = compare_result(new.measurement, old)
    assert result.change == "regressed" and words in result.reason
    assert not compare_result(new.measurement, result).newly_wrong


def test_a_test_that_gets_further_before_it_fails_has_not_regressed():
    old = assertion(0.02, **FAILS)
    second = replace(old.outputs[0], name="close(c, d)")
    new = replace(old, outputs=(*assertion().outputs, second), faults=(second.name, "assertion"))
    assert not compare_result(new.measurement, old).newly_wrong


def test_the_verdict_names_the_worst_result_and_counts_what_it_does_not_cover():
    before = report(
        *(measured(name, definition="a") for name in ("slight", "gross", "gone", "loose", "skip")),
        measured("moved", inputs="a"),
    )
    after = report(
        measured("slight", 0.6),
        measured("gross", 6.0),
        measured("loose", declarations=("compare",), definition="b"),
        measured("skip", status="unsupported", outputs=(), definition="b"),
        measured("moved", inputs="b"),
        recorded(error=None),
    )
    assert judge(compare(after, before)).reason == (
        "gross in eager: output: error rose from 0.29 to 6.00 ULP (and 1 more); 1 not compared, "
        "1 removed, 1 loosened, 1 newly skipped, 1 not watched (no error recorded)"
    )


def test_an_output_that_gains_its_gradient_has_not_moved_the_reference():
    def case(second):
        x = torch.randn(64, 32, requires_grad=True)
        return Case(lambda x: (x * 3, second(x * 5)), lambda x: (x * 3, x * 5), (x,))

    old, new = (measure(lambda f=f: case(f)) for f in (torch.detach, torch.clone))
    assert not compare_result(new, Result.of(old), same_check=True).newly_wrong
    assert compare_result(old, Result.of(new)).reason == "output[1] lost its gradient"
