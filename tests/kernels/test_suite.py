"""ulpwatch checks the kernel package with the repository's own config."""

import json
import sys

from kernels.child import run


def test_the_suite_passes_in_every_mode(tmp_path):
    report = tmp_path / "report.json"
    flags = ["--device", "cpu", "--explore", "off", "--jobs", "1", "--json", report]
    run([sys.executable, "-m", "ulpwatch", "check", *flags])
    results = json.loads(report.read_text())["results"]
    assert [(r["check"], r["mode"], r["status"]) for r in results if r["status"] != "pass"] == []
    modes = {result["mode"] for result in results}
    assert modes == {"eager", "compile", "export", "export_strict", "joint", "aoti"}
