"""Extra trials derived from an eager case. Each is the module of that name, which has a `probe`."""

# Those that are least likely to crash the process come first.
PROBES = (
    "mutation",
    "repeat",
    "memory",
    "nan",
    "magnitude",
    "gradients",
    "layout",
    "opcheck",
    "stream",
)
