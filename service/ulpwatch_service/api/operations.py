"""Routes for monitoring."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select
from sqlalchemy.exc import DBAPIError

from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.metrics import DatabaseCollector
from ulpwatch_service.tables import Project

router = APIRouter(tags=["operations"])


@router.get("/healthz")
def health(session: Reading) -> dict[str, str]:
    """200 when the database answers, and 503 when it does not."""
    try:
        session.scalar(select(Project.id).limit(1))
    except DBAPIError:
        raise HTTPException(503, "the database does not answer") from None
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(session: Reading) -> Response:
    """Queue and verdict figures in Prometheus's format."""
    return Response(generate_latest(DatabaseCollector(session)), media_type=CONTENT_TYPE_LATEST)
