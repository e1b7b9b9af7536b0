"""A database that is restored from a backup gives a later project's id to a new project."""

import shutil

import pytest

from support.releases import upgraded_site
from support.repos import Repo
from support.site import serving
from support.workers import work
from ulpwatch_service.git.command import git

pytestmark = pytest.mark.only_on("sqlite")

BUILD = 'cat "$TRITON_CACHE_DIR.txt"; cat name > "$TRITON_CACHE_DIR.txt"; false'


def test_the_new_project_gets_neither_the_mirror_nor_the_caches_of_the_lost_one(
    tmp_path, database_url
):
    def run(site, name):
        repo = Repo(tmp_path / name)
        config = f"suites = 'x.py'\nbuild = '{BUILD}'"
        sha = repo.commit(files={"ulpwatch.toml": config, "name": f"compiled for {name}\n"})
        site.register(repo, name)
        id = site.post(sha, name)
        work(site)
        return sha, site.log(id)

    data, database, backup = tmp_path / "data", tmp_path / "test.db", tmp_path / "backup"
    with serving(data, database_url):
        pass
    shutil.copy(database, backup)
    with serving(data, database_url) as site:
        lost, _ = run(site, "lost")
    shutil.copy(backup, database)
    with serving(data, database_url) as site:
        _, log = run(site, "new")
        assert "$ cat" in log and "compiled for lost" not in log
        posted = site.http.post("/api/v1/projects/new/runs", json={"commit": lost})
        assert (posted.status_code, "unknown commit" in posted.text) == (422, True)


@pytest.mark.parametrize("release", ["cc477ec", "c9edabc"])
def test_a_mirror_that_an_earlier_release_made_is_still_its_projects(
    release, tmp_path, database_url, repo
):
    only_here = repo.commit()
    git("clone", "--quiet", "--bare", str(repo.path), str(tmp_path / "data/mirrors/1.git"))
    with upgraded_site(release, tmp_path, database_url) as site:
        assert site.mirrors.mirror(site.claim().project).held(only_here) == only_here
