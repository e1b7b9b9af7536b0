import re
import signal
import subprocess
import sys

import pytest

from support.api import wait_for
from support.harness import write_suite
from ulpwatch import codec

SUITE = """
    import pathlib, time

    def hang(x):
        pathlib.Path("hanging").touch()
        time.sleep(100)

    @check()
    def first():
        return Case(torch.neg, torch.neg, args=(torch.ones(3),), modes=["eager"])

    @check()
    def second():
        return Case(OP, torch.neg, args=(torch.ones(3),), modes=["eager"])

    @check()
    def third():
        return Case(hang, torch.neg, args=(torch.ones(3),), modes=["eager"])
"""


@pytest.mark.parametrize(
    ("how", "op", "status"),
    [(signal.SIGINT, "torch.abs", "fail"), (signal.SIGTERM, "torch.neg", "pass")],
)
def test_an_interrupted_check_reports_what_it_has_and_never_passes(tmp_path, how, op, status):
    write_suite(tmp_path / "suite.py", SUITE.replace("OP", op))
    flags = ["suite.py", "--jobs=1", "--explore=off", "--json=r.json", "--junit=r.xml"]
    command = ["env", "--default-signal=INT", sys.executable, "-m", "ulpwatch", "check", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as harness:
        wait_for((tmp_path / "hanging").exists)
        harness.send_signal(how)
        out, progress = harness.communicate(timeout=30)
    assert re.findall(r"\[(\d/\d)\]", progress) == ["3/9", "6/9"]
    report = codec.loads((tmp_path / "r.json").read_text())
    assert ([r.status for r in report.results], harness.returncode) == (["pass", status], 128 + how)
    for text in (report.errors[0], out, (tmp_path / "r.xml").read_text()):
        assert "the run was interrupted" in text
    assert ("FAIL  second eager\n  output: " in out) == (status == "fail")
