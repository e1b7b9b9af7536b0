import subprocess
import sys
from pathlib import Path

import pytest

from support.reports import failed, report
from support.site import TOKEN

# No generated address may reach git, so a project's is always the test's own repository.
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and "url" in case.body:
        case.body["url"] = REPOSITORY
    if case.method == "PATCH" and isinstance(case.body, dict) and "name" in case.body:
        case.body["name"] = "demo"
    if case.method == "DELETE":  # The other routes need the project, under its name.
        return
    if "name" in (case.path_parameters or {}) and len(str(case.path_parameters["name"])) % 4:
        case.path_parameters["name"] = "demo"
"""


@pytest.mark.only_on("postgresql")  # It refuses more than SQLite does.
def test_no_generated_request_gets_a_5xx(site, tmp_path, monkeypatch):
    monkeypatch.setattr("ulpwatch_service.git.command.NETWORK_PROTOCOLS", "file")
    site.judge(report())
    site.judge(report(failed()))
    (tmp_path / "hooks.py").write_text(HOOKS.replace("REPOSITORY", repr(str(site.repo.path))))
    (tmp_path / "schemathesis.toml").write_text('hooks = "hooks.py"')
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{site.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {TOKEN}", "--checks", "not_a_server_error"),
        *("--phases", "coverage,fuzzing", "--max-examples", "15", "--seed", "0", "--no-color"),
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert len(site.get("/tokens")["items"]) > 0, "it did reach the routes that need a token"
