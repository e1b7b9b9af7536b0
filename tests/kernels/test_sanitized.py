"""The operators' tests under AddressSanitizer, with the CUDA source executed on the host."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kernels.child import HERE, ROOT, passing_tests, run

CSRC, STAND_IN = ROOT / "kernels/csrc", HERE / "host_cuda"
TORCH = Path(torch.__file__).parent
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
# Fresh memory is filled with NaN, or -1, so that an unwritten result shows.
OPTIONS = (
    "detect_leaks=0:detect_stack_use_after_return=0:"
    "malloc_fill_byte=255:max_malloc_fill_size=1000000"
)


@pytest.fixture(scope="module")
def runtimes():
    """The libraries to preload, since Python itself is not built with the sanitizer."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    paths = [run(["g++", f"-print-file-name={n}"]).strip() for n in ("libasan.so", "libstdc++.so")]
    if not all(Path(path).is_absolute() for path in paths):
        pytest.skip("g++ has no AddressSanitizer runtime (libasan)")
    return " ".join(paths)


def build(sources, target, *link_flags):
    cache = ["ccache"] if shutil.which("ccache") else []
    objects = []
    for source in [*sources, STAND_IN / "lanes.cpp"]:
        objects.append(target.parent / f"{source.parent.name}_{source.name}.o")
        flags = ["-std=c++20", "-fPIC", "-g1", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE"]
        flags += ["-O2", "-fcf-protection=none"] if source.name == "lanes.cpp" else SANITIZE
        flags += [f"-I{CSRC}", f"-I{STAND_IN}", "-isystem", TORCH / "include"]
        flags += ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
        run([*cache, "g++", *flags, "-x", "c++", "-c", source, "-o", objects[-1]])
    run(["g++", *SANITIZE, *objects, *link_flags, "-o", target])


def test_both_backends_pass_the_operators_tests(runtimes, tmp_path):
    package = shutil.copytree(ROOT / "kernels/ulpwatch_kernels", tmp_path / "ulpwatch_kernels")
    replaced = {"devices.cpp", "isa.cpp", "rows_avx2.cpp", "rows_avx512.cpp"}
    sources = [
        s for s in CSRC.glob("*/*") if s.suffix in (".cpp", ".cu") and s.name not in replaced
    ]
    sources.append(STAND_IN / "devices.cpp")
    build(sources, package / "_C.so", "-shared", f"-L{TORCH / 'lib'}", "-ltorch_cpu")

    # Without the preload the sanitized library refuses to load, so it is the one being imported.
    bare = subprocess.run(
        [sys.executable, "-c", "import ulpwatch_kernels"],
        env={"PYTHONPATH": tmp_path},
        capture_output=True,
    )
    assert b"ASan runtime" in bare.stderr
    env = {"PYTHONPATH": str(tmp_path), "LD_PRELOAD": runtimes, "ASAN_OPTIONS": OPTIONS}
    env |= {"CUDA_VISIBLE_DEVICES": ""}
    for backend in ("cuda", "cpu"):
        assert passing_tests(HERE / "ops", SANITIZED_BACKEND=backend, **env) > 300


def test_the_stand_in_notices_planted_faults(runtimes, tmp_path):
    program = tmp_path / "faulty"
    build([STAND_IN / "faulty_kernels.cpp"], program)
    run([program, "sound"], ASAN_OPTIONS=OPTIONS)
    for kernel, report in {
        "overrun": "heap-buffer-overflow",
        "misaligned": "misaligned address",
        "divergent_shuffle": "a shuffle waits for a lane that never comes",
        "divergent_sync": "only some threads reach __syncthreads",
    }.items():
        with pytest.raises(AssertionError, match=report):
            run([program, kernel], ASAN_OPTIONS=OPTIONS)
