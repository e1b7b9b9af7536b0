"""One real server keeps its caches over a few commits, and none of them hides a change."""

import pytest

from support.repos import Repo
from support.server import running_server

CONFIG = 'suites = ["numerics"]\nbuild = []\nmodes = ["compile"]\npaths = ["ops.py"]\n'
# In a new cache, preparing for the first kernel takes longer than the few here take to compile.
CONFIG += (
    'env = { TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS = "0", TORCHINDUCTOR_VEC_ISA_OK = "1" }'
)
OPS = """
    import torch

    @torch.library.custom_op("warm::double", mutates_args=())
    def double(x: torch.Tensor) -> torch.Tensor:
        return 2 * x

    double.register_fake(torch.empty_like)
    double.register_autograd(lambda ctx, g: FACTOR * g)
"""
SUITE = """
    import torch
    from ops import double
    from ulpwatch import Case, check

    @check()
    def doubled():
        return Case(double, lambda x: 2 * x, args=(torch.randn(9000, requires_grad=True),))
"""


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """The first commit has no suite, and is backfilled with the second's."""
    folder = tmp_path_factory.mktemp("warm")
    repo = Repo(folder / "repo")
    first = repo.commit(files={"ops.py": OPS.replace("FACTOR", "2")})
    adopted = repo.commit(files={"ulpwatch.toml": CONFIG, "numerics/suite.py": SUITE})
    docs = repo.commit(files={"README.md": "Twice"})
    wrong = repo.commit(files={"ops.py": OPS.replace("FACTOR", "3")})
    with running_server(folder / "data", ULPWATCH_DEVICE="cpu") as server:
        server.register(repo)
        body = {"until": first, "suite_from": adopted}
        [old] = server.http.post("/api/v1/projects/demo/backfill", json=body).json()["items"]
        runs, kernels = [server.finished(old["id"])], []
        for sha in (adopted, docs, wrong):
            kernels.append(set(server.data.glob("caches/kernels/*/inductor/??/*.so")))
            runs.append(server.finished(server.post(sha)))
        yield runs, kernels


def test_an_old_commit_runs_with_a_newer_suite(story):
    (old, adopted, _, _), _ = story
    assert (old["verdict"], adopted["verdict"]) == ("pass", "pass")
    assert adopted["jobs"][0]["baseline"] == old["commit"]


def test_another_commit_compiles_no_kernel_again(story):
    _, kernels = story
    assert kernels[0] == kernels[1] != set()


def test_a_commit_to_the_docs_reuses_its_parents_results(story):
    (_, adopted, docs, wrong), _ = story
    assert (docs["verdict"], docs["jobs"][0]["reused_from"]) == ("pass", adopted["commit"])
    assert wrong["jobs"][0]["reused_from"] is None


def test_compile_mode_catches_a_change_to_only_the_python_backward(story):
    (*_, wrong), _ = story
    assert wrong["verdict"] == "fail"
    assert wrong["reason"].startswith("doubled in compile: grad of x: rms error")
