"""Which edits start a test's errors afresh."""

import pytest

from ulpwatch.project.sources import Sources

FILES = {
    "pkg/__init__.py": "def op(x): return x + 0",
    "tests/data/golden.json": "[1.5]",
    "tests/shapes.py": "WIDE = 512\nUNUSED = 3",
    "tests/starred.py": "def scale(): return 2.5",
    "tests/utils.py": """
from .shapes import WIDE
def make(): return torch.randn(WIDE)
def reference(x): return x * 1
def unrelated(): return 4
""",
    "tests/test_op.py": """
import utils
from pkg import op
from starred import *
from utils import reference as plain
torch.set_default_dtype(torch.float32)
SHIFT = 0.25

class TestOp:
    def prepare(self): return load("data/golden.json")

    @pytest.mark.parametrize("n", [1, 2])
    def test_op(self, n):
        "Says what it does."
        rtol = 1e-3
        x = utils.make() * scale() + SHIFT + self.prepare()
        assert torch.allclose(op(x), plain(x), atol=1e-5, rtol=rtol), "too far"

    def test_other(self): assert 6
""",
}


def digest(root, old="", new="", scope="code"):
    assert not old or sum(text.count(old) for text in FILES.values()) == 1
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text.replace(old, new))
    roots = [(root / "tests/test_op.py", name) for name in ("TestOp", "TestOp.test_op")]
    return Sources(root, ["test_*.py"]).digest(roots, scope)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x + 0", "x.half()"),
        ("UNUSED = 3", "UNUSED = 5"),
        ("return 4", "return 5"),
        ("assert 6", "assert 7"),
        ("class TestOp:", "# A comment.\ndef test_new(): assert 1\n\nclass TestOp:"),
        ("import op", "import other, op"),
        ("[1, 2]", "[0, 1, 2]"),
        ("Says what", "Tells what"),
        ("too far", "not close"),
        ("atol=1e-5", "atol=1e-2"),
        ("rtol = 1e-3", "rtol = 1e-1"),
    ],
)
def test_what_leaves_the_test_as_it_was(tmp_path, old, new):
    assert digest(tmp_path / "a") == digest(tmp_path / "b", old, new)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("op(x), plain", "op(-x), plain"),
        ("0.25", "0.5"),
        ("512", "513"),
        ("2.5", "3.5"),
        ("x * 1", "x.half()"),
        ("torch.randn", "torch.rand"),
        ("[1.5]", "[1.6]"),
        ("return load", "return 2 * load"),
        ("torch.float32", "torch.float16"),
    ],
)
def test_what_edits_it(tmp_path, old, new):
    assert digest(tmp_path / "a") != digest(tmp_path / "b", old, new)


def test_parameters_that_are_not_plain_values_count_by_their_code(tmp_path):
    assert digest(tmp_path / "a", scope="decorators") != digest(
        tmp_path / "b", "[1, 2]", "[3]", scope="decorators"
    )
