"""Faults whose trigger is not in their case are found with the default settings."""

import re
from pathlib import Path

import pytest

from support.harness import ulpwatch

REPORTS = Path(__file__).with_name("bug_reports")
# The first needs a deep exploration. The second is right in every dtype that its case has.
MISSED = {"fault_gradient_parked_in_bf16", "fault_step_sticks"}
# These break a probe's rule or lose accuracy on purpose, so they are flagged on their own input.
FLAGGED_ANYWAY = {
    "harmless_upstream_reused",
    "harmless_padding_undefined",
    "harmless_atomics_order",
    "harmless_workspace",
    "harmless_router_clears_nan",
    "harmless_weights_dequantised_first",
}


@pytest.fixture(scope="module")
def flagged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bug_reports")
    source = "".join(path.read_text() for path in REPORTS.glob("*.py"))
    names = set(re.findall(r"^def ((?:fault|harmless)_\w+)", source, re.M)) - FLAGGED_ANYWAY
    chosen = [f"--case={name}" for name in sorted(names)]
    before = ulpwatch(REPORTS, "check", *chosen, to=folder / "before.json")
    flags, env = (*chosen, "--baseline", before.path), {"CATALOGUE_SIDE": "after"}
    after = ulpwatch(REPORTS, "check", *flags, to=folder / "after.json", env=env)
    assert before.code == 0
    return {result.check: result.newly_wrong for result in after.report.results}


def test_the_faults_are_flagged(flagged):
    faults = {name: found for name, found in flagged.items() if name.startswith("fault")}
    assert len(faults) == 19
    assert {name for name, found in faults.items() if not found} == MISSED


def test_no_derived_input_flags_a_harmless_change(flagged):
    assert [found for name, found in flagged.items() if name.startswith("harmless")] == [False] * 3


@pytest.mark.parametrize(("side", "outcome"), [("before", "right"), ("after", "wrong")])
def test_fp16_gradients_that_underflow_are_judged_as_fp16(tmp_path, side, outcome):
    """The case is in bf16, whose coarser precision would hide the loss."""
    case = "fault_gradient_parked_in_bf16"
    name = "size x[1]=65552 & dtype all=float16 & loss_scale upstream=1024"
    flags = ("check", "values.py", "--case", case, "--input", name)
    ran = ulpwatch(REPORTS, *flags, to=tmp_path / "r.json", env={"CATALOGUE_SIDE": side})
    assert ran[case].derived == {name: outcome}
