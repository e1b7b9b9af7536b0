import pytest
import torch

from kernels.problems import INTS, assert_same
from ulpwatch_kernels import complete_cumsum, reference

pytestmark = pytest.mark.usefixtures("device")


def test_by_hand():
    assert complete_cumsum(torch.tensor([3, 0, -1, 5])).tolist() == [0, 3, 3, 2, 7]
    assert complete_cumsum(torch.tensor([[1, 2], [3, 4]]).T).tolist() == [[0, 1, 4], [0, 2, 6]]


@pytest.mark.parametrize("dtype", INTS)
@pytest.mark.parametrize(
    "shape", [(0,), (1,), (2047,), (2048,), (2049,), (70_000,), (0, 5), (4, 0), (3, 4100)], ids=str
)
def test_agrees_with_the_reference(shape, dtype):
    x = torch.randint(-50, 1000 if dtype == torch.int32 else 1 << 40, shape, dtype=dtype)
    assert_same(complete_cumsum(x), reference.complete_cumsum(x))


def test_the_largest_int32_sum_is_allowed():
    x = torch.tensor([2**31 - 2, 1], dtype=torch.int32)
    assert complete_cumsum(x).tolist() == [0, 2**31 - 2, 2**31 - 1]
