"""Runs the requests: in order, except that slow questions run beside the rest, and any can be cancelled."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from replaytrace.dap import breakpoints, commands, inspecting, launch, moving
from replaytrace.dap.debugger import Debugger, Handlers
from replaytrace.dap.protocol import Connection, Json, Later, Request
from replaytrace.errors import ReplaytraceError, check_cancel

HANDLERS: Handlers = {
    **launch.HANDLERS,
    **moving.HANDLERS,
    **breakpoints.HANDLERS,
    **inspecting.HANDLERS,
    **commands.HANDLERS,
}


def serve() -> None:
    """Speak the protocol on standard input and output, until the editor disconnects."""
    connection = Connection(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    # No process that we start may read a request, or print into the stream.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _Server(connection).run()


class _Server:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._debugger = Debugger(connection)
        self._open: dict[int, Request] = {}
        self._in_order, self._beside = ThreadPoolExecutor(1), ThreadPoolExecutor(3)

    def run(self) -> None:
        """Serve requests until the client disconnects."""
        try:
            while (request := self._connection.receive()) and request.command != "disconnect":
                self._accept(request)
        finally:
            self._cancel(lambda _: True)
            self._debugger.closing.set()
            self._in_order.shutdown()
            self._beside.shutdown()
        if request:
            self._connection.respond(request)

    def _accept(self, request: Request) -> None:
        if request.command == "cancel":
            # An extension does not learn a request's number, so it names the request instead.
            number, name = request.arguments.get("requestId"), request.arguments.get("command")
            self._cancel(lambda other: other.seq == number or other.command == name)
            self._connection.respond(request)
        elif request.command == "pause":
            self._cancel(lambda other: other.command in moving.MOVES)
            self._connection.respond(request)
        else:
            if request.command in moving.MOVES:
                # Values for the moment that is being left would arrive too late, and cost a replay.
                self._cancel(
                    lambda other: other.command == "variables" or other.arguments.get("context") in ("watch", "hover")
                )
            self._open[request.seq] = request
            self._in_order.submit(self._answer, request, partial(self._handle, request))

    def _cancel(self, wanted: Callable[[Request], bool]) -> None:
        for request in filter(wanted, list(self._open.values())):
            request.cancel.set()

    def _handle(self, request: Request) -> Json | Later | None:
        if request.command not in HANDLERS:
            raise ReplaytraceError(f"replaytrace does not support the request `{request.command}`.")
        return HANDLERS[request.command](self._debugger, request)

    def _answer(self, request: Request, work: Callable[[], Json | Later | None]) -> None:
        try:
            check_cancel(request.cancel)
            result = work()
            if callable(result):
                self._beside.submit(self._answer, request, result)
                return
        except (ReplaytraceError, OSError) as error:
            self._connection.respond(request, error=str(error))
        except Exception as error:
            traceback.print_exc(file=sys.stderr)
            self._connection.respond(request, error=f"The `{request.command}` request failed: {error!r}")
        else:
            self._connection.respond(request, result)
            for action in request.afterwards:
                try:
                    action()
                except Exception as error:
                    traceback.print_exc(file=sys.stderr)
                    self._debugger.say(f"The `{request.command}` request failed: {error!r}")
        del self._open[request.seq]
