"""The autotuner is pinned to a configuration that Triton itself would be willing to run."""

from types import SimpleNamespace

import pytest
import triton
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

from ulpwatch.engine.errors import NotDerivable
from ulpwatch.engine.variants.triton_launches import Launches

CONFIGS = [triton.Config({}, maxnreg=32), triton.Config({}, num_ctas=2), triton.Config({})]
ERRORS = [
    OutOfResources(2, 1, "registers"),
    PTXASError("no"),
    CompileTimeAssertionFailure("", None),
]


def tuner(run):
    """Its kernel stands in for one on a GPU."""

    def kernel():
        pass

    launcher = SimpleNamespace(fn=kernel, run=run)
    return Autotuner(launcher, [], CONFIGS, [], None, None, do_bench=lambda *_, **__: [1, 1, 1])


@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_a_configuration_that_does_not_compile_is_skipped(error):
    def run(**settings):
        if settings.get("maxnreg"):
            raise error
        return settings["num_ctas"]

    launches = Launches()
    with launches.pinned({}):
        assert tuner(run).run() == 2
    names = launches.configs["kernel"]
    assert len(set(names)) == len(CONFIGS)
    with launches.pinned({"kernel": names[0]}), pytest.raises(NotDerivable):
        tuner(run).run()


def test_the_op_raises_if_none_compiles():
    def run(**_):
        raise ERRORS[0]

    with Launches().pinned({}), pytest.raises(OutOfResources):
        tuner(run).run()
