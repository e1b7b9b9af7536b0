"""The API's reference, drawn by Swagger UI from the OpenAPI document."""

from fastapi import APIRouter, Request, Response

from ulpwatch_web.rendering import render

router = APIRouter()


@router.get("/docs")
def api_docs_page(request: Request) -> Response:
    return render(request, "api_docs.html")
