"""Turns deliveries into a runner's jobs: one for each message, or batches."""

import threading
import time
from collections import deque
from collections.abc import Callable

from ackgate._leases import Leases
from ackgate._message import Message
from ackgate._runners import NOT_RUN, Finish, Job, Runner
from ackgate._verdicts import Verdicts


class Feeder:
    """Sees that `Leases.finish` is called once for each message. No method waits for a handler."""

    def __init__(self, make_runner: Callable[[Finish], Runner], finish: Finish) -> None:
        self._runner = make_runner(finish)

    def submit(self, messages: list[Message]) -> None:
        self._runner.submit([[message] for message in messages])

    def cancel(self, messages: list[Message]) -> None:
        if messages:
            self._runner.cancel()

    def drain(self) -> None:
        """No more messages will come."""

    def close(self) -> None:
        self._runner.close()


class BatchFeeder(Feeder):
    """Cuts a batch only when it can start, so that a slow handler gets full ones.

    What is gathered is bounded by the worker's `max_in_flight`.
    """

    def __init__(
        self,
        make_runner: Callable[[Finish], Runner],
        leases: Leases,
        concurrency: int,
        size: int,
        max_wait: float,
    ) -> None:
        super().__init__(make_runner, self._finish)
        self._leases = leases
        self._size = size
        self._max_wait = max_wait
        self._changed = threading.Condition()
        self._free = concurrency
        self._free_since = 0.0
        # With the time at which each arrived.
        self._gathered: deque[tuple[Message, float]] = deque()
        self._closed = False
        self._timer: threading.Thread | None = None

    def submit(self, messages: list[Message]) -> None:
        now = time.monotonic()
        with self._changed:
            self._gathered.extend((message, now) for message in messages)
            # One frame may both deliver a message and revoke it.
            if any(message._cancelled for message in messages):
                self._drop_cancelled()
            self._feed()
            if not self._timer:
                name = f"ackgate-{self._leases.subscription}-batches"
                self._timer = threading.Thread(target=self._keep_time, name=name, daemon=True)
                self._timer.start()

    def cancel(self, messages: list[Message]) -> None:
        with self._changed:
            self._drop_cancelled()
        super().cancel(messages)

    def drain(self) -> None:
        with self._changed:
            self._max_wait = 0
            self._feed()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()
        super().close()

    def _finish(self, job: Job, verdicts: Verdicts) -> None:
        self._leases.finish(job, verdicts)
        with self._changed:
            if not self._free:
                self._free_since = time.monotonic()
            self._free += 1
            self._feed()

    def _keep_time(self) -> None:
        with self._changed:
            while not self._closed:
                self._changed.wait(self._start_due())

    # The rest needs the lock.

    def _feed(self) -> None:
        if self._start_due() is not None:
            self._changed.notify()

    def _start_due(self) -> float | None:
        """Starts every batch that is due. Returns the time until the next is, if one is waiting."""
        while self._gathered and self._free and not self._closed:
            if len(self._gathered) < min(self._size, self._leases.ceiling):
                # The gateway could not fill this batch while the last one held its slots.
                since = max(self._gathered[0][1], self._free_since)
                if (left := since + self._max_wait - time.monotonic()) > 0:
                    return left
            count = min(self._size, len(self._gathered))
            self._free -= 1
            self._runner.submit([[self._gathered.popleft()[0] for _ in range(count)]])
        return None

    def _drop_cancelled(self) -> None:
        gathered, self._gathered = self._gathered, deque()
        for entry in gathered:
            if entry[0]._cancelled:
                self._leases.finish([entry[0]], NOT_RUN)
            else:
                self._gathered.append(entry)
