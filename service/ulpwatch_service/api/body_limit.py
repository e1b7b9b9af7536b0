"""The framework refuses a long body in plain text. This gives that refusal the usual form."""

from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES = 64 * 1024


class BodyLimit:
    def __init__(self, app: ASGIApp) -> None:
        self.app = RequestBodyLimitMiddleware(app, MAX_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = False

        async def send_as_problem(message: Message) -> None:
            nonlocal refused
            if message["type"] == "http.response.start" and message["status"] == 413:
                refused = True
                detail = f"the body is over {MAX_BODY_BYTES // 1024} KiB"
                await JSONResponse({"detail": detail}, 413)(scope, receive, send)
            elif not refused:
                await send(message)

        await self.app(scope, receive, send_as_problem)
