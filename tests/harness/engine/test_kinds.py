import re

import pytest

from support.harness import SUITES, ulpwatch

CHECKS = re.findall(r"^def ((?:right|wrong)_\w+)", (SUITES / "kinds.py").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    flags = ("--mode=eager", "--explore=off")
    return ulpwatch(folder, "check", SUITES / "kinds.py", *flags, to=folder / "r.json")


@pytest.mark.parametrize("name", CHECKS)
def test_verdict(ran, name):
    results = [result for result in ran.report.results if result.check == name]
    assert results
    for result in results:
        assert result.status == ("pass" if name.startswith("right") else "fail"), result.reason
        assert not {"harness", "suite", "reference"} & set(result.faults), result.traceback


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            "wrong_form[fault=missing]",
            "the op returns output[0], the reference output[0], output[1]",
        ),
        ("wrong_form[fault=none]", "output[1]: the op gives None, the reference a tensor"),
        ("wrong_form[fault=shape]", "its shape is [1, 3000], and the reference's is [3000]"),
        ("wrong_form[fault=dtype]", "its dtype is float64, and the reference's is float32"),
        ("wrong_form[fault=nan]", "element [0] is nan"),
        ("wrong_form[fault=no_gradient]", "grad of x: the op gives no gradient"),
        ("wrong_form[fault=raises]", "the op raised RuntimeError: shape '[7, 11]' is invalid"),
        ("wrong_buffers_that_change", "state running_mean"),
        ("wrong_gradient_of_a_captured_tensor", "grad of w"),
        ("wrong_at_a_captured_scalar", "output at scale=3.0"),
    ],
)
def test_reason_names_the_fault(ran, case, words):
    assert words in ran[case].reason


def test_casts_in_the_reference_do_not_narrow_it(ran):
    # A reference left in fp32 would equal plain PyTorch, and measure it at zero.
    assert ran["right_reference_with_casts"].outputs[0].plain.rms > 0.1


def test_outputs_are_named_by_their_place(ran):
    assert [output.name for output in ran["right_nested_and_optional"].outputs] == [
        "output['range'][0]",
        "output['range'][1]",
        "output['rest'][0]",
        "output['size']",
        "grad of inputs['pair'][1]",
    ]


def test_a_skipped_probe_is_not_shown_as_passed(ran):
    probes = ran["right_with_a_probe_skipped"].probes
    assert (probes["repeat"], probes["stream"], probes["layout"]) == ("skipped", "skipped", "pass")


def test_report_is_strict_json_that_names_the_device(ran):
    assert ran.code == 1
    assert "rerun: ulpwatch check" in ran.out
    assert ran.data["schema"] == 1
    assert {result["device"] for result in ran.data["results"]} == {
        ran.data["environment"]["device"]
    }


def test_agreeing_on_nothing_but_nan_is_no_pass(ran):
    assert ran["uninitialised"].status == "fail"
    assert ran["uninitialised"].reason.startswith("the reference gives only NaN")
