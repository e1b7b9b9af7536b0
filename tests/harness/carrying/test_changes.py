"""Which results a change affects, with packages that are imported and run in this process."""

import sys
from importlib import import_module
from types import CodeType

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from ulpwatch.engine.reach.functions import Functions
from ulpwatch.impact.changes import Changes
from ulpwatch.impact.definitions import read_module
from ulpwatch.impact.records import merged
from ulpwatch.reach import Imports, Reach, Record


def record_of(files, reaches=None, imported=(), **others):
    modules = {
        file: read_module(file, name_of(file), str(hash(text)), text.encode())
        for file, text in files.items()
    }
    imports = {"tests": Imports(tuple(files), code=tuple(imported))}
    return Record(modules=modules, imports=imports, reaches=reaches or {}, **others)


def name_of(file):
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def codes_in(code):
    for one in (x for x in code.co_consts if isinstance(x, CodeType)):
        yield one
        yield from codes_in(one)


def run(files, count):
    """The values of `use_N` in each module, and the record of a run that calls them in turn."""
    modules, functions = record_of(files).modules, Functions()

    def ran():
        return tuple(
            f"{code.co_filename}::{name}"
            for code in functions.take()
            if code.co_flags & 1 and code.co_filename in modules
            for name, one in modules[code.co_filename].definitions.items()
            if one.spans and one.spans[0] <= code.co_firstlineno <= one.spans[-1]
        )

    with pytest.MonkeyPatch.context() as patch:
        for file, text in files.items():
            patch.setitem(sys.modules, name_of(file), module := type(sys)(name_of(file)))
            for one in codes_in(code := compile(text, file, "exec")):
                functions.watch(one)
            exec(code, vars(module))
        imported, values, reaches = ran(), {}, {}
        for n in range(count):
            values[n], reaches[str(n)] = getattr(import_module(f"m{n}"), f"use_{n}")(), Reach(ran())
    return values, record_of(files, reaches, imported)


#: Ways to give `get_N` a value. {x} is its own number, and {y} calls an earlier module.
SHAPES = [
    "def get_{n}(): return {x} + {y}",
    "C{n} = {x}\ndef get_{n}(): return C{n} + {y}",
    "C{n} = {x}\nD{n} = C{n} * 2\ndef get_{n}(d=D{n}): return d + {y}",
    "C{n} = {x} + {y}\ndef get_{n}(): return C{n}",
    "import functools\n@functools.cache\ndef get_{n}(): return {x} + {y}",
    "def f{n}(): return {x} + {y}\nT{n} = {{1: f{n}}}\ndef get_{n}(): return T{n}[1]()",
    "C{n} = {x}\ndef get_{n}(): return globals()['C' + '{n}'] + {y}",
    "class K{n}:\n  c = {x}\n  def f(self): return self.c + {y}\nget_{n} = K{n}().f",
    "class B{n}:\n  c = {x}\nclass K{n}(B{n}): pass\ndef get_{n}(): return K{n}.c + {y}",
    "import functools\ndef f{n}(c): return c + {y}\nget_{n} = functools.partial(f{n}, {x})",
    "if True:\n  C{n} = {x}\ndef get_{n}(): return C{n} + {y}",
    "R{n} = []\nR{n}.append({x})\ndef get_{n}(): return R{n}[0] + {y}",
    "M{n} = None\ndef f{n}():\n  global M{n}\n  M{n} = {x} + {y}\n"
    "def get_{n}():\n  if M{n} is None: f{n}()\n  return M{n}",
    "class K{n}:\n  c = None\n  def f(self):\n    self.c = self.c or {x} + {y}\n    return self.c\n"
    "S{n} = K{n}()\ndef get_{n}(): return S{n}.f()",
]
#: Ways to import and call module {m}.
CALLS = [
    ("from m{m} import get_{m}", "get_{m}()"),
    ("from m{m} import get_{m} as g{n}", "g{n}()"),
    ("from m{m} import *", "get_{m}()"),
    ("import m{m} as o{n}", "o{n}.get_{m}()"),
    ("import m{m}", "getattr(m{m}, 'get_' + '{m}')()"),
    ("import sys", "sys.modules['m{m}'].get_{m}()"),
    ("", "__import__('m' + '{m}').get_{m}()"),
    ("", "0"),
]
_MODULE = st.tuples(st.sampled_from(SHAPES), st.sampled_from(CALLS), st.integers(0, 9))


def package(plan, edited=None):
    files = {}
    for n, (shape, call, other) in enumerate(plan):
        line, y = (x.format(n=n, m=other % n) for x in call) if n else ("", "0")
        body = shape.format(n=n, x=7 if n == edited else 1, y=y)
        files[f"m{n}.py"] = f"{line}\n{body}\ndef use_{n}(): return get_{n}()\n"
    return files


