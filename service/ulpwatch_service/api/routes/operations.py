"""Routes for monitoring."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ulpwatch_service.api.access import READERS
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.api.problems import DISK_FULL
from ulpwatch_service.data_folder import is_disk_full
from ulpwatch_service.upkeep.prometheus import DatabaseCollector

router = APIRouter(tags=["operations"])


@router.get("/healthz")
def health(context: AppContext) -> dict[str, str]:
    """200 when the database answers and the data folder's disk has room, and else 503."""
    if is_disk_full(context.mirrors.folder.path):
        raise HTTPException(503, DISK_FULL)
    context.database.ping()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse, dependencies=READERS)
def metrics(session: Reading) -> Response:
    """Queue and verdict figures in Prometheus's format."""
    return Response(generate_latest(DatabaseCollector(session)), media_type=CONTENT_TYPE_LATEST)
