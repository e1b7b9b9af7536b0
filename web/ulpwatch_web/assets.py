"""Scripts and styles, all served from here: ours, and those in the wheels of our dependencies."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from ulpwatch_service.errors import NotFound

router = APIRouter()

_BORROWED = {
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("fastapi_swagger", "resources"),
    "swagger-ui.css": ("fastapi_swagger", "resources"),
}


def asset_url(name: str) -> str:
    """A file's address. It changes with the content, so a browser may cache the file for ever."""
    return f"/static/{name}?v={_version(name)}"


@router.get("/static/{name}")
def serve_asset(name: str, v: str = "") -> FileResponse:
    if name not in _paths():
        raise NotFound(f"unknown file {name[:100]!r}")
    keep = "max-age=31536000, immutable" if v == _version(name) else "no-cache"
    return FileResponse(_paths()[name], headers={"Cache-Control": keep})


@cache
def _version(name: str) -> str:
    return hashlib.sha256(_paths()[name].read_bytes()).hexdigest()[:12]


@cache
def _paths() -> dict[str, Path]:
    paths = {path.name: path for path in Path(__file__).with_name("static").iterdir()}
    for name, (package, folder) in _BORROWED.items():
        if (spec := find_spec(package)) is None or spec.origin is None:
            raise ModuleNotFoundError(f"the dashboard needs {package}", name=package)
        paths[name] = Path(spec.origin).parent / folder / name
    return paths
