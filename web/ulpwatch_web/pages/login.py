"""Logging in with a token, and out again."""

import re
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from ulpwatch_service.access.logins import LIFETIME, log_in, log_out
from ulpwatch_service.api.access import check_csrf, cookie_name, identify, login_cookie
from ulpwatch_service.api.dependencies import AppContext
from ulpwatch_web.forms import FormField
from ulpwatch_web.rendering import render

router = APIRouter()


def ask_for_login(request: Request) -> Response:
    back = f"{request.url.path}?{request.url.query}".rstrip("?") if request.method == "GET" else "/"
    return RedirectResponse(f"/login?{urlencode({'next': back})}", 303)


@router.get("/login")
def login_page(request: Request, next: str = "/") -> Response:
    ended = login_cookie(request) and not identify(request)
    return render(request, "login.html", next=next, wrong=False, ended=ended)


@router.post("/login")
def take_login(
    request: Request, context: AppContext, token: FormField = "", next: FormField = "/"
) -> Response:
    # There is no session yet to tie this form to, so the browser's word on its origin is taken.
    origin = request.headers.get("origin")
    hosts = (request.headers.get("host"), urlsplit(context.public_url).netloc)
    if origin and origin.partition("://")[2] not in hosts:
        raise HTTPException(403, "the request did not come from this site's own page")
    if (cookie := log_in(context.database, token.strip(), context.admin_token)) is None:
        return render(request, "login.html", status_code=401, next=next, wrong=True, ended=False)
    response = RedirectResponse(next if re.fullmatch(r"/\w[!-~]*", next, re.ASCII) else "/", 303)
    secure = (origin or str(request.url)).startswith("https:")
    age = int(LIFETIME.total_seconds())
    response.set_cookie(
        cookie_name(request), cookie, age, secure=secure, httponly=True, samesite="lax"
    )
    return response


@router.post("/logout")
def take_logout(request: Request, context: AppContext, csrf: FormField = "") -> Response:
    if caller := identify(request):
        check_csrf(caller, csrf)
    response = RedirectResponse("/", 303)
    if cookie := login_cookie(request):
        log_out(context.database, cookie)
        response.delete_cookie(cookie_name(request))
    return response
