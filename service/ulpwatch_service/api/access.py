"""Who is asking, and what they may see and do."""

import hmac
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request
from fastapi.dependencies.models import Dependant
from fastapi.security import HTTPBearer

from ulpwatch_service.access.exposure import was_relayed
from ulpwatch_service.access.logins import caller_of_cookie
from ulpwatch_service.access.tokens import Caller, caller_of, digest_of
from ulpwatch_service.api.dependencies import AppContext, Reading, context_of
from ulpwatch_service.db.tables.core import Project, Run
from ulpwatch_service.db.tables.regressions import Regression
from ulpwatch_service.errors import NotFound
from ulpwatch_service.projects.registry import find_project, public_project_ids
from ulpwatch_service.regressions.records import find_regression
from ulpwatch_service.runs.queries import find_run

Row = TypeVar("Row")

_RIGHTS = {
    "read": "read",
    "submit": "read and submit",
    "triage": "read and triage",
    "worker": "claim and finish jobs",
}


def cookie_name(request: Request) -> str:
    """A browser shares cookies among all the ports of a host, so each server names its own."""
    server = f"{context_of(request).public_url} {request.headers.get('host')}"
    return f"ulpwatch_login_{digest_of(server)[:8]}"


def login_cookie(request: Request) -> str:
    return request.cookies.get(cookie_name(request), "")


def identify(request: Request) -> Caller | None:
    """Finds the caller by the bearer token, or by the login cookie if there is no token."""
    with suppress(AttributeError):
        known: Caller | None = request.state.caller
        return known
    context, token, cookie = context_of(request), _bearer(request), login_cookie(request)
    caller = None
    if token or cookie:
        with context.database.read() as session:
            if token:
                caller = caller_of(session, digest_of(token), context.admin_token)
            elif cookie:
                caller = caller_of_cookie(session, cookie, context.admin_token)
    request.state.caller = caller
    return caller


def known_caller(request: Request) -> Caller:
    if caller := identify(request):
        return caller
    cause = "this route needs the header 'Authorization: Bearer TOKEN'"
    if _bearer(request):
        cause = "the token is wrong"
    elif login_cookie(request):
        cause = "your login has ended; log in again"
    raise HTTPException(401, cause, headers={"WWW-Authenticate": "Bearer"})


def identify_by(request: Request, token: str) -> Caller:
    """Finds the caller by a token in the request's body, or as `identify` does if there is none."""
    if token:
        context = context_of(request)
        with context.database.read() as session:
            request.state.caller = caller_of(session, digest_of(token), context.admin_token)
        if request.state.caller is None:
            raise HTTPException(401, "the token is wrong, or has been revoked")
    return known_caller(request)


def check_csrf(caller: Caller, given: str) -> None:
    """Refuses a write that has only the cookie, and not the secret value from our own page.

    Another site can make a browser send our cookie, but cannot read what our pages hold.
    """
    if caller.csrf and not hmac.compare_digest(
        caller.csrf.encode(), given.encode(errors="replace")
    ):
        raise HTTPException(
            403, "the request did not come from this site's own page; load it again"
        )


def known_admin(request: Request) -> Caller:
    if (caller := known_caller(request)).scope != "admin":
        raise HTTPException(403, f"this needs an admin token, and {caller.name!r} is not one")
    return caller


def is_admin(request: Request) -> bool:
    return known_caller(request).scope == "admin"


def known_submitter(request: Request) -> Caller:
    return _allowed(caller := known_caller(request), caller.may_submit)


def known_triager(request: Request) -> Caller:
    return _allowed(caller := known_caller(request), caller.may_triage)


def known_reader(request: Request) -> Caller:
    return _allowed(caller := known_caller(request), caller.may_read)


def known_worker(request: Request) -> Caller:
    check_csrf(caller := known_caller(request), "")  # No login will do.
    return _allowed(caller, caller.may_work)


def asks_for_a_token(request: Request) -> bool:
    """Whether this request needs a token to read a project that is not public."""
    relayed = was_relayed(request.headers, request.scope["http_version"])
    return context_of(request).private or relayed


