"""The real worker and the real harness, on a project that has `shards`."""

import re

import pytest

from support.workers import work

FILES = {
    "ulpwatch.toml": """
        suites = ["suite.py"]
        pytest = ["tests/", "--disable-plugin-autoload"]
        build = ["echo one build"]
        modes = ["eager"]
        explore = "off"
        shards = 2
    """,
    "suite.py": """
        import torch
        from ulpwatch import Case, check

        @check(size=[3, 4])
        def negate(size):
            return Case(torch.neg, torch.neg, args=(torch.ones(size),))
    """,
    "tests/conftest.py": """
        import random

        def pytest_collection_modifyitems(items):
            places = {item.path: random.SystemRandom().random() for item in items}
            items.sort(key=lambda item: places[item.path])
    """,
    "tests/test_skipped.py": "import pytest\npytest.importorskip('absent')",
} | {
    f"tests/test_{name}.py": """
        seen = []
        def test_first(): seen.append(1)
        def test_second(): assert seen
    """
    for name in "abcd"
}


@pytest.mark.only_on("sqlite")
def test_one_worker_builds_once_and_runs_each_case_in_one_shard(site):
    id = site.post(site.repo.commit(files=FILES))
    work(site)
    assert site.run(id)["reason"].startswith("10 of 11 results passed"), site.log(id)
    log = site.log(id)
    assert log.count("] one build\n") == 1
    totals = re.findall(r"(?m)^\[shard \d\] \[(\d+)/\1\] \w+ +tests/", log)
    assert len(totals) == 2 and sum(map(int, totals)) == 11, log

    config = FILES["ulpwatch.toml"].replace("echo one build", "exit 3")
    id = site.post(site.repo.commit(files={"ulpwatch.toml": config}))
    work(site)
    assert site.run(id)["reason"].startswith("the build failed")
    assert site.log(id).count("==> the build failed") == 1
