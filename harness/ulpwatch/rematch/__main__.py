"""How a worker starts a rematch, from the commit's root. It is no public command."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from ulpwatch import codec
from ulpwatch.project import find_project, find_rival
from ulpwatch.rematch.play import play
from ulpwatch.rematch.records import Request
from ulpwatch.supervisor import Options

order = json.loads(Path(sys.argv[1]).read_text())
answer = play(
    find_project(Path.cwd()),
    order["rival"] and find_rival(Path(order["rival"]["root"]), order["rival"]["python"]),
    codec.from_data(Request, order["request"]),
    Options(**order["options"]),
)
Path(sys.argv[2]).write_text(json.dumps(codec.to_data(answer), allow_nan=False))
