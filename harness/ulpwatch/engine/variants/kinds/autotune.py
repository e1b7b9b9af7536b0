"""Each configuration of an autotuned Triton kernel, whether or not the autotuner would pick it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ulpwatch.engine.variants.derivation import Derivation
from ulpwatch.engine.variants.source import Source

#: Each configuration costs a compile.
QUICK_CONFIGS = 8


def derive(source: Source) -> Iterator[Derivation]:
    for kernel, configs in source.launches.configs.items():
        if len(configs) == 1:
            continue
        for number, config in enumerate(configs):
            words = f"{kernel} runs with {config}"
            apply = partial(replace, config={kernel: config})
            yield Derivation(kernel, config, words, apply, number >= QUICK_CONFIGS, pairs=True)
