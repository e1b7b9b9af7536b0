"""An engine's end of its connection to the runner."""

from __future__ import annotations

import socket
import sys
from collections.abc import Callable

from ulpwatch.protocol.common import AnswerT, Event, Request
from ulpwatch.protocol.wire import decode, encode


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lines = connection, connection.makefile("rb")
        self.before_answering: Callable[[], object] = lambda: None

    def receive(self) -> object:
        """The next request, or None once the runner has closed the connection."""
        line = self._lines.readline()
        return decode(line) if line else None

    def tell(self, event: Event) -> None:
        self._connection.sendall(encode(event))

    def answer(self, request: Request[AnswerT], answer: AnswerT) -> None:
        """It takes the request so that the answer's type is checked against it."""
        self.before_answering()
        sys.stdout.flush()  # The runner reads the engine's output as soon as it has the answer.
        sys.stderr.flush()
        self._connection.sendall(encode(answer))
