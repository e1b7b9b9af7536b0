"""Which commit the Action compares with, starting from a shallow checkout."""

import pytest

from support.actions import Event, check_out, merge_group, pull_request, push
from support.repos import Repo
from ulpwatch.builds.git import Repository
from ulpwatch_cli.action.base import ActionError, find_base


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """The branch `topic` leaves `main` at `fork`, and has merged `merged` of it since."""
    origin = Repo(tmp_path_factory.mktemp("base") / "origin")
    origin.at = {"root": origin.commit(), "fork": origin.commit(), "merged": origin.commit()}
    origin.at["tip"] = origin.commit()
    origin.branch("topic", origin.at["fork"])
    origin.commit(files={"a": ""})
    origin.git("merge", "--quiet", "--no-edit", origin.at["merged"])
    origin.at["head"] = origin.commit(f"Not a header\n\nparent {origin.at['root']}")
    return origin


@pytest.fixture
def base_of(origin, tmp_path):
    def find(event, checked_out=None):
        clone = check_out(origin, checked_out or event.sha, tmp_path / "work")
        sha = find_base(Repository(clone.path), event.name, event.payload, event.ref)
        assert clone.git("cat-file", "-t", sha) == "commit"
        return {commit: name for name, commit in origin.at.items()}[sha]

    return find


def test_a_pull_request_is_compared_with_what_it_was_merged_into_or_with_its_merge_base(
    origin, base_of
):
    event = pull_request(origin, 1, origin)
    assert base_of(event) == "tip"
    assert base_of(event, checked_out=origin.at["head"]) == "merged"
    with pytest.raises(ActionError, match="none of the change"):
        base_of(event, checked_out=origin.at["tip"])
    with pytest.raises(ActionError, match="does not run on pull_request_target"):
        base_of(Event("pull_request_target", "refs/heads/main", origin.at["tip"], event.payload))


def test_a_merge_group_is_compared_with_its_parent_in_the_queue(origin, base_of):
    assert base_of(merge_group(origin.at["head"], origin.at["fork"])) == "fork"
    with pytest.raises(ActionError, match="could not be fetched"):
        base_of(merge_group(origin.at["head"], "1" * 40))


def test_a_push_is_compared_with_the_default_branch_as_it_was(origin, base_of):
    at = origin.at
    assert base_of(push(at["tip"], before=at["fork"])) == "fork"
    assert base_of(push(at["tip"], before="1" * 40)) == "merged"
    assert base_of(push(at["root"])) == "root"
    assert base_of(push(at["head"], before=at["fork"], ref="refs/heads/topic")) == "merged"
    assert base_of(push(at["tip"], ref="refs/tags/v1")) == "merged"
