"""The suite API. Importing it does not import torch."""

from ulpwatch.suite import Case, Dynamic, benchmark, check

__all__ = ["Case", "Dynamic", "benchmark", "check"]
