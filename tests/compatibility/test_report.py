"""A report that a release wrote opens whole, and serves as a baseline."""

import json
from dataclasses import replace

import pytest

from support.documents import missing_from
from support.harness import ulpwatch
from support.releases import RELEASES, folder_of, restore_repository, upgraded_site
from ulpwatch import codec
from ulpwatch_service.facts import FILES


def against_its_report(release, *arguments, to, env=None):
    command = ("check", *arguments, "--memory-limit", "4", "--baseline", "report.json")
    return ulpwatch(folder_of(release), *command, to=to / "new.json", env=env)


def newly_wrong(ran):
    return {result.case: result.reason for result in ran.report.results if result.newly_wrong}


@pytest.fixture(scope="module")
def unchanged(tmp_path_factory):
    """Today's harness on the code that c9edabc reported on, with the faults that it did not see."""
    return against_its_report("c9edabc", to=tmp_path_factory.mktemp("unchanged"))


@pytest.mark.parametrize("release", RELEASES)
def test_it_opens_with_every_field_that_it_had(release):
    written = (folder_of(release) / "report.json").read_bytes()
    written_again = json.loads(codec.dumps(codec.loads(written)))
    assert missing_from(written_again, json.loads(written)) == []


def test_it_serves_as_a_baseline(tmp_path):
    arguments = ("suite.py", "--with-benchmarks", "--mode", "eager")
    ran = against_its_report("cc477ec", *arguments, to=tmp_path, env={"TRUNCATE": "1"})
    changes = {result.check: result.change for result in ran.report.results}
    assert changes.pop("scale") == "regressed"
    assert changes == dict.fromkeys(["square", "wrong", "known", "scale_speed"], "same")
    assert "error rose from 0.29 to 0.5" in ran["scale"].reason


def test_unchanged_code_is_not_blamed_for_what_the_release_did_not_see(unchanged):
    assert newly_wrong(unchanged) == {}
    assert len(unchanged.report.results) == 9
    assert not {result.change for result in unchanged.report.results} & {"new", "removed"}


def test_a_loss_that_comes_with_the_upgrade_is_blamed(tmp_path):
    ran = against_its_report("c9edabc", "--case=scale", to=tmp_path, env={"TRUNCATE": "scale"})
    assert list(newly_wrong(ran)) == ["scale"]
    assert "error rose from 0.29 to 0.5" in ran["scale"].reason


@pytest.mark.empty_database
def test_the_server_passes_the_first_commit_after_the_upgrade(
    unchanged, tmp_path, repo, database_url
):
    released = codec.loads((folder_of("c9edabc") / "report.json").read_bytes())
    with upgraded_site("c9edabc", tmp_path, database_url) as site:
        restore_repository(site, repo)
        id = site.post(repo.commit(), "ops")
        # Today's workers list their packages too, so the baseline is run again.
        report = replace(unchanged.report, environment=released.environment | {FILES: "0"})
        while lease := site.claim(pool="cpu"):
            site.answer(report, lease)
        run = site.run(id)
        assert (run["verdict"], run["jobs"][0]["baseline_run"]) == ("pass", id + 1)
        assert site.regressions("ops") == []
