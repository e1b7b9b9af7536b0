import pytest

from support.harness import SUITES, ulpwatch

FLAGS = ("check", "blind_spots.py", "--mode=eager", "--explore=off")


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    report = tmp_path_factory.mktemp("blind_spots") / "r.json"
    return ulpwatch(SUITES, *FLAGS, to=report)


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (
            ["kink[slope=0.0]", "kink[slope=1.0]", "kink[slope=-1.0]"],
            "kink[slope=1.5]",
            "on a kink",
        ),
        (["near_a_pole[careful=True]"], "near_a_pole[careful=False]", "digits"),
        (["dropout[same_mask=True]"], "dropout[same_mask=False]", "gradcheck probe"),
        (["closure[factor_at_37=2]"], "closure[factor_at_37=3]", "rows=37"),
    ],
)
def test_the_fault_is_found_and_the_right_op_passes(ran, right, wrong, words):
    assert [(ran[case].status, ran[case].reason) for case in right] == [("pass", "")] * len(right)
    assert ran[wrong].status == "fail"
    assert words in ran[wrong].reason


def test_the_op_and_the_reference_each_get_a_generator_in_the_same_state(ran):
    assert ran["generator_as_an_argument"].status == "pass"


def test_moving_to_fused_attention_is_no_regression(tmp_path):
    flags = ("check", "blind_spots.py", "--mode=eager", "--case=attention")
    plain = ulpwatch(SUITES, *flags, to=tmp_path / "plain.json")
    flags += ("--baseline", plain.path)
    result = ulpwatch(SUITES, *flags, to=tmp_path / "fused.json", env={"FUSED": "1"})["attention"]
    assert result.stress and result.derived["value all=large"] == "right"
    assert (result.change, result.reason) == ("changed", "")
