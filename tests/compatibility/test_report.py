"""A report that a release wrote opens whole, and serves as a baseline."""

import json
from pathlib import Path

from support.documents import missing_from
from support.harness import ulpwatch
from ulpwatch import codec

RELEASE = Path(__file__).with_name("cc477ec")
REPORT = RELEASE / "report.json"


def test_it_opens_with_every_field_that_it_had():
    written_again = json.loads(codec.dumps(codec.loads(REPORT.read_bytes())))
    assert missing_from(written_again, json.loads(REPORT.read_text())) == []


def test_it_serves_as_a_baseline(tmp_path):
    command = ("check", "suite.py", "--with-benchmarks", "--mode", "eager", "--baseline", REPORT)
    ran = ulpwatch(RELEASE, *command, to=tmp_path / "new.json", env={"TRUNCATE": "1"})
    changes = {result.check: result.change for result in ran.report.results}
    assert changes.pop("scale") == "regressed"
    assert changes == dict.fromkeys(["square", "wrong", "known", "scale_speed"], "same")
    assert "error rose from 0.29 to 0.5" in ran["scale"].reason
