"""Non-strict `torch.export`."""

from ulpwatch.engine.exporting import export_mode

MODE = export_mode(strict=False)
