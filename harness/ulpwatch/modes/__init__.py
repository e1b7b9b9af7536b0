"""The ways to execute a case. Each is the module of that name, which has a `MODE`."""

MODES = ("eager", "compile", "export", "export_strict", "joint", "executorch", "aoti")
