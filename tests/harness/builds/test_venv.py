import subprocess
import sys
from dataclasses import replace

from ulpwatch.builds.base_environment import probe_base
from ulpwatch.builds.shadowing import editable_copies
from ulpwatch.builds.venv import Venv
from ulpwatch.builds.workspace import Workspace


def install_editable(site, name):
    (site / f"{name}-source").mkdir(parents=True)
    (site / f"{name}-source" / f"{name}.py").touch()
    (site / f"_{name}.pth").write_text(f"{name}-source\n")
    info = site / f"{name}-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (info / "RECORD").write_text(f"_{name}.pth,,\n")
    (info / "direct_url.json").write_text('{"dir_info": {"editable": true}, "url": "file:///x"}')


def test_a_job_sees_the_base_but_not_an_editable_copy_of_its_own_package(tmp_path):
    extra = tmp_path / "base site é"
    install_editable(extra, "mine")
    install_editable(extra, "dependency")
    base = probe_base(sys.executable)
    base = replace(base, sites=(*base.sites, str(extra)))
    names = ["torch", "dependency", "ulpwatch", "mine"]
    code = f"from importlib.util import find_spec; print(*filter(find_spec, {names}))"

    venv = Venv(Workspace(tmp_path), base)
    hidden = editable_copies({"mine", "ulpwatch"}, base.sites)
    venv.create(hidden, subprocess.check_call)
    venv.inject_harness()
    found = subprocess.check_output([venv.python, "-c", code], env=venv.variables({}), text=True)
    assert found.split() == ["torch", "dependency", "ulpwatch"]


def test_a_base_without_pip_keeps_its_own_setuptools(tmp_path):
    venv = Venv(Workspace(tmp_path), replace(probe_base(sys.executable), has_pip=False))
    venv.create(set(), subprocess.check_call)
    code = "import setuptools, pip; print(pip.__file__); print(setuptools.__file__)"
    pip, tools = subprocess.check_output([venv.python, "-c", code], text=True).splitlines()
    assert (pip.startswith(str(venv.site)), tools.startswith(sys.prefix)) == (True, True)
