"""The framework refuses a long body in plain text. This gives that refusal the usual form."""

from fastapi.responses import JSONResponse
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ulpwatch_service.api.routes import webhook
from ulpwatch_service.queue.messages import LEASES_PATH

MAX_BODY_BYTES = 64 * 1024
MAX_DELIVERY_BYTES = 25 * 1024**2
#: A piece of a worker's call, or git's list of what it wants. Neither is read from a stranger.
MAX_WORK_BYTES = 32 * 1024**2


class BodyLimit:
    """Middleware that limits the size of a request's body."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = False
        limit = MAX_DELIVERY_BYTES if scope.get("path") == webhook.PATH else MAX_BODY_BYTES
        if scope.get("path", "").startswith(f"{LEASES_PATH}/"):
            limit = MAX_WORK_BYTES

        async def send_as_problem(message: Message) -> None:
            nonlocal refused
            if message["type"] == "http.response.start" and message["status"] == 413:
                refused = True
                detail = f"the body is over {limit // 1024:,} KiB"
                await JSONResponse({"detail": detail}, 413)(scope, receive, send)
            elif not refused:
                await send(message)

        await RequestBodyLimitMiddleware(self.app, limit)(scope, receive, send_as_problem)
