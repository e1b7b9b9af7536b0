"""A package in a subfolder of its repository, and a data folder whose path has a space."""

import pytest
from sqlalchemy import update

from support.fleet import SMALL_PROJECT
from support.site import running_site
from support.workers import work
from ulpwatch.project.config import Config
from ulpwatch_service.db.tables.core import Project
from ulpwatch_service.git.mirror import Mirror
from ulpwatch_worker.builds.reuse import reason_to_run

pytestmark = pytest.mark.only_on("sqlite")

SUBFOLDER = "libs/ops [v2]"


def inside(files):
    return {f"{SUBFOLDER}/{name}": text for name, text in files.items()}


def test_a_package_in_a_subfolder_is_pointed_to_built_run_and_reused(site):
    def run(files, subfolder=SUBFOLDER):
        with site.database.write() as session:
            session.execute(update(Project).values(subfolder=subfolder))
        id = site.post(site.repo.commit(files=files))
        work(site)
        return site.run(id)

    config = SMALL_PROJECT["ulpwatch.toml"].replace("[]", '"cp suite.in suite.py"')
    files = {"ulpwatch.toml": config + 'paths = "suite.in"', "suite.in": SMALL_PROJECT["suite.py"]}
    pointed = run(inside(files) | {"web/pyproject.toml": ""}, "")
    assert f"root, but there is one in {SUBFOLDER}/; set the project's" in pointed["reason"]
    passed = run({})
    assert (passed["verdict"], len(site.results(passed["id"]))) == ("pass", 2)
    assert "results are those of" in run({"suite.in": "another package's"})["reason"]
    (site.repo.path / "out").symlink_to("/")
    assert "leads out of the repository" in site.log(run({}, "out")["id"])


def test_a_subfolders_results_rest_on_what_it_shares_with_the_rest(repo):
    def why_run(change):
        old, new = repo.git("rev-parse", "HEAD"), repo.commit(files=change)
        config = Config(paths=("csrc/**", "../common/**"), pytest=("tests",))
        return reason_to_run(Mirror(repo.path / ".git", ""), old, new, config, SUBFOLDER)

    repo.commit(files=inside({"csrc/a.cu": ""}) | {"libs/common/a.h": ""})
    assert why_run({"csrc/a.cu": "", "web/tests/conftest.py": ""}) is None
    for name in (f"{SUBFOLDER}/csrc/a.cu", "libs/common/a.h", "conftest.py", "libs/pytest.ini"):
        assert why_run({name: "new"}) == f"{name} has changed"


@pytest.mark.parametrize("sandbox", ["auto", "off"])
def test_inductor_is_given_no_path_with_a_space(tmp_path, repo, database_url, sandbox):
    """It puts them in a compiler's command line as they are, as this build does."""
    build = "touch $TORCHINDUCTOR_CACHE_DIR/a.cpp ${TMPDIR:-/tmp}/.; exit 7"
    with running_site(tmp_path / "my data", database_url, repo) as site:
        id = site.post(repo.commit(files={"ulpwatch.toml": f"suites='x'\nbuild='{build}'"}))
        work(site, sandbox=sandbox)
        assert "exited with status 7" in site.run(id)["reason"]
    assert list(tmp_path.glob("my data/caches/kernels/*/inductor/a.cpp"))
