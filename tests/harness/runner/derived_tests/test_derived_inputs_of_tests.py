"""A package's own tests run again on derived inputs, before and after a commit."""

import shlex
import shutil
from pathlib import Path

import pytest

from support.harness import ulpwatch

PACKAGE = Path(__file__).with_name("package")


def by_name(outcome):
    return {result.case.partition("::")[2]: result for result in outcome.report.results}


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    root = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("before") / "package")
    return ulpwatch(root, "check", "--mode=pytest", to=root.parent / "r.json")


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    root = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("after") / "package")
    ops = root / "ops.py"
    ops.write_text(ops.read_text().replace("CHANGED = False", "CHANGED = True"))
    return root


@pytest.fixture(scope="module")
def after(before, changed):
    arguments = ("check", "--all", "--mode=pytest", "--baseline", before.path)
    return ulpwatch(changed, *arguments, to=changed.parent / "r.json")


@pytest.mark.parametrize(
    ("test", "words"),
    [
        ("test_parameter[128]", "wrong when width is not a multiple of 32"),
        ("test_number_in_the_body", "wrong when the last dimension of x is not a multiple of 32"),
        ("test_fixture", "wrong when width is not a multiple of 32"),
        ("TestUnit::test_class", "wrong when WIDTH is not a multiple of 32"),
        ("test_hypothesis", "wrong when width is not a multiple of 32"),
        ("test_drawn_values", "wrong when x has a row of zeros"),
        ("test_given_tensors[a0-b0]", "wrong when the tensors are uint8"),
        ("test_upstream_layout", "or the upstream gradient is transposed in memory"),
        ("test_upstream_that_is_not_written", "wrong when the upstream gradient is scaled by 0.25"),
        ("test_a_loss_that_is_not_reduced[sum]", "reduction is none and the upstream gradient has"),
        ("test_mixed_dtypes", "wrong when only x is float64"),
        ("test_a_result_of_another_dtype", "The values for attribute 'dtype' do not match"),
        ("test_an_accidental_error", "wrong when the length of x is odd: RuntimeError"),
        ("test_a_size_is_refused", "the op now refuses size x[0]=9"),
        ("test_a_crash", "wrong when the length of x is 1: it crashed with SIGSEGV"),
    ],
)
def test_a_fault_that_the_test_misses_regresses_with_its_boundary(after, test, words):
    result = by_name(after)[test]
    assert (result.status, result.change) == ("pass", "regressed")
    assert words in result.reason


def test_harmless_changes_raise_no_alarm(before, after):
    quiet = [result for result in after.report.results if "test_quiet" in result.check]
    assert len(quiet) == 12
    assert [result.case for result in quiet if result.newly_wrong] == []
    tight = "test_a_tolerance_that_fits_only_its_own_input"
    then, now = (by_name(outcome)[tight].derived for outcome in (before, after))
    assert ("right", "doubtful") in {(then[name], now[name]) for name in then}


def test_only_an_input_that_suits_its_test_is_a_finding(before):
    results = by_name(before)
    assert before.code == 0
    assert [name for name in results if results[name].findings] == [
        "test_a_fault_that_was_always_there"
    ]
    assert results["test_a_written_answer"].derived["parameter size=3"] == "wrong"
    assert results["test_a_reference_that_rejects"].derived["size x[1]=33"] == "wrong"


def test_few_parametrisations_are_explored_and_none_that_waits_or_only_expects_an_error(before):
    assert [name for name, result in by_name(before).items() if not result.derived] == [
        "test_parameter[256]",
        "test_parameter[512]",
        "test_an_error_is_expected",
        "test_no_tensors",
        "test_it_sleeps",
        "test_tensors_with_no_values",
    ]


def test_a_flag_that_may_download_or_delete_is_left_alone(before):
    tried = by_name(before)["test_a_flag_with_effects"].derived
    assert [name for name in tried if name.startswith("parameter")] == ["parameter transposed=True"]


def test_what_goes_wrong_in_one_test_costs_no_other_its_inputs(before):
    results = by_name(before)
    assert "no inputs could be derived" in results["test_tensors_with_no_values"].notes[0]
    assert results["test_it_ends_pytest_on_another_input"].derived["dtype all=float64"] == "wrong"


def test_an_unchanged_test_gets_the_same_inputs_after_a_crash_in_another(before, after):
    then, now = (by_name(one)["test_a_fault_that_was_always_there"] for one in (before, after))
    assert (now.carried, now.derived, now.ratios) == (False, then.derived, then.ratios)


def test_the_command_shows_the_fault(after, changed, tmp_path):
    command = shlex.split(by_name(after)["TestUnit::test_class"].command)[1:]
    shown = ulpwatch(changed, *command, to=tmp_path / "r.json")
    assert shown.code == 1
    assert "with parameter WIDTH=1" in shown.out
