"""A user's function: how it is called, and the verdicts that its ending gives."""

import inspect
import logging
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from ackgate._message import Message
from ackgate._verdicts import ACK, Defer, Nak, Terminate, Verdict, Verdicts, verdict_of

log = logging.getLogger("ackgate")

_ALL_ACKED = Verdicts(ACK)


class Handler:
    """Each call has a list of messages, which is of one unless the handler is `batched`."""

    def __init__(self, function: Callable[[Any], Any], *, batched: bool) -> None:
        if not callable(function):
            raise TypeError("a handler must be callable")
        calls = (function, type(function).__call__)
        if any(inspect.isgeneratorfunction(f) or inspect.isasyncgenfunction(f) for f in calls):
            raise TypeError("a handler cannot be a generator: its body would never run")
        self.is_async = any(inspect.iscoroutinefunction(call) for call in calls)
        self._function = function
        self._batched = batched

    def call(self, messages: list[Message]) -> Verdicts:
        try:
            # A copy, which the function may sort or empty.
            result = self._function(messages[:] if self._batched else messages[0])
            if result is None:
                return _ALL_ACKED
            return self._returned(messages, result)
        except BaseException as error:
            return Verdicts(_failed(messages, error))

    async def call_async(self, messages: list[Message]) -> Verdicts:
        try:
            result = await self._function(messages[:] if self._batched else messages[0])
            return self._returned(messages, result)
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            return Verdicts(_failed(messages, error))

    def _returned(self, messages: list[Message], result: object) -> Verdicts:
        if result is None:
            return _ALL_ACKED
        if inspect.isawaitable(result):
            # An ack would claim work that never ran.
            if inspect.iscoroutine(result):
                result.close()
            fix = "await it" if self.is_async else "declare it `async def`"
            raise TypeError(f"the handler returned an awaitable: {fix}")
        if isinstance(result, BaseException):
            raise TypeError(f"the handler returned {type(result).__name__}: raise it")
        if not self._batched:
            return _ALL_ACKED
        # Anything else may have been meant as a failure, so it must not ack.
        if not (
            isinstance(result, Mapping)
            and set(messages).issuperset(result)
            and all(error is None or isinstance(error, BaseException) for error in result.values())
        ):
            raise TypeError("a batch handler must return None, or a dict of its messages to errors")
        return Verdicts(ACK, {m: _failed([m], e) for m, e in result.items() if e is not None})


def _failed(messages: list[Message], error: BaseException) -> Verdict:
    if not (isinstance(error, Terminate | Nak | Defer) or all(m._cancelled for m in messages)):
        # Not `exc_info`: an error's text often quotes the payload, so only the gateway gets it.
        frames = traceback.extract_tb(error.__traceback__)
        log.error(
            "%s: the handler raised %s on %r%s\n%s",
            messages[0].subscription,
            type(error).__name__,
            messages[0],
            f" and {len(messages) - 1} more" if len(messages) > 1 else "",
            "".join(traceback.format_list([f for f in frames if f.filename != __file__])).rstrip(),
        )
    return verdict_of(error)
