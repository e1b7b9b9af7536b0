"""Scripts and styles, all served from here: ours, and those in the wheels of our dependencies."""

import gzip
import hashlib
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Request, Response

from ulpwatch_service.errors import NotFound

router = APIRouter()

_BORROWED = {
    "plotly.min.js": ("plotly", "package_data"),
    "swagger-ui-bundle.js": ("fastapi_swagger", "resources"),
    "swagger-ui.css": ("fastapi_swagger", "resources"),
}
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_OWN = Path(__file__).parent / "static"


@dataclass(frozen=True)
class _Asset:
    content: bytes

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.content).hexdigest()[:12]

    @cached_property
    def compressed(self) -> bytes:
        return gzip.compress(self.content, compresslevel=6)


def asset_url(name: str) -> str:
    """It changes with the content, so a browser may keep what it got for ever."""
    return f"/static/{name}?v={_load(name).version}"


@router.get("/static/{name}")
def serve_asset(name: str, request: Request, v: str = "") -> Response:
    asset = _load(name)
    keep = "max-age=31536000, immutable" if v == asset.version else "no-cache"
    headers, content = {"Cache-Control": keep, "Vary": "Accept-Encoding"}, asset.content
    if "gzip" in request.headers.get("accept-encoding", ""):
        headers["Content-Encoding"], content = "gzip", asset.compressed
    return Response(content, headers=headers, media_type=_MEDIA_TYPES[Path(name).suffix])


@cache
def _load(name: str) -> _Asset:
    if name in _BORROWED:
        package, folder = _BORROWED[name]
        if (spec := find_spec(package)) is None or spec.origin is None:
            raise ModuleNotFoundError(f"the dashboard needs {package}", name=package)
        return _Asset((Path(spec.origin).parent / folder / name).read_bytes())
    for path in _OWN.iterdir():
        if path.name == name:
            return _Asset(path.read_bytes())
    raise NotFound(f"unknown file {name[:100]!r}")