def _own_projects(request: Request) -> set[int] | None:
    """What the caller may read beside the public projects. None means all."""
    if not asks_for_a_token(request):
        return None
    # A wrong token is refused, or it would pass for one that finds few projects.
    caller = known_caller(request) if _bearer(request) else identify(request)
    if not (caller and caller.may_read):
        return set()
    return None if caller.project_id is None else {caller.project_id}


def only_visible(request: Request) -> set[int] | None:
    """The projects that the caller may read, or None for all."""
    if (own := _own_projects(request)) is None:
        return None
    with context_of(request).database.read() as session:
        visible = own | public_project_ids(session)
    if not visible:
        known_reader(request)
    return visible


def _allowed(caller: Caller, may: bool) -> Caller:
    if not may:
        raise HTTPException(403, f"the token {caller.name!r} may only {_RIGHTS[caller.scope]}")
    return caller


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


_Documented = Annotated[object, Depends(HTTPBearer(auto_error=False))]


def _admin(request: Request, _: _Documented) -> None:
    caller = known_admin(request)
    if request.method != "GET":
        check_csrf(caller, request.headers.get("x-csrf-token", ""))


def _submitter(request: Request, _: _Documented) -> None:
    check_csrf(known_submitter(request), request.headers.get("x-csrf-token", ""))


def _triager(request: Request, _: _Documented) -> None:
    check_csrf(known_triager(request), request.headers.get("x-csrf-token", ""))


def _reader(request: Request, _: _Documented) -> None:
    """A route is taken to show every project, unless it takes an argument that limits it."""
    if not _is_limited(request.scope["route"].dependant) and _own_projects(request) is not None:
        known_reader(request)
        raise HTTPException(403, "this covers every project, and the token is for one")


def _is_limited(route: Dependant) -> bool:
    limits = (only_visible, _project, _run, _regression, _regression_with_source)
    return any(one.call in limits or _is_limited(one) for one in route.dependencies)


ADMIN_ONLY = [Depends(_admin)]
SUBMITTERS = [Depends(_submitter)]
TRIAGERS = [Depends(_triager)]
READERS = [Depends(_reader)]


def _admitted(request: Request, find: Callable[[], tuple[Row, Project]], unknown: str) -> Row:
    """Answers alike for what the caller may not read and for what does not exist."""
    own = _own_projects(request)
    with suppress(NotFound):
        found, project = find()
        if own is None or project.public or project.id in own:
            is_write = request.method != "GET"
            if is_write and known_caller(request).project_id not in (None, project.id):
                raise HTTPException(403, "the token is for another project")
            return found
    if own is not None:
        known_reader(request)  # Someone without a token is asked for one.
    raise NotFound(f"unknown {unknown}")


def _project(request: Request, name: str, context: AppContext) -> Project:
    def find() -> tuple[Project, Project]:
        # Its own short session, so that none stays open while a route waits for git.
        with context.database.read() as session:
            return (project := find_project(session, name)), project

    return _admitted(request, find, f"project {name[:100]!r}")


def _run(request: Request, id: int, session: Reading) -> Run:
    def find() -> tuple[Run, Project]:
        return (run := find_run(session, id)), run.project

    return _admitted(request, find, f"run {id}")


def _regression(request: Request, id: int, session: Reading) -> Regression:
    def find() -> tuple[Regression, Project]:
        return (found := find_regression(session, id)), session.get_one(Project, found.project_id)

    return _admitted(request, find, f"regression {id}")


def _regression_with_source(request: Request, id: int, context: AppContext) -> int:
    """A repository may be private though its results are not, so its source takes a token."""
    caller = known_reader(request)
    with context.database.read() as session:
        if caller.project_id not in (None, find_regression(session, id).project_id):
            raise NotFound(f"unknown regression {id}")
    return id


NamedProject = Annotated[Project, Depends(_project)]
NumberedRun = Annotated[Run, Depends(_run)]
NumberedRegression = Annotated[Regression, Depends(_regression)]
#: The number of a regression whose repository the caller may read.
RegressionWithSource = Annotated[int, Depends(_regression_with_source)]
Visible = Annotated[set[int] | None, Depends(only_visible)]
