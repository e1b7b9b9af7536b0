"""The API's reference, drawn by Swagger UI from the OpenAPI document."""

from fastapi import APIRouter, Response

from ulpwatch_web.rendering import render

router = APIRouter()


@router.get("/docs")
def api_docs_page() -> Response:
    return render("api_docs.html")
