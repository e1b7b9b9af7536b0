"""The names of the modes and the probes. Each is the module of that name in its engine folder."""

MODES = ("eager", "compile", "export", "export_strict", "joint", "executorch", "aoti")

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
