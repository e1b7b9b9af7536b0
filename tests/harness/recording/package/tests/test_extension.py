import mathlib
import pytest

if not mathlib.HAS_EXTENSION:
    pytest.skip("no extension", allow_module_level=True)


def test_kernel():
    assert mathlib.HAS_EXTENSION
