"""Real builds, by the real worker, that try to see and change what is not theirs."""

import os
import socket

import pytest

from support.requirements import require_sandbox
from support.workers import work
from ulpwatch_service.errors import Refusal
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import device_of, set_up_worker

pytestmark = pytest.mark.only_on("sqlite")


def build(site, script, *, fork=False, config="", **settings):
    """What the script printed."""
    site.repo.git("switch", "--quiet", *(["--detach"] if fork else []), "main")
    config = f'suites = "x.py"\nbuild = "sh build.sh; false"\n{config}'
    sha = site.repo.commit(files={"ulpwatch.toml": config, "build.sh": script})
    if fork:
        body = {"commit": sha, "by": "dev"}
        id = site.http.post("/api/v1/projects/demo/approvals", json=body).json()["id"]
    else:
        id = site.post(sha)
    work(site, **settings)
    return site.log(id)


def test_a_build_cannot_read_a_secret_the_database_or_another_job(site, tmp_path, monkeypatch):
    require_sandbox()
    data = site.mirrors.folder.path
    planted = [tmp_path / "elsewhere/key", data / "admin-token", data / "caches/builds/other/built"]
    for number, path in enumerate(planted):
        path.parent.mkdir(parents=True)
        path.write_text(f"secret-{number}\n")
    monkeypatch.setenv("ULPWATCH_GITHUB_TOKEN", "secret-3")
    # In capitals, so that what the build can see is not masked.
    script = f"""
        (cat {" ".join(map(str, planted))}; ls {data}; env) | tr a-z A-Z
        test -e /proc/{os.getpid()}/fd && echo SECRET-4
    """

    def seen(**settings):
        log = build(site, script, **settings)
        return [number for number in range(5) if f"SECRET-{number}\n" in log], "MIRRORS\n" in log

    assert seen() == ([], False)
    assert seen(sandbox_paths=str(tmp_path)) == ([0], False), "the data folder stays hidden in it"
    assert seen(sandbox="off") == ([0, 1, 2, 4], True)


def test_a_fork_has_no_network_no_passed_variables_and_no_cache_to_write(site, monkeypatch):
    require_sandbox()
    monkeypatch.setenv("HF_TOKEN", "passed-on")
    monkeypatch.setenv("PIP_INDEX_URL", "http://user:index-password@127.0.0.1/simple")
    caches, name = site.mirrors.folder.caches, site.folder_of()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()})"
        script = f"""
            python -c "{connect}; print('on' + 'line')" 2>/dev/null; env
            touch {caches}/compiler/{name}/mark {caches}/kernels/{name}/mark
            touch $TORCHINDUCTOR_CACHE_DIR/mark ../built
        """
        for fork in (True, False):
            log = build(site, script, fork=fork, pass_env="HF_TOKEN")
            assert [word in log for word in ("online", "HF_TOKEN=", "PIP_INDEX_URL=")] == [
                not fork
            ] * 3
            assert len(list(caches.rglob("mark"))) == (0 if fork else 3)
            assert list(caches.glob("builds/*")) == [], "a build cannot mark itself as built"


def test_a_fork_never_runs_without_a_sandbox(site):
    log = build(site, "echo it $((6*7))", fork=True, sandbox="off")
    assert "it 42" not in log
    assert (site.run(1)["verdict"], "only in a sandbox" in site.run(1)["reason"]) == ("error", True)


def test_a_configs_variables_do_not_reach_bubblewrap_itself(site, tmp_path):
    require_sandbox()
    config = f'env = {{ LD_DEBUG = "files", LD_DEBUG_OUTPUT = "{tmp_path}/escaped" }}'
    assert "files\n" in build(site, "echo $LD_DEBUG", config=config)
    assert list(tmp_path.glob("escaped*")) == []


def test_a_config_that_is_a_link_is_not_followed_out(site, tmp_path):
    (tmp_path / "secret.toml").write_text("planted_key = 1")
    (site.repo.path / "ulpwatch.toml").symlink_to(tmp_path / "secret.toml")
    id = site.post(site.repo.commit())
    work(site)
    assert site.run(id)["reason"] == "ulpwatch.toml is a link that leads out of the repository"


def test_a_suite_that_is_a_link_brings_no_file_of_the_servers_to_an_old_commit(site, tmp_path):
    (tmp_path / "server-file").write_text("planted")
    (site.repo.path / "x.py").symlink_to(tmp_path / "server-file")
    site.repo.commit(files={"ulpwatch.toml": "suites = 'x.py'\nbuild = 'cat x.py; false'"})
    body = {"count": 1, "suite_from": "main"}
    site.http.post("/api/v1/projects/demo/backfill", json=body).raise_for_status()
    work(site)
    assert "planted" not in site.log(1) and "leads out of the repository" in site.log(1)


def test_hostile_names_and_addresses_reach_no_shell_and_no_option(site, tmp_path):
    mark = tmp_path / "ran"
    names = [f"$(touch${{IFS}}{mark})", f"a;>{mark}", f"--upload-pack=touch${{IFS}}{mark}", "-x"]
    for name in names:
        sha = site.repo.commit()
        site.repo.git("update-ref", f"refs/heads/{name}", sha)
        assert site.run(site.post(name))["commit"] == sha
        patched = site.http.patch("/api/v1/projects/demo", json={"default_branch": name})
        assert patched.status_code == 200
    work(site)
    for name in ("+main:refs/heads/x", f"--output={mark}", "main^{tree}"):
        assert (
            site.http.post("/api/v1/projects/demo/runs", json={"commit": name}).status_code == 422
        )
    for url in (
        f"--upload-pack=touch {mark}",
        f"ext::touch {mark}",
        f"/x; touch {mark}",
        f"ssh://-oProxyCommand=touch {mark}/x",
    ):
        assert site.http.post("/api/v1/projects", json={"name": "x", "url": url}).status_code == 422
    assert not mark.exists()


def test_only_the_default_pool_may_fall_back_to_the_cpu(monkeypatch):
    pools = ("default", "cpu-arm", "h100")
    assert [device_of(pool, "auto") for pool in pools] == ["auto", "cpu", "cuda"]
    assert device_of("small", "cpu") == "cpu"
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(Refusal, match="required, but bubblewrap is not installed"):
        set_up_worker(Settings(sandbox="required"))
