"""A program that was written against a release keeps working."""

from pathlib import Path

import pytest

from support.surface import public_surface

RELEASED = set(Path(__file__).with_name("cc477ec").joinpath("surface.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def surface():
    return public_surface()


def test_every_released_import_route_field_flag_and_key_remains(surface):
    assert sorted(line for line in RELEASED - surface if not line.endswith("is required")) == []


def test_nothing_that_was_released_asks_for_more_than_it_did(surface):
    required = (line for line in surface - RELEASED if line.endswith("is required"))
    assert sorted(line for line in required if line.partition(":")[0] in RELEASED) == []
