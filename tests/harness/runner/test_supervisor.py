"""What a check's measurement says beside its figures. One engine's run is shared by the tests."""

import pytest

from support.harness import write_suite
from ulpwatch.project.discovery import find_checkout
from ulpwatch.project.selection import Selection
from ulpwatch.report import METHOD, UNFIT
from ulpwatch.runner.session import run_session
from ulpwatch.runner.supervisor import Options

PACKAGE = """
import torch

library = torch.library.Library("toy", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: 2 * x, "CPU")

def twice(x): return 2 * x
def misspelt(x): return x.tiwce()
def calls_badly(x): return twice(x, 3)
def needs_an_op(x): return torch.ops.toy.gone(x)

class Layer(torch.nn.Module):
    def forward(self, x, scale): return scale * x

class ShortBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)
    backward = staticmethod(lambda ctx: None)
"""
UNFIT_SUITE = """
    import pkg

    def case(op, reference=lambda x: 2 * x):
        return Case(op, reference, (torch.randn(9000, requires_grad=True),))

    def imports(x):
        from pkg import gone

    CASES = {
        "unfit function": lambda: case(pkg.gone),
        "unfit import": lambda: case(imports),
        "unfit call": lambda: case(lambda x: pkg.twice(x, scale=2)),
        "unfit arguments": lambda: case(pkg.Layer()),
        "unfit reference": lambda: case(pkg.twice, lambda x: pkg.gone(x)),
        "unfit lookup": lambda: case(lambda x: torch.ops.toy.gone(x)),
        "unfit schema": lambda: Case(torch.ops.toy.twice, torch.mul, (torch.ones(3), 2)),
        "misspelt": lambda: case(pkg.misspelt),
        "calls_badly": lambda: case(pkg.calls_badly),
        "needs_an_op": lambda: case(pkg.needs_an_op),
        "backward": lambda: case(pkg.ShortBackward.apply),
        "none": lambda: case(lambda x: (lambda: None)().sum()),
        "probe": lambda: case(lambda x: 2 * x if x.is_contiguous() else pkg.gone(x)),
    }

    @check(name=list(CASES))
    def fits(name):
        return CASES[name]()
"""
RETRIED_SUITE = """
    import os

    damage = []

    def case(op, **options):
        return Case(op, torch.sin, (torch.randn(9000),), **options)

    def raises(x):
        raise ValueError("no")

    AFTER_ANOTHER = {"crash": lambda x: os.abort(), "wrong": torch.cos, "raises": raises}

    @check(name=["", "crash", "wrong", "raises"])
    def after_another(name):
        def op(x):
            damage.append(name)
            return x.sin() if set(damage) == {name} else AFTER_ANOTHER[name](x)
        return case(op)

    @check
    def damages():
        return case(lambda x: damage.append("heap") or x.cos())

    @check
    def innocent():
        return case(lambda x: x.sin() + ("heap" in damage))

    @check
    def crashes():
        return case(lambda x: os.abort())

    @check
    def known():
        return case(torch.cos, known_failure="it is the cosine")

    @check
    def skipped():
        return case(torch.sin, capability=(99, 0))

    @benchmark
    def timed():
        return case(torch.sin)
"""
EXPLORED_SUITE = """
    def case(op, **options):
        return Case(op, lambda x: 2 * x, (torch.randn(4, 64),), **options)

    def ignores_strides(x):
        doubled = 2 * x + (x.shape[-1] == 33)
        return doubled if x.is_contiguous() else doubled + 1

    @check(known=[None, "it ignores strides"])
    def fails_a_probe(known):
        return case(ignores_strides, known_failure=known)

    @check
    def held_to_an_input():
        return case(ignores_strides).at("size x[1]=33")

    @check
    def raises():
        return case(lambda x: 1 / 0)
"""


def run(root, suite, explore="off"):
    (root / "pkg.py").write_text(PACKAGE)
    write_suite(root / "suite.py", suite)
    (root / "ulpwatch.toml").write_text('suites = "suite.py"\nbuild = []\nmodes = "eager"')
    options = Options("cpu", timeout=120, memory_limit=4 << 30, jobs=1, explore=explore)
    report = run_session(find_checkout(root), Selection(kinds=("check", "benchmark")), options)
    assert not report.errors
    return {result.case: result for result in report.results}


@pytest.fixture(scope="module")
def retried(tmp_path_factory):
    return run(tmp_path_factory.mktemp("retried"), RETRIED_SUITE)


def test_a_check_that_does_not_fit_the_code_is_told_from_an_op_that_raises(tmp_path):
    results = {one.params["name"]: one for one in run(tmp_path, UNFIT_SUITE).values()}
    assert {one.status for name, one in results.items() if name != "probe"} == {"fail"}
    unfit = [name for name, one in results.items() if UNFIT in one.faults]
    assert unfit == [name for name in results if name.startswith("unfit")]


def test_every_result_has_its_method_and_its_definition(retried):
    results = [retried[name] for name in ("innocent", "crashes", "known", "skipped", "timed")]
    assert [one.status for one in results] == ["pass", "crash", "known", "unsupported", "pass"]
    assert {one.method for one in results} == {METHOD}
    assert len({one.definition for one in results} - {""}) == len(results)


def test_a_crash_or_a_wrong_value_that_a_fresh_process_does_not_repeat_is_unsteady(retried):
    crash, wrong, raises = (
        retried[f"after_another[name={name}]"] for name in ("crash", "wrong", "raises")
    )
    assert {(one.status, one.flaky) for one in (crash, wrong, raises)} == {("pass", True)}
    assert crash.unsteady == "crashed with SIGABRT in forward"
    assert wrong.unsteady.startswith("output")
    assert (raises.unsteady, retried["damages"].unsteady, retried["crashes"].unsteady) == ("",) * 3


def test_the_case_after_a_wrong_one_gets_a_fresh_process(retried):
    assert (retried["innocent"].flaky, retried["innocent"].unsteady) == (False, "")


def test_a_case_that_gave_outputs_is_explored_although_it_fails(tmp_path):
    results = run(tmp_path, EXPLORED_SUITE, "quick")
    assert [one.status for one in results.values()] == ["fail", "known", "fail", "fail"]
    outcomes = [one.derived.get("size x[1]=33") for one in results.values()]
    assert outcomes == ["wrong", "wrong", "wrong", None]
    assert {"layout", "input"} <= set(results["held_to_an_input"].faults)
