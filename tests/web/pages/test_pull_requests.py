import re

from support.reports import report
from ulpwatch_service.db.columns import now
from ulpwatch_service.db.tables.github import Head, PullRequest


def test_a_pull_request_finds_its_heads_and_its_merge_and_only_an_open_fork_waits(site):
    def found(search):
        page = site.http.get("/projects/demo/runs", params={"q": search}).raise_for_status().text
        return re.findall(r'"/runs/(\d+)"', page), re.findall(r"Approve (\w)\w{7}<", page)

    site.http.patch("/api/v1/projects/demo", json={"github": "octo/kernels"}).raise_for_status()
    subjects = ("Old head", "Head of two", "Squashed (#42)", "Other (#421)")
    old, shared, _, _ = (site.judge(report(), site.repo.commit(s))["commit"] for s in subjects)
    heads = {42: shared, 43: shared, 44: "a" * 40, 45: "b" * 40}
    with site.database.write() as session:
        for number, sha in heads.items():
            times = {"updated_at": now(), "closed_at": now() if number == 45 else None}
            session.add(PullRequest(project_id=1, number=number, sha=sha, **times))
        for sha, number in {old: 42, shared: 43, "a" * 40: 44, "b" * 40: 45}.items():
            session.add(Head(project_id=1, sha=sha, pull_number=number, fork=True))
    for search in ("#42", "https://github.com/octo/kernels/pull/42/files"):
        assert found(search) == (["3", "2", "1"], [])
    assert "2" in found("43")[0]
    assert (found("#44"), found("#" + "9" * 30)) == (([], ["a"]), ([], []))
    assert found("") == (["4", "3", "2", "1"], ["a"])
    submitter = {"token": site.token("submit", "demo")["token"], "commit": "a" * 40}
    assert site.http.post("/projects/demo/approvals", data=submitter).status_code == 403
