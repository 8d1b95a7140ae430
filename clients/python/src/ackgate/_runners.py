"""Runs a subscription's handler, never more than `concurrency` at once: on threads or as tasks."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol

from ackgate._handlers import Handler
from ackgate._leases import Leases
from ackgate._message import Message
from ackgate._verdicts import HAND_BACK, Verdicts

# The messages of one call of the handler.
Job = list[Message]
Finish = Callable[[Job, Verdicts], None]

NOT_RUN = Verdicts(HAND_BACK)

# So few tasks make too few objects to set off the garbage collector, if they end in that turn.
_TASKS_PER_TURN = 64


class Runner(Protocol):
    """Calls its `Finish` once for each job submitted. No method waits for a handler."""

    def submit(self, jobs: list[Job]) -> None: ...

    def cancel(self) -> None:
        """Stops, where it can, each job whose messages have all been cancelled."""

    def close(self) -> None: ...


class ThreadRunner:
    """Has its own daemon threads, since those of `concurrent.futures` are joined at exit."""

    def __init__(self, handler: Handler, concurrency: int, leases: Leases, finish: Finish) -> None:
        self._handler = handler
        self._concurrency = concurrency
        self._leases = leases
        self._finish = finish
        self._queue: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._threads = 0

    def submit(self, jobs: list[Job]) -> None:
        wanted = min(self._concurrency, self._leases.unfinished)
        for job in jobs:
            self._queue.put(job)
        while self._threads < wanted:
            name = f"ackgate-{self._leases.subscription}-handler-{self._threads}"
            threading.Thread(target=self._work, name=name, daemon=True).start()
            self._threads += 1

    def cancel(self) -> None:
        """A thread cannot be interrupted: its handler looks at `Message.cancelled`."""

    def close(self) -> None:
        for _ in range(self._threads):
            self._queue.put(None)

    def _work(self) -> None:
        while job := self._queue.get():
            self._finish(job, NOT_RUN if _is_cancelled(job) else self._handler.call(job))
            del job  # An idle thread must not keep a frame of payloads alive.


class TaskRunner:
    """Gives each job a task, so that a cancellation or a context reaches no other."""

    def __init__(
        self, handler: Handler, concurrency: int, loop: asyncio.AbstractEventLoop, finish: Finish
    ) -> None:
        self._handler = handler
        self._concurrency = concurrency
        self._loop = loop
        self._finish = finish
        # Every task starts from a copy of this, never from the context of the one before it.
        self._context = contextvars.copy_context()
        # These are used on the loop only. A job is known by its first message.
        self._waiting: deque[Job] = deque()
        self._will_start = False
        self._tasks: dict[Message, asyncio.Task[None]] = {}
        self._cancellable: dict[Message, Job] = {}

    def submit(self, jobs: list[Job]) -> None:
        self._on_loop(self._submit, jobs)

    def cancel(self) -> None:
        self._on_loop(self._cancel)

    def close(self) -> None:
        """The loop belongs to the caller."""

    def _on_loop(self, call: Callable[..., None], *arguments: Any) -> None:
        with contextlib.suppress(RuntimeError):  # The loop is closed, and its tasks are gone.
            self._loop.call_soon_threadsafe(call, *arguments, context=self._context)

    def _submit(self, jobs: list[Job]) -> None:
        self._waiting.extend(jobs)
        if not self._will_start:
            self._start()

    def _start(self) -> None:
        self._will_start = False
        free = self._concurrency - len(self._tasks)
        for _ in range(min(_TASKS_PER_TURN, len(self._waiting), free)):
            job = self._waiting.popleft()
            self._tasks[job[0]] = self._loop.create_task(self._run(job))
        self._start_soon()

    def _start_soon(self) -> None:
        if self._waiting and not self._will_start and len(self._tasks) < self._concurrency:
            self._will_start = True
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                self._loop.call_soon(self._start, context=self._context)

    def _cancel(self) -> None:
        # A task that is cancelled before its first step never runs its `finally`. Such a task
        # is left to find the messages' flags.
        for first in [first for first, job in self._cancellable.items() if _is_cancelled(job)]:
            del self._cancellable[first]
            self._tasks[first].cancel()

    async def _run(self, job: Job) -> None:
        verdicts = NOT_RUN
        try:
            if not _is_cancelled(job):
                self._cancellable[job[0]] = job
                verdicts = await self._handler.call_async(job)
        finally:
            self._cancellable.pop(job[0], None)
            del self._tasks[job[0]]
            self._finish(job, verdicts)
            self._start_soon()


def _is_cancelled(job: Job) -> bool:
    return job[0]._cancelled and all(message._cancelled for message in job)
