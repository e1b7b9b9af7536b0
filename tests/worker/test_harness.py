import os

import pytest

from support.harness import ulpwatch, write_suite
from support.reports import report
from ulpwatch.codec import ReportError, dumps, loads
from ulpwatch_worker.harness import (
    MAX_REPORT_BYTES,
    PROGRESS_FILE,
    harness_progress,
    read_output,
    selection_flags,
)


def test_a_report_is_read_only_from_a_plain_file_of_bounded_size(tmp_path):
    (tmp_path / "plain").write_text(dumps(report()))
    assert loads(read_output(tmp_path / "plain")) == report()
    (tmp_path / "link").symlink_to("plain")
    with pytest.raises(OSError, match="symbolic links"):
        read_output(tmp_path / "link")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ReportError, match="not a regular file"):
        read_output(tmp_path / "pipe")
    os.truncate(tmp_path / "plain", MAX_REPORT_BYTES + 1)
    with pytest.raises(ReportError, match="larger than"):
        read_output(tmp_path / "plain")


def test_a_selection_never_forces_a_mode_that_the_config_leaves_out():
    selection = {("a[n=1]", "eager"), ("b", "compile")}
    cases = ["--case=a[n=1]", "--case=b"]
    modes = ["--mode=compile", "--mode=eager"]
    assert selection_flags(selection, ["eager", "compile", "export"]) == cases + modes
    assert selection_flags(selection, ["eager"]) == cases
    assert selection_flags((), ["eager"]) == []


def test_progress_is_read_from_the_file_that_the_harness_keeps(tmp_path):
    assert harness_progress(tmp_path) is None
    suite = "@check(n=[1, 2])\ndef one(n):\n    return Case(abs, abs, args=(torch.ones(n),))"
    flags = ("--mode=eager", "--progress-file", file := tmp_path / PROGRESS_FILE)
    ulpwatch(tmp_path, "check", write_suite(tmp_path / "s.py", suite), *flags, to=tmp_path / "r")
    assert harness_progress(tmp_path) == (2, 2)
    for text in (
        '{"done": 1, "to',
        '{"done": "1", "total": 2}',
        '{"done": 1, "total": 9999999999}',
    ):
        file.write_text(text)
        assert harness_progress(tmp_path) is None
