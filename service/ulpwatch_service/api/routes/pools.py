"""The route that lists the pools."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from ulpwatch_service.api.dependencies import Reading
from ulpwatch_service.api.paging import Page
from ulpwatch_service.runs import pools

router = APIRouter(tags=["operations"])


class Pool(BaseModel):
    """A pool of workers, and the jobs that wait for it."""

    model_config = ConfigDict(from_attributes=True)

    name: str
    workers: int = Field(description="How many are live. Each takes one job at a time.")
    idle: int
    queued: int
    oldest: datetime | None = Field(description="When its oldest queued job was posted.")
    unserved: list[str] = Field(description="The projects whose queued jobs have no worker.")


@router.get("/pools")
def list_pools(session: Reading) -> Page[Pool]:
    return Page(items=[Pool.model_validate(pool) for pool in pools.list_pools(session)], next=None)
