import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from support.requirements import require
from ulpwatch_service.queue.interface import Source
from ulpwatch_service.settings import Settings
from ulpwatch_worker.builds.caches import open_caches
from ulpwatch_worker.builds.confinement import open_confinement
from ulpwatch_worker.machine.base_environment import digest_base, inspect_base
from ulpwatch_worker.machine.devices import set_up_worker


def build(root, key, size, confinement=1000, finished=True):
    with open_caches(root, confinement, "1") as caches:
        workspace = caches.workspace(key)
        if finished:
            workspace.built_mark.write_bytes(bytes(size))
    return sorted(path.name[2:] for path in (root / "builds").iterdir())


def test_builds_are_dropped_least_recently_used_first_but_never_the_last_jobs(tmp_path):
    build(tmp_path, "a", 200)
    build(tmp_path, "b", 200)
    assert build(tmp_path, "failed", 1, finished=False) == ["a", "b"]
    build(tmp_path, "a", 200)
    assert build(tmp_path, "c", 200) == ["a", "c"]
    assert build(tmp_path, "huge", 900) == ["huge"]


def test_only_what_is_keyed_on_source_outlives_a_job(tmp_path):
    inductor = tmp_path / "kernels/1/inductor"
    with open_caches(tmp_path, 1000, "1") as caches:
        assert caches.kernels_folder() == inductor.parent
        for name in ("fxgraph", "aotautograd", "ab"):
            (inductor / name).mkdir(parents=True)
            (inductor / name / "file").write_bytes(bytes(200))
    assert [path.name for path in inductor.iterdir()] == ["ab"]
    with open_caches(tmp_path, 400, "2"):
        pass
    assert not inductor.exists()


def test_the_compiler_cache_serves_other_commits_and_hides_no_new_header(tmp_path):
    require("ccache")
    setup = set_up_worker(Settings(sandbox="off"))

    def compile_and_run(key, headers):
        with open_caches(tmp_path, 10**9, "1") as caches:
            confinement = open_confinement(setup, caches, key, Source("0" * 40))
            workspace = confinement.workspace
            files = {"main.c": "#include <n.h>\nint main() { return N; }", **headers}
            for name, text in files.items():
                (workspace.source / name).parent.mkdir(parents=True, exist_ok=True)
                (workspace.source / name).write_text(text)
                os.utime(workspace.source / name, (0, 0))
            env = confinement.with_compiler_cache({"PATH": os.environ["PATH"]}, 10**8)
            script = (
                'gcc -g -I"$PWD/a" -I"$PWD/b" -c "$PWD/main.c" && gcc main.o; ./a.out; echo $?; '
                "ccache --print-stats | grep ^preprocessed_cache_hit | cut -f2"
            )
            done = subprocess.check_output(script, shell=True, cwd=workspace.source, env=env)
            return tuple(map(int, done.split()))

    old = {"a/other.h": "", "b/n.h": "#define N 1"}
    assert compile_and_run("first", old) == (1, 0)
    assert compile_and_run("same", old) == (1, 1)
    assert compile_and_run("hidden", old | {"a/n.h": "#define N 2"}) == (2, 1)


CUDA_BUILD = """
import os, shlex, subprocess
from torch.utils.cpp_extension import _wrap_compiler
nvcc = shlex.split(os.environ.get("PYTORCH_NVCC", "")) or _wrap_compiler("nvcc")
nvcc = shlex.split(os.environ.get("CMAKE_CUDA_COMPILER_LAUNCHER", "")) + nvcc
targets = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (80, 90)]
for value in ("first value", "other value"):
    with open("k.cu", "w") as file:
        file.write(f'#ifndef __CUDA_ARCH__\\nconst char* text = "{value}";\\n#endif\\n')
    subprocess.run([*nvcc, *targets, "-c", "k.cu", "-o", "k.o"], check=True)
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc on PATH")
def test_the_compiler_cache_hides_no_change_to_the_host_side_of_a_cuda_file(tmp_path):
    require("ccache")
    with open_caches(tmp_path, 10**9, "1") as caches:
        confinement = open_confinement(
            set_up_worker(Settings(sandbox="off")), caches, "a", Source("0" * 40)
        )
        env = confinement.with_compiler_cache({"PATH": os.environ["PATH"]}, 10**8)
        subprocess.run([sys.executable, "-c", CUDA_BUILD], cwd=tmp_path, env=env, check=True)
    assert b"other value" in (tmp_path / "k.o").read_bytes()


def test_a_new_package_or_flag_is_another_base(tmp_path, monkeypatch):
    base = replace(inspect_base(sys.executable), sites=(str(tmp_path),))
    digests = [digest_base(base, Settings()), digest_base(base, Settings())]
    (tmp_path / "torch-9.dist-info").mkdir()
    digests.append(digest_base(base, Settings()))
    monkeypatch.setenv("CXXFLAGS", "-ffast-math")
    digests.append(digest_base(base, Settings()))
    assert digests[0] == digests[1] and len(set(digests)) == 3
