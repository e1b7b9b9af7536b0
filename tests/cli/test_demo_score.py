from types import SimpleNamespace

from ulpwatch_cli.demo.history import DemoCommit
from ulpwatch_cli.demo.score import score


def test_the_score_objects_to_wrong_blame_a_miss_and_an_unnoticed_fix():
    def blame(sha, kind, fixed_in=None):
        commit, fix = SimpleNamespace(sha=sha), SimpleNamespace(sha=fixed_in)
        fixed = fixed_in and SimpleNamespace(run=SimpleNamespace(commit=fix))
        facts = {"kind": kind, "fixed_job": fixed, "checks": [], "reason": ""}
        return SimpleNamespace(first_bad=commit, culprit=commit, **facts)

    commits = [DemoCommit("a", "Slow", plants="speed"), DemoCommit("b", "Fix", fixes="Slow")]
    for found, right in [
        ([blame("a", "speed", "b")], [True]),
        ([blame("a", "speed")], [False]),
        ([blame("b", "speed")], [False, False]),
        ([], [False]),
    ]:
        assert [verdict for verdict, _ in score(commits, found)] == right
