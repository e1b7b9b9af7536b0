"""What probes and derived inputs share: refusals, invariants, and going on after a fault."""

import pytest
import torch

from support.engine import Engine, explore, explored, measure
from ulpwatch import Case
from ulpwatch.report import INFINITE_ERROR
from ulpwatch.runner.explore.run import hold_to


def doubling(op, **options):
    return lambda: Case(op, lambda x: 2 * x, (torch.randn(8, 64),), **options)


def raising(error, where):
    def op(x):
        if where(x):
            raise error("on purpose")
        return 2 * x

    return doubling(op)


SLIPS = [NameError, UnboundLocalError, ZeroDivisionError, OverflowError, AttributeError]
REFUSALS = [ValueError, RuntimeError, NotImplementedError, AssertionError, TypeError, KeyError]


@pytest.mark.parametrize("error", SLIPS + REFUSALS)
def test_probes_and_derived_inputs_agree_on_what_is_a_refusal(error):
    outcome = "wrong" if error in SLIPS else "refused"
    strided = measure(raising(error, lambda x: not x.is_contiguous()))
    assert strided.probes["layout"] == ("fail" if error in SLIPS else "partly refused")
    assert strided.probed["layout with x transposed"] == outcome
    odd = explore(raising(error, lambda x: x.shape[-1] == 33), "x[1]=33")
    assert odd == {"size x[1]=33": outcome}


def test_an_op_that_needs_a_tensor_refuses_none():
    def reference(x, bias):
        return x.clone() if bias is None else x + bias

    def make():
        return Case(lambda x, bias: x + bias.contiguous(), reference, tuple(torch.randn(2, 64)))

    assert explore(make, "bias=None") == {"optional bias=None": "refused"}


def test_a_failing_variant_does_not_stop_its_probe():
    def op(x):
        return 2 * x + (x.stride(-1) != 1)

    measured = measure(doubling(op))
    assert measured.reason.startswith("layout probe: with x transposed, output")
    assert {name: x for name, x in measured.probed.items() if name.startswith("layout")} == {
        "layout with x transposed": "wrong",
        "layout with x sliced with a step": "wrong",
        "layout with x sliced from wider rows": "right",
        "layout with x off its alignment": "right",
    }
    assert [note[:39] for note in measured.notes] == ["layout probe: with x sliced with a step"]


@pytest.mark.parametrize(
    ("name", "status", "reason"),
    [
        ("layout with x off its alignment", "pass", ""),
        ("layout with x transposed", "fail", "layout with x transposed is refused"),
        ("layout with y transposed", "fail", "layout with y transposed is not tried"),
    ],
)
def test_an_op_can_be_held_to_one_variant_of_a_probe(name, status, reason):
    make = raising(ValueError, lambda x: not x.is_contiguous())
    held = hold_to(Engine(make), measure(make), name)
    assert (held.status, held.reason) == (status, reason)


def lose_tail(x, y):
    y[..., x.shape[-1] // 32 * 32 :] = 0
    return y


def test_a_case_that_fails_a_probe_is_explored():
    measured = explored(Engine(doubling(lambda x: lose_tail(x, 2 * x + (x.stride(-1) == 2)))))
    assert (measured.status, measured.faults) == ("fail", ("layout",))
    assert [finding.id for finding in measured.findings] == ["case: size x[1]"]


def test_the_fault_of_the_ordinary_call_is_no_finding_and_is_not_shrunk():
    engine = Engine(doubling(lambda x: 2.0001 * x))
    measured = explored(engine)
    assert (measured.faults, measured.findings) == (("output",), ())
    assert (
        measured.derived["size x[1]=33"] == measured.probed["layout with x transposed"] == "wrong"
    )
    assert (
        len(engine.attempts)
        == len(set(engine.attempts))
        <= len(engine.inputs.derivations.plan("quick").inputs)
    )
    assert measured.stress["x × 128"] > 100


def test_a_second_fault_shows_beside_that_of_the_ordinary_call():
    [finding] = explored(Engine(doubling(lambda x: lose_tail(x, 2.00001 * x)))).findings
    assert finding.summary == "wrong when the last dimension of x is not a multiple of 32"


@torch.library.custom_op("trials::double", mutates_args=())
def double(x: torch.Tensor, tile: int) -> torch.Tensor:
    return 2 * x


@double.register_fake
def _(x, tile):
    return x.new_empty(*x.shape[:-1], (x.shape[-1] + tile - 1) // tile * tile)


@pytest.mark.parametrize(("tile", "outcome"), [(1, "right"), (32, "wrong")])
def test_a_fake_kernel_must_hold_on_derived_inputs(tile, outcome):
    measured = explored(Engine(doubling(lambda x: double(x, tile)), "size x[1]"))
    assert (measured.status, measured.derived["size x[1]=128"]) == ("pass", "right")
    assert measured.derived["size x[1]=33"] == outcome
    if outcome == "wrong":
        [finding] = measured.findings
        assert finding.summary.endswith("is not a multiple of 32")
        assert finding.reason.startswith("trials.double.default fails test_faketensor")
        assert measured.ratios["size x[1]=33"] == INFINITE_ERROR


def test_skipping_opcheck_leaves_fake_kernels_alone():
    make = doubling(lambda x: double(x, 32), skip_probes=["opcheck"])
    assert explore(make, "x[1]=33") == {"size x[1]=33": "right"}
