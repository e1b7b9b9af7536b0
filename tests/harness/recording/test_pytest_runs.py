"""Real runs of another project's pytest tests. Each run is shared by many tests."""

import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.harness import ulpwatch, write_suite
from ulpwatch.verdict.judgement import judge

PACKAGE = Path(__file__).with_name("package")
OFF = 2**-10


def by_name(outcome):
    return {r.case.partition("::")[2] or r.case: r for r in outcome.report.results}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    root = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("first") / "package")
    return ulpwatch(root, "check", "--junit", root.parent / "r.xml", to=root.parent / "r.json")


@pytest.fixture(scope="module")
def second(first, tmp_path_factory):
    """A commit with a loss, a harmless reordering and edits to the tests, checked out elsewhere."""
    root = shutil.copytree(PACKAGE, tmp_path_factory.mktemp("second") / "package")
    edit(root / "mathlib.py", ".exp()", ".exp().half().to(x.dtype)")
    edit(root / "mathlib.py", "x.sum(-1)", "x.flip(-1).cumsum(-1)[..., -1]")
    edit(root / "mathlib.py", "HAS_EXTENSION = True", "HAS_EXTENSION = False\nNEW = 0.13, 0.57")
    tests = root / "tests/test_accuracy.py"
    edit(tests, "def plain", "def test_added():\n    assert torch.rand(9).any()\n\n\ndef plain")
    edit(tests, "[30, 3000]", "[7, 30, 3000]")
    edit(tests, "atol=1e-3", "atol=1e-1")
    edit(tests, "1.0000001", "1.001")
    edit(tests, "def test_gets", "@pytest.mark.skip\ndef test_gets")
    (root / "tests/test_unchanged.py").unlink()
    flags = ("--all", "-j", 2, "--baseline", first.path)
    return ulpwatch(root, "check", *flags, to=root.parent / "r.json")


@pytest.mark.parametrize(
    ("test", "name"),
    [
        ("test_assert_close", "assert_close(a, b)"),
        ("test_containers", "assert_close({'x': a, 'y': [a]}, {'x': b, 'y': [b]})"),
        ("test_numbers", "assert_close(1.0, 1 + OFF)"),
        ("test_allclose", "allclose(b, a)"),
        ("test_method", "allclose(a, b)"),
        ("test_under_a_default_device", "assert_close(a, b)"),
        ("test_numpy", "assert_allclose(np.ones(9)[::-1], [1 + OFF] * 9)"),
        ("test_helper_on_isclose", "assert_few_mismatches(a, b)"),
        ("test_helper_with_its_own_arithmetic", "assert_verbose_allclose(a, b)"),
        ("TestUnit::test_loop", "assert_close(a[:size], b[:size])"),
    ],
)
def test_each_way_to_compare_records_its_error_and_its_tolerance_once(first, test, name):
    [output] = by_name(first)[test].outputs
    figures = [ulps * output.unit for ulps in (output.rms, output.max, output.budget)]
    assert (output.name, figures) == (name, pytest.approx([OFF, OFF, 1e-2]))


def test_a_shared_helpers_assertions_are_kept_apart(first):
    names = [output.name for output in by_name(first)["test_softmax[30]"].outputs]
    assert names == ["assert_close(out, expected)", "assert_close(grad, expected_grad)"]


def test_children_report_to_the_test_that_is_running(first):
    tests = by_name(first)
    for name, calls in [("child[spawn]", 1), ("child[fork]", 1), ("pool", 3)]:
        assert [(output.name, output.calls) for output in tests[f"test_way_{name}"].outputs] == [
            ("assert_close(got, wanted)", calls),
            ("got - wanted", calls),
        ]


def test_outcomes_become_statuses_whatever_addopts_says(first):
    tests = by_name(first)
    assert {name: t.status for name, t in tests.items() if t.status != "pass"} == {
        "TestUnit::test_one_subtest_fails": "fail",
        "test_fails": "fail",
        "test_setup_fails": "fail",
        "test_skipped": "unsupported",
        "test_xfailed": "known",
    }
    assert (first.code, first.report.errors, "test_deselected" in tests) == (1, (), False)
    assert tests["test_setup_fails"].reason == "in its setup, OSError: no such data"
    assert tests["test_skipped"].reason == "skipped: no GPU"
    failed = tests["test_fails"]
    assert failed.faults == ("assert_close(a, b)", "assertion")
    assert [output.rms > output.budget for output in failed.outputs] == [False, True]
    assert "Greatest absolute difference" in failed.reason
    assert "\x1b" not in failed.traceback
    suite = ElementTree.parse(first.path.with_suffix(".xml")).find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == (str(len(tests)), "3")


def test_what_is_no_error_to_track_is_not_recorded_and_is_counted(first):
    tests = by_name(first)
    assert [output.missed for output in tests["test_expects_a_difference"].outputs] == [1, 1, 1]
    assert tests["test_only_the_package_compares"].is_unrecorded
    count = sum(test.is_unrecorded for test in tests.values())
    assert f"; {count} of the {len(tests) - 5} tests that passed are not watched" in first.out


