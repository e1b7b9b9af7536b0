"""Telling of each result as it comes: on the terminal, and in the files that a worker reads."""

from __future__ import annotations

import json
import sys
import time
from dataclasses import replace
from pathlib import Path

from ulpwatch import codec
from ulpwatch.output import terminal
from ulpwatch.report import FAILING, Measurement

#: The most failures that are written for a worker before the report.
MAX_TOLD_FAILURES = 1000


class Progress:
    """Shows each result as it comes. Of the tests that do not fail, it shows one a second."""

    def __init__(self, counts_file: Path | None, failures_file: Path | None) -> None:
        self._counts_file, self._failures_file = counts_file, failures_file
        self._shown_at, self._failures = 0.0, 0

    def show(self, result: Measurement, done: int, total: int) -> None:
        now = time.monotonic()
        is_routine = result.node_id and result.status not in FAILING and done < total
        if is_routine and now < self._shown_at + 1:
            return
        self._shown_at = now
        if self._counts_file:  # A worker looks at the files when a line is printed.
            self._counts_file.write_text(json.dumps({"done": done, "total": total}))
        if result.status in FAILING:
            self._write_failure(result)
        print(terminal.progress_line(result, done, total), file=sys.stderr, flush=True)

    def _write_failure(self, result: Measurement) -> None:
        self._failures += 1
        if self._failures_file and self._failures <= MAX_TOLD_FAILURES:
            brief = replace(result, outputs=(), findings=(), traceback="")
            with self._failures_file.open("a") as file:
                print(json.dumps(codec.to_data(brief)), file=file)
