"""A new mode or a new probe is one file, and one line of `names.py`."""

import shutil

from support.harness import REPOSITORY, ulpwatch, write_suite

MODE = """
from ulpwatch.engine.calls.program import Program
from ulpwatch.engine.modes.base import Mode


def prepare(samples):
    pair = samples[0].pair
    return Program(pair.case.op, pair.state, differentiates=False)


MODE = Mode(prepare)
"""
PROBE = """
import torch


def probe(context):
    torch.set_num_threads(2)
    try:
        context.trial("on two threads", context.variant(context.sample))
    finally:
        torch.set_num_threads(1)
"""
SUITE = """
    @check()
    def threaded():
        def op(x):
            return x * torch.get_num_threads()
        return Case(op, torch.clone, args=(torch.randn(300, requires_grad=True),))
"""


def test_a_new_mode_and_a_new_probe_are_run_and_reported(tmp_path):
    package = shutil.copytree(REPOSITORY / "harness/ulpwatch", tmp_path / "copy/ulpwatch")
    (package / "engine/modes/forward_only.py").write_text(MODE)
    (package / "engine/probes/threads.py").write_text(PROBE)
    names = (package / "names.py").read_text().replace("\nMODES = (", '\nMODES = ("forward_only",')
    (package / "names.py").write_text(names.replace("\nPROBES = (", '\nPROBES = ("threads",'))

    suite, modes = write_suite(tmp_path / "s.py", SUITE), ("--mode=eager", "--mode=forward_only")
    env = {"PYTHONPATH": str(package.parent)}
    ran = ulpwatch(tmp_path, "check", suite, *modes, to=tmp_path / "r.json", env=env)
    assert ran["threaded"].reason.startswith("threads probe: on two threads, output: ")
    forward_only = ran["threaded", "forward_only"]
    assert (forward_only.status, [o.name for o in forward_only.outputs]) == ("pass", ["output"])
