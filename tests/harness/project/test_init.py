"""The config that `ulpwatch init` writes for each layout of a package."""

import pytest

from ulpwatch.cli import main
from ulpwatch.project.config import DEFAULT_MODES, load_config
from ulpwatch.project.discovery import find_checkout

PROJECT = '[project]\nname = "pkg"\n'
EXTENSION = {"setup.py": "setup(ext_modules=[CppExtension('pkg._C')])", "pkg/__init__.py": ""}
INSTALL = "pip install --no-build-isolation"


@pytest.fixture
def init(tmp_path, monkeypatch):
    def run(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        monkeypatch.chdir(tmp_path)
        assert main(["init"]) == 0
        return load_config(tmp_path)

    return run


def test_it_finds_the_projects_own_tests_and_no_others(init, capsys):
    own = ["test/ops/test_a.py", "test/b_test.py", 'test_"d".py', "scripts/test_speed.py"]
    others = [".venv/test_e.py", "env/pyvenv.cfg", "env/test_f.py", "third_party/x/test_g.py"]
    others += ["sub/.git", "sub/tests/test_h.py", "testing/helpers.py"]
    assert init(dict.fromkeys(own + others, "")).pytest == ("test/", 'test_"d".py')
    said = capsys.readouterr().out
    assert "Found 3 files of tests in test/" in said
    assert "Left out scripts/." in said and "init --workflow" in said


@pytest.mark.parametrize(
    ("files", "tests"),
    [
        ({}, ("pkg/a/", "pkg/tests/")),
        ({"pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["pkg/t*"]'}, ("pkg/tests/",)),
        ({"setup.cfg": "[tool:pytest]\ntestpaths = pkg/a gone /etc"}, ("pkg/a/",)),
    ],
)
def test_tests_inside_the_package_and_pytests_own_paths(init, files, tests):
    assert init(files | {"pkg/tests/test_a.py": "", "pkg/a/test_b.py": ""}).pytest == tests


@pytest.mark.parametrize(
    ("files", "build", "modes"),
    [
        ({"pyproject.toml": "[tool.ruff]", "ops.py": ""}, (), DEFAULT_MODES),
        ({"pyproject.toml": PROJECT, "pkg/__init__.py": "@triton.jit"}, (), ("eager", "compile")),
        (EXTENSION | {"csrc/a.cpp": "PYBIND11_MODULE(_C, m)"}, (f"{INSTALL} -e .",), ("eager",)),
        (
            EXTENSION | {"csrc/a.cpp": "TORCH_LIBRARY(pkg, m)", "pkg/ops.py": "@register_fake"},
            (f"{INSTALL} -e .",),
            DEFAULT_MODES,
        ),
        (
            {
                "pyproject.toml": '[build-system]\nrequires = ["setuptools", "absent-tool>=2"]',
                "pkg/__init__.py": "import importlib.metadata",
            },
            ("pip install 'absent-tool>=2'", f"{INSTALL} ."),
            DEFAULT_MODES,
        ),
        ({"setup.py": "", "python/pkg/__init__.py": ""}, (f"{INSTALL} .",), DEFAULT_MODES),
    ],
)
def test_the_build_and_the_modes_fit_the_package(init, capsys, files, build, modes):
    config = init(files)
    assert (config.build, config.modes) == (build, modes)
    assert capsys.readouterr().out.endswith("ulpwatch check --against HEAD\n")


@pytest.mark.parametrize("has_tests", [True, False])
def test_the_example_suite_cannot_pass_in_the_place_of_the_tests(init, tmp_path, has_tests):
    config = init({"tests/test_a.py" if has_tests else "ops.py": ""})
    assert config.suites == (() if has_tests else ("numerics/*.py",))
    assert (tmp_path / "numerics/first_suite.py").exists() != has_tests


def test_a_package_in_src_is_imported_from_there(init, tmp_path):
    assert init({"pyproject.toml": PROJECT, "src/pkg/__init__.py": ""}).build == ()
    assert find_checkout(tmp_path).import_path == ([tmp_path, tmp_path / "src"], [])
