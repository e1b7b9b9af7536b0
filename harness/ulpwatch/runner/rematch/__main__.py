"""How a worker starts a rematch, from the commit's root. It is no public command."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ulpwatch import codec
from ulpwatch.project.discovery import find_checkout, find_rival
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.rematch_records import Request

arguments = json.loads(Path(sys.argv[1]).read_text())
answer = run_rematch(
    find_checkout(Path.cwd()),
    arguments["rival"]
    and find_rival(Path(arguments["rival"]["root"]), arguments["rival"]["python"]),
    codec.from_data(Request, arguments["request"]),
    Options(**arguments["options"]),
)
Path(sys.argv[2]).write_text(json.dumps(codec.to_data(answer), allow_nan=False))
