"""A program that was written against a release's docs keeps working."""

import pytest

from support.releases import RELEASES, folder_of
from support.surface import public_surface


@pytest.fixture(scope="module")
def surface():
    return public_surface()


@pytest.fixture(params=RELEASES)
def released(request):
    return set((folder_of(request.param) / "surface.txt").read_text().splitlines())


def test_every_released_import_route_field_flag_and_key_remains(surface, released):
    assert sorted(line for line in released - surface if not line.endswith("is required")) == []


def test_nothing_that_was_released_asks_for_more_than_it_did(surface, released):
    required = (line for line in surface - released if line.endswith("is required"))
    assert sorted(line for line in required if line.partition(":")[0] in released) == []
