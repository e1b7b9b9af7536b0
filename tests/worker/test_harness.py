import os

import pytest

from support.harness import ulpwatch, write_suite
from support.reports import report
from ulpwatch.codec import ReportError, dumps, loads
from ulpwatch_worker.harness import (
    FAILURES_FILE,
    MAX_REPORT_BYTES,
    PROGRESS_FILE,
    HarnessWatch,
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


def test_the_harness_starts_with_what_it_is_told_and_is_followed_by_its_files(tmp_path):
    failures = []
    watch = HarnessWatch(tmp_path, failures.append)
    assert watch.look("") is None
    suite = "@check(n=[1, 2])\ndef one(n): return Case(lambda x: x * n, abs, (torch.ones(n),))"
    (tmp_path / "first").write_text('["one[n=2]"]')
    flags = ("--mode=eager", "--explore=off", "-j1", "--first-file=first")
    flags += ("--progress-file", file := tmp_path / PROGRESS_FILE, "--failures-file", FAILURES_FILE)
    ran = ulpwatch(
        tmp_path, "check", write_suite(tmp_path / "s.py", suite), *flags, to=tmp_path / "r"
    )
    assert [result.case for result in ran.report.results] == ["one[n=1]", "one[n=2]"]
    first, reason, *_ = ran.err.splitlines()
    assert "fail  one[n=2]" in first and reason.strip() == ran["one[n=2]"].reason
    with (tmp_path / FAILURES_FILE).open("a") as half_written:
        half_written.write('{"check": "on')
    assert watch.look("") == watch.look("") == (2, 2)
    assert [(one.case, one.reason) for one in failures] == [("one[n=2]", reason.strip())]
    for text in (
        '{"done": 1, "to',
        '{"done": "1", "total": 2}',
        '{"done": 1, "total": 9999999999}',
    ):
        file.write_text(text)
        assert harness_progress(tmp_path) is None
