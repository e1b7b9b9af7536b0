"""How a worker starts a rematch, from the commit's root. It is no public command."""

from __future__ import annotations

import json
import sys
from dataclasses import replace
from pathlib import Path

from ulpwatch import codec
from ulpwatch.project.discovery import find_checkout, find_rival
from ulpwatch.runner.rematch.run import run_rematch
from ulpwatch.runner.supervisor import Options
from ulpwatch.verdict.rematch_records import Request

arguments = json.loads(Path(sys.argv[1]).read_text())
rival = None
if place := arguments["rival"]:
    rival = find_rival(Path(place["root"]), place["python"])
    rival = replace(rival, config=replace(rival.config, env=place["env"] | rival.config.env))
answer = run_rematch(
    find_checkout(Path.cwd()),
    rival,
    codec.from_data(Request, arguments["request"]),
    Options(**arguments["options"]),
)
Path(sys.argv[2]).write_text(json.dumps(codec.to_data(answer), allow_nan=False))
