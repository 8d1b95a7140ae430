"""Runs a subscription's handler, never more than `concurrency` at once: on threads or as tasks."""

import asyncio
import contextlib
import contextvars
import inspect
import logging
import queue
import threading
import traceback
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from ackgate._leases import Leases
from ackgate._message import Message
from ackgate._verdicts import ACK, HAND_BACK, Defer, Nak, Terminate, Verdict, verdict_of

log = logging.getLogger("ackgate")

Handler = Callable[[Message], Any]


class Runner(Protocol):
    """Calls `Leases.finish` once for each message submitted. No method waits for a handler."""

    def submit(self, messages: list[Message]) -> None: ...

    def cancel(self, messages: list[Message]) -> None: ...

    def close(self) -> None: ...


class ThreadRunner:
    """Has its own daemon threads, since those of `concurrent.futures` are joined at exit."""

    def __init__(self, handler: Handler, concurrency: int, leases: Leases) -> None:
        self._handler = handler
        self._concurrency = concurrency
        self._leases = leases
        self._queue: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._threads = 0

    def submit(self, messages: list[Message]) -> None:
        wanted = min(self._concurrency, self._leases.unfinished)
        for message in messages:
            self._queue.put(message)
        while self._threads < wanted:
            name = f"ackgate-{self._leases.subscription}-handler-{self._threads}"
            threading.Thread(target=self._work, name=name, daemon=True).start()
            self._threads += 1

    def cancel(self, messages: list[Message]) -> None:
        """A thread cannot be interrupted: its handler looks at `Message.cancelled`."""

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        while message := self._queue.get():
            self._leases.finish(message, HAND_BACK if message._cancelled else self._call(message))
            del message  # An idle thread must not keep a frame of payloads alive.

    def _call(self, message: Message) -> Verdict:
        try:
            result = self._handler(message)
            if result is not None and inspect.isawaitable(result):
                # An ack would claim work that never ran.
                if inspect.iscoroutine(result):
                    result.close()
                raise TypeError("a plain handler returned an awaitable: declare it `async def`")
        except BaseException as error:
            return _failed(message, error)
        return ACK


class TaskRunner:
    """Gives each message a task, so that a cancellation or a context reaches no other."""

    def __init__(
        self, handler: Handler, concurrency: int, leases: Leases, loop: asyncio.AbstractEventLoop
    ) -> None:
        self._handler = handler
        self._concurrency = concurrency
        self._leases = leases
        self._loop = loop
        # Every task starts from a copy of this, never from the context of the one before it.
        self._context = contextvars.copy_context()
        # These are used on the loop only.
        self._waiting: deque[Message] = deque()
        self._tasks: dict[Message, asyncio.Task[None]] = {}
        self._started: set[Message] = set()

    def submit(self, messages: list[Message]) -> None:
        self._on_loop(self._submit, messages)

    def cancel(self, messages: list[Message]) -> None:
        self._on_loop(self._cancel, messages)

    def close(self) -> None:
        """The loop belongs to the caller."""

    def _on_loop(self, call: Callable[[list[Message]], None], messages: list[Message]) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed, and its tasks are gone.
            self._loop.call_soon_threadsafe(call, messages, context=self._context)

    def _submit(self, messages: list[Message]) -> None:
        self._waiting.extend(messages)
        self._fill()

    def _fill(self) -> None:
        while self._waiting and len(self._tasks) < self._concurrency:
            message = self._waiting.popleft()
            self._tasks[message] = self._loop.create_task(self._run(message))

    def _cancel(self, messages: list[Message]) -> None:
        # A task that is cancelled before its first step never runs its `finally`. Such a task
        # is left to find the message's flag.
        for message in self._started.intersection(messages):
            self._tasks[message].cancel()

    async def _run(self, message: Message) -> None:
        verdict = HAND_BACK
        try:
            if not message._cancelled:
                self._started.add(message)
                await self._handler(message)
                verdict = ACK
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException as error:
            verdict = _failed(message, error)
        finally:
            self._started.discard(message)
            del self._tasks[message]
            self._leases.finish(message, verdict)
            if self._waiting:
                self._on_loop(self._submit, [])


def _failed(message: Message, error: BaseException) -> Verdict:
    if not (message._cancelled or isinstance(error, Terminate | Nak | Defer)):
        # Not `exc_info`: an error's text often quotes the payload, so only the gateway gets it.
        log.error(
            "%s: the handler raised %s on %r\n%s",
            message.subscription,
            type(error).__name__,
            message,
            "".join(traceback.format_tb(error.__traceback__)[1:]).rstrip(),
        )
    return verdict_of(error)
