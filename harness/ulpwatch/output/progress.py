"""Telling of each result as it comes: on the terminal, and in the files that a worker reads."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from ulpwatch import codec
from ulpwatch.output import terminal
from ulpwatch.output.like_failures import cause_of
from ulpwatch.output.text import printable
from ulpwatch.report import FAILING, Measurement

#: The most failures that are written for a worker before the report.
MAX_TOLD_FAILURES = 1000


class Progress:
    """Shows each result as it comes. Of the tests that do not fail, or fail as an earlier one did,
    it shows one a second.
    """

    def __init__(
        self, counts_file: Path | None, failures_file: Path | None, side: str = ""
    ) -> None:
        self._side = printable(f"{side}: ") if side else ""
        self._counts_file, self._failures_file = counts_file, failures_file
        self._shown_at, self._failures = 0.0, 0
        self._causes: set[Hashable] = set()

    def show(self, result: Measurement, done: int, total: int) -> None:
        now, is_news = time.monotonic(), not result.node_id
        if result.status in FAILING:
            self._write_failure(result)
            is_news = cause_of(result) not in self._causes
            self._causes.add(cause_of(result))
        if not is_news and done < total and now < self._shown_at + 1:
            return
        self._shown_at = now
        if self._counts_file:  # A worker looks at the files when a line is printed.
            self._counts_file.write_text(json.dumps({"done": done, "total": total}))
        shown = result if is_news else replace(result, reason="")
        print(self._side + terminal.progress_line(shown, done, total), file=sys.stderr, flush=True)

    def _write_failure(self, result: Measurement) -> None:
        self._failures += 1
        if self._failures_file and self._failures <= MAX_TOLD_FAILURES:
            brief = replace(result, outputs=(), findings=(), traceback="")
            with self._failures_file.open("a") as file:
                print(json.dumps(codec.to_data(brief)), file=file)
