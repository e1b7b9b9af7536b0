"""Which of the worker's environment variables a job gets. Whatever is not listed may be secret."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from ulpwatch.builds.venv import REDIRECTING
from ulpwatch.project.variables import names_a_secret

# Reaching a package index. They may hold its password.
_INDEX = ("PIP_*", "UV_*", "*_PROXY", "*_proxy", "SSL_CERT_*", "*_CA_BUNDLE", "GIT_SSL_CAINFO")
_KEPT = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LC_*", "TZ", "TMPDIR"),
    *("XDG_CONFIG_*", "XDG_CACHE_HOME"),
    *_INDEX,
    # Compiling.
    *("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "*_INCLUDE_PATH"),
    *("LIBRARY_PATH", "LD_LIBRARY_PATH", "PKG_CONFIG_PATH", "CMAKE_*", "CCACHE_*", "MAX_JOBS"),
    "CONDA_PREFIX",
    # Devices, threads and memory.
    "GLIBC_TUNABLES",
    *("CUDA*", "CUBLAS_*", "CUDNN_*", "NVCC_*", "NVIDIA_*", "NCCL_*", "TRITON_*_PATH"),
    *("ROCM_*", "ROCR_*", "ROCBLAS_*", "HIP_*", "HIPCC_*", "HIPBLASLT_*", "HSA_*", "MIOPEN_*"),
    *("PYTORCH_ROCM_ARCH", "AMDGPU_TARGETS", "GPU_TARGETS", "GPU_ARCHS", "GPU_DEVICE_ORDINAL"),
    *("TORCH_CUDA_ARCH_LIST", "PYTORCH_*ALLOC_CONF", "OMP_*", "MKL_*"),
)
_DROPPED = ("*TOKEN*", "*SECRET*", "*PASSWORD*", "*API_KEY*", *REDIRECTING)
# The others say where things are, or how to reach them, and differ between like machines.
_OF_RESULTS = (
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "NVCC_*", "TORCH_CUDA_ARCH_LIST", "PYTORCH_*"),
    *("CUBLAS_*", "NVIDIA_TF32_OVERRIDE", "CUDA_LAUNCH_BLOCKING", "OMP_*", "MKL_*"),
    *("ROCBLAS_*", "HIPBLASLT_*", "HIPCC_*", "HSA_OVERRIDE_GFX_VERSION", "*GPU_TARGETS"),
)
#: A passed variable whose value is longer than this may be a secret, and so may change every day.
_LONGEST_SETTING = 16


def inherited_variables(environ: Mapping[str, str], pass_env: str) -> dict[str, str]:
    """`pass_env` holds further names or patterns, separated by commas."""
    extra = tuple(pass_env.replace(",", " ").split())
    return {
        name: value
        for name, value in environ.items()
        if not name.startswith("ULPWATCH_")
        and (_matches(name, extra) or (_matches(name, _KEPT) and not _matches(name, _DROPPED)))
    }


def that_results_depend_on(environ: Mapping[str, str], pass_env: str) -> dict[str, str]:
    """Those that set up compilers and libraries, and the short settings among `pass_env`."""
    usual, given = inherited_variables(environ, ""), inherited_variables(environ, pass_env)
    return {
        name: value
        for name, value in given.items()
        if not names_a_secret(name)
        if (name in usual and _matches(name, _OF_RESULTS))
        or (name not in usual and len(value) <= _LONGEST_SETTING and not _matches(name, _DROPPED))
    }


def without_index_settings(variables: Mapping[str, str]) -> dict[str, str]:
    """For a job with no network. Pip is told so, or it would try for minutes."""
    kept = {name: value for name, value in variables.items() if not _matches(name, _INDEX)}
    return kept | {"PIP_NO_INDEX": "1"}


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
