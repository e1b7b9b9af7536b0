"""Builds csrc/ into one shared library against libtorch's stable ABI.

The library uses neither Python's nor ATen's headers, so the compilers are called directly. That
allows flags per file, and a CUDA build beside any build of torch. README.md lists the
settings.
"""

from __future__ import annotations

import os
import platform
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, SetupError

ISA_FLAGS = {
    "rows_avx2.cpp": ["-mavx2", "-mfma", "-mf16c"],
    "rows_avx512.cpp": ["-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq", "-mfma"],
}
TORCH_2_10 = "0x020a000000000000"


def words(variable: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(variable) or default)


def torch_folder() -> Path:
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        raise SetupError("building ulpwatch-kernels needs torch 2.11 or newer; install it first")
    return Path(spec.origin).parent


def find_nvcc() -> str | None:
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which("nvcc", path=Path(home, "bin"))
    return shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def choose_nvcc() -> str | None:
    """The CUDA compiler to build with, or None for a build without CUDA. Says which, and why."""
    setting = os.environ.get("ULPWATCH_KERNELS_CUDA") or "auto"
    if setting not in ("auto", "0", "1"):
        raise SetupError(f"ULPWATCH_KERNELS_CUDA must be auto, 0 or 1, not {setting!r}")
    nvcc = find_nvcc()
    missing = "there is no nvcc (in CUDA_HOME if set, else on PATH or in /usr/local/cuda)"
    if setting == "1" and nvcc is None:
        raise SetupError(f"ULPWATCH_KERNELS_CUDA is 1 but {missing}; install the CUDA toolkit")
    if setting == "0":
        reason = "ULPWATCH_KERNELS_CUDA is 0"
    elif setting == "auto" and not runpy.run_path(str(torch_folder() / "version.py"))["cuda"]:
        reason = "this torch has no CUDA; ULPWATCH_KERNELS_CUDA=1 builds it anyway"
    elif nvcc is None:
        reason = missing
    else:
        print(f"ulpwatch-kernels: building with CUDA, using {nvcc}", file=sys.stderr)
        return nvcc
    print(f"ulpwatch-kernels: building WITHOUT CUDA because {reason}", file=sys.stderr)
    return None


def architecture_flags() -> list[str]:
    flags = []
    setting = os.environ.get("TORCH_CUDA_ARCH_LIST") or "8.0;9.0+PTX"
    for entry in setting.replace(";", " ").split():
        if not (match := re.fullmatch(r"(\d+)\.(\d[af]?)(\+PTX)?", entry)):
            raise SetupError(f"TORCH_CUDA_ARCH_LIST: write {entry!r} like 8.0 or 9.0+PTX")
        number = match[1] + match[2]
        flags.append(f"-gencode=arch=compute_{number},code=sm_{number}")
        if match[3]:
            flags.append(f"-gencode=arch=compute_{number},code=compute_{number}")
    return flags


def job_count() -> int:
    setting = os.environ.get("MAX_JOBS") or str(os.cpu_count() or 1)
    if not setting.isdecimal() or int(setting) < 1:
        raise SetupError(f"MAX_JOBS must be a positive integer, not {setting!r}")
    return int(setting)


def run(command: list[str]) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout, end="", file=sys.stderr)
    if done.returncode:
        raise CompileError(f"this command failed: {shlex.join(command)}")


class BuildLibrary(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + ".so"

    def build_extension(self, ext: Extension) -> None:
        torch, nvcc, cxx = torch_folder(), choose_nvcc(), words("CXX", "c++")
        if shutil.which(cxx[0]) is None:
            raise SetupError(f"there is no C++ compiler {cxx[0]!r}; install g++ 10 or newer")
        cache = ["ccache"] if shutil.which("ccache") and cxx[0] != "ccache" else []

        def compile_command(source: Path) -> list[str]:
            if nvcc and source.suffix == ".cu":
                flags = ["-std=c++17", "-O3", "-Xcompiler=-fPIC,-fvisibility=hidden"]
                # Not through ccache, which sees one architecture's code and would miss the rest.
                return [nvcc, "-Icsrc", *flags, *architecture_flags(), *words("NVCCFLAGS")]
            return [
                *cache,
                *cxx,
                *["-Icsrc", "-isystem", str(torch / "include"), "-std=c++20", "-Wall"],
                *["-fPIC", "-fvisibility=hidden", "-fno-math-errno"],
                "-O3" if source.parent.name == "cpu" else "-O1",
                f"-DTORCH_TARGET_VERSION={TORCH_2_10}",
                *(["-DUSE_CUDA"] if nvcc and source.name == "devices.cpp" else []),
                *ISA_FLAGS.get(source.name, []),
                *words("CXXFLAGS"),
            ]

        x86 = platform.machine() == "x86_64"
        sources = sorted(Path("csrc").glob("*/*.cu")) if nvcc else []
        sources += [s for s in map(Path, ext.sources) if x86 or s.name not in ISA_FLAGS]
        folder = Path(self.build_temp)
        folder.mkdir(parents=True, exist_ok=True)
        objects = {s: str(folder / f"{s.parent.name}_{s.stem}.o") for s in sources}
        commands = [[*compile_command(s), "-c", str(s), "-o", objects[s]] for s in sources]
        with ThreadPoolExecutor(job_count()) as pool:
            list(pool.map(run, commands))

        target = Path(self.get_ext_fullpath(ext.name))
        target.parent.mkdir(parents=True, exist_ok=True)
        # No search path is recorded: torch is always loaded first. libtorch brings libtorch_cuda
        # into scope where there is one, so it is kept although no symbol comes from it.
        libraries = [f"-L{torch / 'lib'}", "-ltorch_cpu"]
        if nvcc:
            libraries += ["-Xlinker=--no-as-needed", "-ltorch", "-Xlinker=--no-undefined"]
        linker = [nvcc, "--cudart=static", *architecture_flags()] if nvcc else cxx
        run(
            [
                *linker,
                "-shared",
                *objects.values(),
                *libraries,
                *words("LDFLAGS"),
                "-o",
                str(target),
            ]
        )


class AnyPythonWheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


# A build folder kept between builds would carry deleted modules into the next wheel.
with tempfile.TemporaryDirectory() as scratch:
    setup(
        ext_modules=[
            Extension("ulpwatch_kernels._C", sorted(map(str, Path("csrc").glob("*/*.cpp"))))
        ],
        cmdclass={"build_ext": BuildLibrary, "bdist_wheel": AnyPythonWheel},
        options={"build": {"build_base": scratch}},
    )
