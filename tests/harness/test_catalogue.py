import re
from pathlib import Path

import pytest

from support.harness import ulpwatch

CATALOGUE = Path(__file__).with_name("catalogue")
SOURCE = "".join(path.read_text() for path in sorted(CATALOGUE.glob("*.py")))
FAULTY, HARMLESS = (
    re.findall(rf"^def ({kind}_\w+)", SOURCE, re.M) for kind in ("faulty", "harmless")
)


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogue")
    command = ("check", "--explore=off")  # Each case has its trigger, which the verdict must see.
    before = ulpwatch(CATALOGUE, *command, to=folder / "before.json")
    env = {"CATALOGUE_SIDE": "after"}
    after = ulpwatch(
        CATALOGUE, *command, "--baseline", before.path, to=folder / "after.json", env=env
    )
    return before.report, after.report


def test_everything_passes_before_its_change(sides):
    assert len(FAULTY) >= 30
    assert len(HARMLESS) >= 20
    assert {result.check for result in sides[0].results} == {*FAULTY, *HARMLESS}
    assert [(r.key, r.reason) for r in sides[0].results if r.status != "pass"] == []


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_change_is_flagged(sides, name):
    results = [result for result in sides[1].results if result.check == name]
    assert {r.case for r in results if r.newly_wrong} == {r.case for r in results} != set()
    for result in results:  # It is flagged for its fault, and not for a slip in the catalogue.
        assert not {"harness", "suite", "reference"} & set(result.faults)
        assert "the op raised" not in result.reason


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_change_is_not(sides, name):
    results = [result for result in sides[1].results if result.check == name]
    assert {result.status for result in results} == {"pass"}
    assert [result.reason for result in results if result.newly_wrong] == []
    assert any(result.change in ("changed", "improved") or result.notes for result in results)
