from importlib.util import find_spec
from pathlib import Path

from setuptools import Extension, setup

torch = Path(find_spec("torch").origin).parent

setup(
    name="demo-kernels",
    version="0.1.0",
    packages=["demo_kernels"],
    ext_modules=[
        Extension(
            "demo_kernels._C",
            sorted(map(str, Path("csrc").glob("*.cpp"))),
            include_dirs=[str(torch / "include")],
            library_dirs=[str(torch / "lib")],
            libraries=["torch_cpu"],
            define_macros=[("TORCH_TARGET_VERSION", "0x020a000000000000")],
            # Aligned, so that a change to one function does not move another's loops.
            extra_compile_args=["-std=c++20", "-O3", "-g0", "-falign-functions=64"],
        )
    ],
)
