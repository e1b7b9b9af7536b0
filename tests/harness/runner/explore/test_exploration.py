"""Derived inputs from end to end: what each kind finds, and what a user does with a finding."""

import shlex
import shutil
from xml.etree import ElementTree

import pytest

from support.harness import SUITES, ulpwatch

CONFIG = 'suites = ["derived.py"]\nbuild = []\nmodes = ["eager"]\ntimeout = 30\n'
FAULTS = {"FAULTS": "on"}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("derived")
    shutil.copy(SUITES / "derived.py", folder)
    (folder / "ulpwatch.toml").write_text(CONFIG)
    return folder


@pytest.fixture(scope="module")
def before(project):
    return ulpwatch(project, "check", to=project / "before.json")


@pytest.fixture(scope="module")
def after(project, before):
    flags = ("--baseline", before.path)
    return ulpwatch(project, "check", *flags, to=project / "after.json", env=FAULTS)


def test_right_ops_have_no_findings(before):
    results = [result for result in before.report.results if result.mode == "eager"]
    assert before.code == 0
    assert all(result.derived for result in results)
    assert [(r.case, r.findings) for r in results if r.findings] == []
    assert [r.case for r in results if r.notes] == ["copies_its_storage"]


@pytest.mark.parametrize(
    ("case", "summary"),
    [
        ("tail", "the last dimension of x is not a multiple of 32"),
        ("long_grid", "the length of x is above 65,535"),
        ("crash", "the length of x is 1"),
        ("zero_row", "x has a row of zeros"),
        ("ignore_index", "target holds -100"),
        ("empty_segment", "offsets has empty segments"),
        ("flag", "negate is True"),
        ("optional_bias", "bias is a tensor with the shape of x"),
        ("weight_of_ones", "w has other values"),
        ("rank", "x has its first dimension split in two"),
        ("narrow_dtype", "x is bfloat16"),
        ("wide_offset", "an offset into x passes 2^31 elements"),
        ("frozen_weight", "w requires a gradient"),
        ("counter", "it runs 300 steps"),
        ("two_changes", "negate is True and the first dimension of x is above 128"),
        ("own_parameter[window=8]", "window is above 32"),
    ],
)
def test_each_fault_is_one_regression_with_its_boundary(after, case, summary):
    result = after[case]
    assert (result.status, result.change) == ("pass", "regressed")
    assert result.reason.startswith(f"wrong when {summary}")
    assert (len(result.broken), result.findings) == (1, ())


def test_an_input_is_shrunk_and_a_crash_is_named(after):
    assert after["tail"].broken[0].arguments == "x: float32[1, 1]"
    assert after["two_changes"].broken[0].arguments == "x: float32[129, 1]"
    assert after["crash"].reason.endswith("it crashed with SIGSEGV in forward")


def test_an_input_that_is_refused_is_a_regression_unless_it_is_ruled_out(before, after):
    assert (after["tail_refused"].change, after["tail_ruled_out"].change) == ("regressed", "same")
    assert "the op now refuses" in after["tail_refused"].reason
    assert after["tail_ruled_out"].derived == before["tail_ruled_out"].derived
    assert "size x[1]=33" in set(before["tail"].derived) - set(before["tail_ruled_out"].derived)


def test_an_input_with_no_single_right_answer_is_not_wrong(tmp_path):
    ran = ulpwatch(SUITES, "check", "leeway.py", "--mode=eager", to=tmp_path / "r.json")
    assert ran["overflows_on_the_way"].derived["value x=large"] == "right"
    for finite in (False, True):
        assert ran[f"singular[reference_is_finite={finite}]"].derived["value b=a"] == "right"
    assert ran["infinite_gradient"].derived["value x=zero-row"] == "right"
    assert ran["not_implemented"].derived and not ran["not_implemented"].findings


def test_an_op_may_not_copy_the_gigabytes_between_far_rows(before):
    assert list(before["copies_its_storage"].too_costly) == ["stride x=2^31"]


def test_an_export_that_merges_two_arguments_is_a_finding(after):
    [finding] = after["one_tensor_twice", "export"].findings
    assert (finding.input, finding.on_baseline) == ("alias b=a", True)


def test_a_hang_is_a_finding(project, tmp_path):
    flags = ("--case=tail", "--timeout=10")
    ran = ulpwatch(project, "check", *flags, to=tmp_path / "r.json", env={"FAULTS": "hang"})
    [finding] = ran["tail"].findings
    assert (ran.code, finding.reason) == (0, "it timed out after 10 s in forward")


def test_an_autotuner_configuration_that_is_never_picked_is_tried(tmp_path):
    env = {"TRITON_INTERPRET": "1"}
    ran = ulpwatch(SUITES, "check", "autotuned.py", "--mode=eager", to=tmp_path / "r.json", env=env)
    [finding] = ran["autotuned"].findings
    assert finding.summary.startswith("wrong when double_kernel runs with BLOCK=64")
    assert [name for name in ran["autotuned"].derived if "16" in name and "dtype" in name] == [
        "dtype all=float16"
    ]


def test_a_finding_is_shown_reproduced_kept_as_a_check_and_dismissed(project, tmp_path):
    def run(*flags):
        return ulpwatch(tmp_path, *flags, to=tmp_path / "r.json", env=FAULTS)

    shutil.copytree(project, tmp_path, dirs_exist_ok=True)
    ran = run("check", "--case=tail", "--junit=r.xml")
    [finding] = ran["tail"].findings
    junit = ElementTree.parse(tmp_path / "r.xml")
    assert (ran.code, junit.find(".//failure")) == (0, None)
    assert finding.command in ran.out and finding.command in junit.findtext(".//system-out")

    shown = run(*shlex.split(finding.command)[1:])
    assert (shown.code, shown["tail"].command) == (1, finding.command)

    with (tmp_path / "derived.py").open("a") as suite:
        suite.write(f"\n\n{finding.snippet}\n")
    header, line, *_ = ran.out.split("end ulpwatch.toml with:\n")[1].splitlines()
    (tmp_path / "ulpwatch.toml").write_text(f"{CONFIG}{header}\n{line}\n")
    ran = run("check", "--case=tail", "--case=tail_at_1_1")
    assert ran["tail_at_1_1"].status == "fail"
    assert [one.dismissed for one in ran["tail"].findings] == ["the reason"]
    assert "FINDING" not in ran.out


def test_the_flag_replaces_the_config_and_deep_tries_all_that_quick_does(project, before, tmp_path):
    (tmp_path / "ulpwatch.toml").write_text(f'{CONFIG}explore = "off"\n')
    shutil.copy(project / "derived.py", tmp_path)
    off, deep = (
        ulpwatch(tmp_path, "check", "--case=flag", *flags, to=tmp_path / "r.json")["flag"]
        for flags in ((), ("--explore=deep",))
    )
    assert off.derived == {}
    assert set(before["flag"].derived) < set(deep.derived)
    assert off.inputs == deep.inputs