def test_timings_are_recorded(first):
    tests = by_name(first)
    assert len(tests["test_benchmark"].timings["benchmark"].samples) == 3
    medians = {name: timing.median for name, timing in tests["test_do_bench"].timings.items()}
    assert medians == {"do_bench(list)": 5e-3, "do_bench(dict, [0.2, 0.5])": 5e-3}


def test_a_results_command_gives_the_same_random_numbers_alone(first, tmp_path):
    root = shutil.copytree(PACKAGE, tmp_path / "package")
    (root / "tests/test_accuracy.py").write_text("raise SystemExit('this file is not needed')")
    tests = by_name(first)
    wanted, odd = tests["test_draws[collected1]"], tests["test_ids[it's <b> & \\x00]"]
    arguments = [word for test in (wanted, odd) for word in shlex.split(test.command)[2:]]
    alone = ulpwatch(root, "check", *arguments, to=tmp_path / "r.json")
    assert (alone.code, len(alone.report.results)) == (0, 2)
    assert alone[wanted.key].outputs == wanted.outputs
    others = tests["test_draws[collected0]"].outputs
    same = [a.digest == b.digest for a, b in zip(others, wanted.outputs, strict=True)]
    assert same == [False, True, False, False]


def test_a_loss_far_inside_the_tolerance_regresses_and_nothing_else_does(second):
    changes = {name: test.change for name, test in by_name(second).items()}
    passed = {name: test for name, test in by_name(second).items() if test.status == "pass"}
    accuracy = {name for name, test in passed.items() if test.causes}
    ways = {name for name in changes if name.startswith("test_way_")}
    assert len(ways) == 10
    assert accuracy == ways | {
        "test_softmax[30]",
        "test_softmax[3000]",
        "test_expected_comes_first",
        "test_both_sides_come_from_the_package",
    }
    assert changes["test_total"] == changes["test_these_differ"] == "changed"
    assert {name for name, change in changes.items() if change == "new"} == {
        *("test_added", "test_softmax[7]", "test_edited", "tests/test_extension.py")
    }
    assert {changes[name] for name in changes if name.startswith(("test_ids", "test_dr"))} == {
        "same"
    }
    assert changes["test_compiled"] == "removed"
    [note] = by_name(second)["test_expected_comes_first"].notes
    assert note.endswith("the tolerance was widened from 0.001 to 0.1")
    assert not judge(second.report).passed


def test_a_test_that_stops_running_regresses_unless_it_was_told_to(second):
    tests = by_name(second)
    skipped = ("test_needs_the_extension", "test_kernel", "test_gets_a_skip_mark")
    assert [(tests[name].status, tests[name].change) for name in skipped] == [
        ("unsupported", "regressed"),
        ("unsupported", "regressed"),
        ("unsupported", "changed"),
    ]
    assert tests["test_gets_a_skip_mark"].gaps == ("newly skipped", "not compared")


HOSTILE = """
import ctypes, os, time, pytest

def test_before(): os.environ["POISON"] = "1"
def test_poisoned(): assert "POISON" not in os.environ or os.abort()
def test_segfault(): ctypes.string_at(0)
def test_hangs(): time.sleep(60)
def test_exits(): pytest.exit("enough")
def test_after(): assert "POISON" not in os.environ
"""


def test_a_crash_costs_one_test_beside_a_suite_that_runs_once(tmp_path):
    (tmp_path / "ulpwatch.toml").write_text(
        'pytest = ". --disable-plugin-autoload -p ulpwatch"\nsuites = "suite.py"\nmodes = "eager"'
    )
    (tmp_path / "test_hostile.py").write_text(HOSTILE)
    (tmp_path / "test_a_missing.py").write_text("import nonesuch")
    (tmp_path / "test_b_aborts.py").write_text("import os; os.abort()")
    write_suite(
        tmp_path / "suite.py", "@check()\ndef gpu(): return Case(abs, abs, capability=(99, 0))"
    )
    ran = ulpwatch(tmp_path, "check", "--timeout", 2, to=tmp_path / "r.json")
    tests = by_name(ran)
    assert {name: test.status for name, test in tests.items()} == {
        "gpu": "unsupported",
        "test_before": "pass",
        "test_poisoned": "pass",
        "test_segfault": "crash",
        "test_hangs": "timeout",
        "test_exits": "crash",
        "test_after": "pass",
    }
    assert tests["test_poisoned"].flaky
    assert tests["test_segfault"].reason == "crashed with SIGSEGV"
    assert "in test_segfault" in tests["test_segfault"].traceback
    assert "in test_hangs" in tests["test_hangs"].traceback
    assert sorted(error.partition("\n")[0] for error in ran.report.errors) == [
        "test_a_missing.py cannot be collected: ModuleNotFoundError: No module named 'nonesuch'",
        "test_b_aborts.py cannot be collected: it crashed with SIGABRT",
    ]
    assert ran.code == 2


def test_a_path_that_is_not_there_is_named(tmp_path):
    (tmp_path / "ulpwatch.toml").write_text('pytest = ["tets/", "--disable-plugin-autoload"]')
    ran = ulpwatch(tmp_path, "check", to=tmp_path / "r.json")
    assert ran.code == 2
    assert "error: pytest cannot start: file or directory not found: tets/" in ran.out
