"""Torch's process-wide settings, which are put back so that no suite or case changes another."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._config_module import _IMMUTABLE_CONFIG_TYPES, _UNSET_SENTINEL, ConfigModule

#: Each setting's value by its name. An option of a compiler's config is named by its module and its
#: key, and is left out unless it has been assigned to.
Settings = dict[str | tuple[str, str], Any]

_C: Any = torch._C


@dataclass(frozen=True)
class _Setting:
    read: Callable[[], Any]
    write: Callable[[Any], Any]


def _attribute(owner: object, name: str) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name))


def _native(getter: str, setter: str) -> _Setting:
    """A getter that gives a tuple gives its setter's arguments."""
    write = getattr(_C, setter)
    return _Setting(getattr(_C, getter), lambda x: write(*x) if isinstance(x, tuple) else write(x))


def _precision(backend: str, op: str) -> _Setting:
    read, write = _C._get_fp32_precision_getter, _C._set_fp32_precision_setter
    return _Setting(partial(read, backend, op), partial(write, backend, op))


def _legacy_precision(getter: str, setter: str, default: object) -> _Setting:
    """Its getter raises if `fp32_precision` was set to disagree. Then the value is None."""

    def read() -> Any:
        with suppress(RuntimeError):
            return getattr(_C, getter)()

    return _Setting(read, lambda value: getattr(_C, setter)(default if value is None else value))


def _default_device() -> Any:
    """`torch.get_default_device` cannot tell the CPU from none, which adds no mode to each op."""
    context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
    return context and context.device


def _stance() -> Any:
    """None for the default. Dynamo may not have been imported, and that takes seconds."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return None if frames is None or frames._stance == frames.DynamoStance() else frames._stance


def _set_stance(stance: Any) -> None:
    torch.compiler.set_stance(**vars(stance) if stance else {})


#: Those that have a `_get_NAME` and a `_set_NAME`, if this torch has them at all.
_PAIRED = """
    blas_preferred_backend linalg_preferred_backend rocm_fa_preferred_backend qengine
    cublas_allow_bf16_reduced_precision_reduction cublas_allow_fp16_reduced_precision_reduction
    cublas_allow_fp16_accumulation sm_carveout_experimental miopen_immediate nnpack_enabled
    cudnn_benchmark cudnn_depthwise_kernel cudnn_deterministic cudnn_enabled
    mkldnn_deterministic mkldnn_enabled math_sdp_allow_fp16_bf16_reduction sdp_priority_order
    deterministic_fill_uninitialized_memory autograd_fallback_mode warnAlways
"""
_GETTERS_AND_SETTERS = {
    **{f"_get_{name}": f"_set_{name}" for name in _PAIRED.split()},
    **{
        f"_get_{kernel}_sdp_enabled": f"_set_sdp_use_{kernel}"
        for kernel in ("flash", "fa3", "mem_efficient", "math", "cudnn", "overrideable")
    },
    "_cuda_get_cudnn_benchmark_limit": "_cuda_set_cudnn_benchmark_limit",
    "_check_sparse_tensor_invariants": "_set_check_sparse_tensor_invariants",
    "_is_multithreading_enabled": "_set_multithreading_enabled",
    "is_autocast_cache_enabled": "set_autocast_cache_enabled",
    "is_grad_enabled": "_set_grad_enabled",
    "get_num_threads": "set_num_threads",
}

#: In the order of writing. Each precision sets or overrides some of those after it. The validation
#: of distributions is left out: Dynamo turns it off only once, and every later compile needs that.
_SETTINGS: dict[str, _Setting] = {
    "precision": _precision("generic", "all"),
    **{f"{backend} precision": _precision(backend, "all") for backend in ("cuda", "mkldnn")},
    "matmul precision": _legacy_precision(
        "_get_float32_matmul_precision", "_set_float32_matmul_precision", "highest"
    ),
    "cudnn tf32": _legacy_precision("_get_cudnn_allow_tf32", "_set_cudnn_allow_tf32", True),
    **{
        f"{backend} {op} precision": _precision(backend, op)
        for backend in ("cuda", "mkldnn")
        for op in ("matmul", "conv", "rnn")
    },
    **{get: _native(get, put) for get, put in _GETTERS_AND_SETTERS.items() if hasattr(_C, get)},
    "dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "device": _Setting(_default_device, torch.set_default_device),
    "stream": _Setting(
        lambda: torch.cuda.current_stream() if torch.cuda.is_initialized() else None,
        torch.cuda.set_stream,
    ),
    "deterministic": _Setting(
        lambda: (_C._get_deterministic_algorithms(), _C._get_deterministic_algorithms_warn_only()),
        lambda both: _C._set_deterministic_algorithms(both[0], warn_only=both[1]),
    ),
    "anomaly": _Setting(
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda both: torch.set_anomaly_enabled(*both),
    ),
    # It has no getter, but it holds for Python's own arithmetic too.
    "flush denormal": _Setting(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    **{
        f"{device} autocast{what}": _Setting(partial(read, device), partial(write, device))
        for device in ("cpu", "cuda")
        for what, read, write in (
            ("", _C.is_autocast_enabled, _C.set_autocast_enabled),
            (" dtype", _C.get_autocast_dtype, _C.set_autocast_dtype),
        )
    },
    "stance": _Setting(_stance, _set_stance),
    "attention fast path": _attribute(torch.backends.mha, "_is_fastpath_enabled"),
    "einsum": _attribute(torch.backends.opt_einsum, "enabled"),
    "overwriting": _attribute(torch.__future__, "_overwrite_module_params_on_conversion"),
    "swapping": _attribute(torch.__future__, "_swap_module_params_on_conversion"),
    **{
        f"print {name}": _attribute(torch._tensor_str.PRINT_OPTS, name)
        for name in vars(torch._tensor_str.PRINT_OPTS)
    },
}


def read_settings() -> Settings:
    settings: Settings = {name: setting.read() for name, setting in _SETTINGS.items()}
    settings.update(_assigned_options())
    return settings


def restore_eager_settings(settings: Settings) -> None:
    """All but the compilers' options, which take far longer to find."""
    for name, setting in _SETTINGS.items():
        if setting.read() != settings[name]:
            setting.write(settings[name])


def restore_settings(settings: Settings) -> None:
    restore_eager_settings(settings)
    assigned = dict(_assigned_options())
    for option in {*assigned, *(name for name in settings if isinstance(name, tuple))}:
        value = settings.get(option, _UNSET_SENTINEL)
        if value is not assigned.get(option, _UNSET_SENTINEL):
            setattr(sys.modules[option[0]], option[1], value)


def _assigned_options() -> Iterator[tuple[tuple[str, str], Any]]:
    """An option that is a collection is left out. Imports add to those, and happen only once."""
    for name, module in list(sys.modules.items()):
        if name.startswith("torch.") and issubclass(type(module), ConfigModule):
            for key, entry in module._config.items():
                held = entry.user_override
                value = held.get() if isinstance(held, ContextVar) else held
                is_plain = isinstance(entry.default, _IMMUTABLE_CONFIG_TYPES)
                if is_plain and value is not _UNSET_SENTINEL:
                    yield (name, key), value