@settings(max_examples=200, phases=[Phase.generate], derandomize=True, deadline=None)
@given(st.lists(_MODULE, min_size=3, max_size=5), st.integers(0, 2))
def test_whatever_an_edit_changes_is_affected(plan, edited):
    before, old = run(package(plan), len(plan))
    after, new = run(package(plan, edited), len(plan))
    changes = Changes(old, new)
    changed = [n for n in before if before[n] != after[n]]
    assert edited in changed
    assert changes.for_all or all(changes.affects(old.reaches[str(n)]) for n in changed)


def test_a_function_is_seen_each_time_however_often_it_has_run():
    def hot(x):
        return x + 1

    (functions := Functions()).watch(hot.__code__)
    for calls in (1, 0, 100_000, 1, 0):
        assert [hot(n) for n in range(calls)] == list(range(1, calls + 1))
        assert (hot.__code__ in functions.take()) == bool(calls)


PACKAGE = {
    "p/__init__.py": "from .a import *\nfrom . import b\n",
    "p/a.py": """
import torch, triton
__all__ = ["norm", "rope"]
@triton.jit
def _inner(x): return x * 2
@triton.jit
def _kernel(x): return _inner(x)
def norm(x): return _kernel[1](x)
def rope(x): return max(x, 3)
""",
    "p/b.py": """
import torch
from torch import relu as act
class Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x): return act(x)
    @staticmethod
    def backward(ctx, grad): return grad * 4
@torch.library.custom_op("p::one", mutates_args=())
def one(x): return x + 5
@one.register_fake
def _(x): return x + 6
@torch.library.custom_op("p::two", mutates_args=())
def two(x): return x + 7
@two.register_fake
def _(x): return x + 8
""",
    "test_p.py": """
import p
class TestA:
    def test_norm(self): p.norm(1)
    def test_rope(self): p.rope(1)
def test_gelu(): p.b.Gelu.apply(1)
def test_one(): p.b.one(1)
def test_by_name(name): getattr(p.b, name)(1)
def test_docs(): assert p.rope.__doc__
""",
}
SEEN = {
    "norm": ("test_p.py::TestA.test_norm", "p/a.py::norm"),
    "rope": ("test_p.py::TestA.test_rope", "p/a.py::rope"),
    "gelu": ("test_p.py::test_gelu", "p/b.py::Gelu.forward"),
    "one": ("test_p.py::test_one",),
    "two by name": ("test_p.py::test_by_name", "p/b.py::two"),
    "docs": ("test_p.py::test_docs",),
}


def after(old, new):
    assert sum(text.count(old) for text in PACKAGE.values()) == 1
    before = record_of(PACKAGE, {name: Reach(code) for name, code in SEEN.items()})
    return Changes(before, record_of({k: text.replace(old, new) for k, text in PACKAGE.items()}))


@pytest.mark.parametrize(
    ("old", "new", "affected"),
    [
        ("x * 2", "x * 9", {"norm"}),
        ("grad * 4", "grad * 9", {"gelu"}),
        ("relu as act", "gelu as act", {"gelu", "two by name"}),
        ("x + 5", "x + 9", {"one"}),
        ("x + 6", "x + 9", {"one"}),
        ("x + 8", "x + 9", {"two by name"}),
        ("def rope", "def max(*_): return 0\ndef rope", {"rope"}),
        ('"norm", "rope"', '"rope"', {"norm"}),
        ('"norm", "rope"]', '"norm", "rope", "new"]\ndef new(): pass', set()),
        ("def rope(x): ", "def rope(x):\n  'Rotates.'  # Twice.\n  ", set()),
    ],
)
def test_an_edit_affects_only_what_reaches_it(old, new, affected):
    changes = after(old, new)
    assert not changes.for_all
    assert {name for name in SEEN if changes.affects(Reach(SEEN[name]))} == {*affected, "docs"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"p::one", mutates_args=()', '"p::one", mutates_args=("x",)'),
        ("def rope", "torch.backends.cuda.matmul.allow_tf32 = True\ndef rope"),
        ("def test_gelu", "torch.set_default_dtype(torch.half)\ndef test_gelu"),
        ("def rope", "def rope("),
    ],
)
def test_what_an_import_does_counts_for_all(old, new):
    changes = after(old, new)
    assert "does as it is imported has changed" in changes.for_all
    assert not changes.only_native


def test_a_result_names_the_changes_that_it_reaches():
    assert after("x * 2", "x * 9").reached_by(Reach(SEEN["norm"])) == ("p/a.py::_inner",)


def test_shards_that_saw_other_code_give_no_record():
    one, other = (record_of(PACKAGE, {name: Reach(SEEN[name])}) for name in ("norm", "rope"))
    assert set(merged([one, other]).reaches) == {"norm", "rope"}
    assert merged([one, record_of(PACKAGE | {"p/a.py": ""})]) is None
