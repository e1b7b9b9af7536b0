"""A worker's base is what results depend on, and nothing that differs between like machines."""

from dataclasses import replace

import pytest

from ulpwatch_service.db.tables.core import Environment
from ulpwatch_service.runs.environments import describe_change
from ulpwatch_service.settings import Settings
from ulpwatch_worker.machine.devices import set_up_worker
from ulpwatch_worker.machine.facts import describe_base, installed_by_build


@pytest.fixture(scope="module")
def setup():
    return set_up_worker(Settings(device="cpu", sandbox="off", pass_env="HF_TOKEN,TRITON_*"))


def install(site, version="1.0", content="aa", name="helper"):
    (info := site / f"{name}-{version}.dist-info").mkdir(parents=True)
    (info / "RECORD").write_text(f"{name}.py,sha256={content},9\n../../../bin/{name},{site},9\n")
    return info


def base_with(setup, site, **package):
    install(site, **package)
    return describe_base(replace(setup, base=replace(setup.base, sites=(str(site),))))


@pytest.mark.parametrize(
    ("package", "variables", "change"),
    [
        ({}, {"HF_TOKEN": "short", "TMPDIR": "/elsewhere", "CUDA_VISIBLE_DEVICES": "3"}, None),
        ({"version": "1.1"}, {}, "helper 1.0 → 1.1"),
        ({"content": "bb"}, {}, "the files of a package that kept its version"),
        ({}, {"MKL_CBWR": "AVX2"}, "MKL_CBWR none → AVX2"),
        ({}, {"TRITON_F32_DEFAULT": "ieee"}, "TRITON_F32_DEFAULT none → ieee"),
    ],
)
def test_what_makes_two_bases_differ(setup, tmp_path, monkeypatch, package, variables, change):
    one = base_with(setup, tmp_path / "one")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    other = base_with(setup, tmp_path / "other", **package)
    assert (one.digest == other.digest) == (change is None)
    if change:
        assert describe_change(*(Environment(facts=base.facts) for base in (one, other))) == change


def test_what_a_build_downloads_counts_and_the_commits_own_package_does_not(tmp_path):
    install(tmp_path)
    (install(tmp_path, "0.1+g1234", name="own") / "direct_url.json").write_text("{}")
    assert installed_by_build(tmp_path) == {"package:helper": "1.0"}
