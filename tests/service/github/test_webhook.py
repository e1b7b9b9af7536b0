from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from support.deliveries import comment, merge_group, pull, push, signed
from support.github import INSTALLATION, REPO
from support.reports import failed, report
from ulpwatch_service.api.routes.webhook import is_signed
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.github.inbox import MAX_ATTEMPTS

pytestmark = pytest.mark.only_on("postgresql")

ABSENT = "f" * 40


def test_githubs_own_example_of_a_signature():
    signature = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    assert is_signed("It's a Secret to Everybody", b"Hello, World!", signature)
    assert not is_signed("It's a Secret to Everybody", b"Hello, World!", "sha256=é")


def test_with_no_secret_set_everything_is_refused(site):
    for secret in ("", "guess"):
        assert site.http.post(**signed("ping", {}, secret=secret)).status_code == 401


def test_what_cannot_be_acted_on_is_answered_for_what_it_is(linked):
    sha = linked.repo.commit()
    for request, status, words in [
        (signed(*push(sha), secret="wrong"), 401, "signature is wrong"),
        ({"url": "/webhooks/github", "content": b"{}"}, 401, "no X-Hub-Signature-256"),
        (signed("push", b"\xff"), 400, "neither JSON"),
        (signed("push", b"[]"), 422, "form"),
        (signed("push", {"after": sha}), 422, "lacks 'ref'"),
        (signed(*push("--upload-pack=touch x")), 422, "bad sha"),
        (signed("push", b" " * 26 * 2**20), 413, "25,600 KiB"),
        (signed("ping", b'{"zen": ""}'), 202, "ignored"),
        (signed("star", {"padding": "x" * 2**20}), 202, "ignored"),
        (signed(*pull(sha, "labeled")), 202, "ignored"),
        (signed(*push("0" * 40, deleted=True, head_commit=None)), 202, "ignored"),
        (signed("check_suite", {"action": "requested"}), 202, "ignored"),
        (signed(*comment("Try /ulpwatch approve")), 202, "ignored"),
        (signed(*push(sha, repository={"full_name": "other/repo"})), 202, "queued"),
        (signed(*push(sha, "refs/heads/gh-pages")), 202, "queued"),
    ]:
        response = linked.site.http.post(**request)
        assert (response.status_code, words in response.text) == (status, True), response.text
    linked.settle()
    assert linked.runs() == []


@pytest.mark.parametrize("form", [False, True])
def test_a_commit_gets_one_run_however_it_is_announced(linked, form):
    sha = linked.repo.commit(files={"ulpwatch.toml": ""})
    assert linked.deliver(push(sha), guid="one", form=form) == "queued"
    assert linked.deliver(push(sha), guid="one", form=form) == "seen before"
    linked.answer(report())
    linked.repo.git("tag", "-a", "v1", "-m", "An annotated tag")
    tag = push(sha, "refs/tags/v1", after=linked.repo.git("rev-parse", "v1"))
    for event in (push(sha), pull(sha), merge_group(sha), tag):
        linked.deliver(event, form=form)
    assert linked.runs() == [(sha, "finished")]

    for name in ("check_run", "check_suite"):
        linked.deliver((name, {"action": "rerequested", name: {"head_sha": sha}}))
    assert linked.runs() == [(sha, "finished"), (sha, "queued")]
    assert [check["status"] for check in linked.hub.checks.values()] == ["completed", "queued"]


def test_deliveries_that_arrive_together_each_get_their_own_answer(linked):
    sha = linked.repo.commit()
    kinds = [
        (signed(*push(sha), guid="same"), 202),
        (signed(*push(sha), secret="wrong"), 401),
        (signed("push", b"{"), 400),
    ] * 20
    with ThreadPoolExecutor(20) as pool:
        got = list(pool.map(lambda kind: linked.site.http.post(**kind[0]).status_code, kinds))
    assert got == [status for _, status in kinds]
    linked.settle()
    assert linked.runs() == [(sha, "queued")]


def test_a_newer_push_or_closing_cancels_and_late_events_change_nothing(linked):
    linked.with_a_baseline()
    a, b, c = (linked.repo.commit() for _ in range(3))
    linked.deliver(pull(a, at=10))
    linked.deliver(pull(c, "synchronize", before=b, at=20))
    linked.deliver(pull(b, "synchronize", before=a, at=20))
    linked.deliver(pull(a, "reopened", at=15))
    linked.deliver(push(a, "refs/heads/topic"))
    assert linked.runs()[1:] == [(a, "cancelled"), (c, "queued")]
    assert linked.hub.check_of(a)["conclusion"] == "cancelled"

    linked.deliver(pull(c, number=8))
    linked.deliver(pull(c, "closed"))
    assert linked.runs()[-1] == (c, "queued"), "another pull request has the commit too"
    linked.deliver(pull(c, "closed", number=8))
    linked.deliver(pull(c, "reopened"))
    assert linked.runs()[-2:] == [(c, "cancelled"), (c, "queued")]


def test_a_merge_queues_run_serves_the_default_branch_when_it_lands(linked):
    linked.with_a_baseline()
    dropped, landing = linked.repo.commit(), linked.repo.commit()
    for event in (merge_group(dropped), merge_group(dropped, "destroyed"), merge_group(landing)):
        linked.deliver(event)
    linked.answer(report(failed()))
    assert linked.site.regressions() == []
    linked.repo.git("branch", "--force", "main", landing)
    for _ in range(2):
        linked.deliver(push(landing))
    assert linked.runs()[1:] == [(dropped, "cancelled"), (landing, "finished")]
    assert [regression["first_bad"] for regression in linked.site.regressions()] == [landing]


def test_a_commit_that_cannot_be_fetched_is_tried_again_and_then_shown_as_an_error(linked):
    linked.deliver(push(ABSENT), guid="lost")
    assert linked.hub.checks == {}
    for _ in range(MAX_ATTEMPTS):
        linked.wait(3600)
    check = linked.hub.check_of(ABSENT)
    assert (check["conclusion"], "unknown commit" in check["output"]["summary"]) == (
        "failure",
        True,
    )
    assert linked.deliver(push(ABSENT), guid="lost") == "queued"


def test_installations_are_listed_on_the_settings_page(linked):
    def installed(event, action, **lists):
        named = {key: [{"full_name": name} for name in names] for key, names in lists.items()}
        linked.deliver((event, {"action": action, "installation": {"id": INSTALLATION}, **named}))
        page = linked.site.http.get("/settings").text
        return f"{REPO} is the project" in page, "installed on octo/other" in page

    assert installed("installation", "created", repositories=[REPO, "octo/other"]) == (True, True)
    event = "installation_repositories"
    assert installed(event, "removed", repositories_removed=["octo/other"]) == (True, False)
    assert installed("installation", "deleted") == (False, False)


def test_a_branch_is_run_if_the_projects_subfolder_has_a_config(linked):
    with linked.site.database.write() as session:
        session.execute(update(Project).values(subfolder="ops"))
    linked.repo.branch("topic")
    for files in ({"pyproject.toml": ""}, {"ops/ulpwatch.toml": ""}):
        linked.deliver(push(sha := linked.repo.commit(files=files), "refs/heads/topic"))
    assert linked.runs() == [(sha, "queued")]
