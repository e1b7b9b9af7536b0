import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ulpwatch.runner.explore.boundary import find_boundary
from ulpwatch.trial import Range

LADDER = (1, 3, 8, 17, 33, 100, 257, 1025, 4104, 65552)


def boundary(is_wrong, ordinary=128):
    known = {n: is_wrong(n) for n in (*LADDER, ordinary, 2 * ordinary, 3 * ordinary // 2)}
    return find_boundary(known, Range("the width", ordinary), is_wrong)


@pytest.mark.parametrize(
    ("is_wrong", "expected"),
    [
        (lambda n: n % 2 == 1, ("is odd", 1)),
        (lambda n: n % 8 != 0, ("is not a multiple of 8", 1)),
        (lambda n: n % 32 != 0, ("is not a multiple of 32", 1)),
        (lambda n: n % 128 != 0, ("is not a multiple of 128", 1)),
        (lambda n: n > 32 and n % 32 != 0, ("is 33 or more and not a multiple of 32", 33)),
        (lambda n: n.bit_count() > 1, ("is not a power of two", 3)),
        (lambda n: n > 1024, ("is above 1,024", 1025)),
        (lambda n: n > 65535, ("is above 65,535", 65536)),
        (lambda n: n < 16, ("is below 16", 1)),
        (lambda n: n == 17, None),
        (lambda n: n in (3, 100, 4104), None),
    ],
)
def test_a_boundary_is_put_in_words_with_its_smallest_wrong_size(is_wrong, expected):
    assert boundary(is_wrong) == expected


@given(st.integers(256, 65_000))
@settings(derandomize=True, database=None, max_examples=200)
def test_what_is_said_of_a_limit_is_true_even_if_the_search_runs_out(limit):
    words, smallest = boundary(lambda n: n > limit)
    assert smallest > limit
    assert words in (f"is above {limit:,}", f"is {smallest:,} or more")
