from ulpwatch.builds.shadowing import find_shadowed, own_modules


def test_a_checkouts_own_modules_are_those_that_its_builds_offer(repo, tmp_path):
    own = ["flat/__init__.py", "single.py", "src/laid_out/__init__.py", "sub/nested/__init__.py"]
    foreign = ["flat/triton/__init__.py", "tests/torch/__init__.py", "benchmarks/scipy.py"]
    foreign += ["third_party/np/setup.py", "third_party/np/numpy/__init__.py"]
    setup = 'setup(name="my-dist", ext_modules=[CppExtension("only_cpp", ["a.cpp"])])'
    repo.commit(files=dict.fromkeys(own + foreign, "") | {"sub/setup.py": setup})
    installed = tmp_path / "site" / "my_dist-1.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "top_level.txt").write_text("since_deleted\n")

    found = own_modules(repo.path, [str(installed.parent)])
    assert found >= {"flat", "single", "laid_out", "nested", "only_cpp", "since_deleted"}
    assert not found & {"triton", "torch", "scipy", "numpy"}


def test_only_an_own_module_from_outside_the_workspace_stands_in(tmp_path):
    workspace = tmp_path / "job"
    loaded = {
        "built": f"{workspace}/venv/built",
        "torch": "/base/torch",
        "stale": f"{workspace}-other/stale",
    }
    [sentence] = find_shadowed(loaded, {"built", "stale"}, workspace)
    assert sentence.startswith(f"stale was loaded from {workspace}-other/stale")
