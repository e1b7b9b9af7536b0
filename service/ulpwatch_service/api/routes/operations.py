"""Routes for monitoring."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ulpwatch_service.api.access import READERS_OF_ALL
from ulpwatch_service.api.dependencies import AppContext, Reading
from ulpwatch_service.upkeep.prometheus import DatabaseCollector

router = APIRouter(tags=["operations"])


@router.get("/healthz")
def health(context: AppContext) -> dict[str, str]:
    """200 when the database answers, and 503 when it does not."""
    context.database.ping()
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse, dependencies=READERS_OF_ALL)
def metrics(session: Reading) -> Response:
    """Queue and verdict figures in Prometheus's format."""
    return Response(generate_latest(DatabaseCollector(session)), media_type=CONTENT_TYPE_LATEST)
