"""Non-strict `torch.export`."""

from ulpwatch.engine.modes.exporting import export_mode

MODE = export_mode(strict=False)
