"""How a worker starts a rematch, from the commit's root. It is no public command."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ulpwatch import codec
from ulpwatch.project.discovery import find_project, find_rival
from ulpwatch.runner.rematch.run import play
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.rematch_records import Request

order = json.loads(Path(sys.argv[1]).read_text())
answer = play(
    find_project(Path.cwd()),
    order["rival"] and find_rival(Path(order["rival"]["root"]), order["rival"]["python"]),
    codec.from_data(Request, order["request"]),
    Options(**order["options"]),
)
Path(sys.argv[2]).write_text(json.dumps(codec.to_data(answer), allow_nan=False))
