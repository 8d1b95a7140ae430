"""Keeps a stream open to one subscription, until it has drained or is refused."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Literal

import grpc

from ackgate import _durations
from ackgate._backoff import Backoff
from ackgate._endpoint import Endpoint
from ackgate._errors import WorkerError
from ackgate._feeders import Feeder
from ackgate._leases import Leases
from ackgate._stream import Ending, Stream
from ackgate.v1 import worker_pb2 as pb

log = logging.getLogger("ackgate")

State = Literal["connecting", "ready", "draining", "stopped"]

_NEEDS_A_FIX = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.UNAUTHENTICATED,
    grpc.StatusCode.PERMISSION_DENIED,
)
_REPEAT_WARNING_AFTER = 30.0


class Subscription:
    def __init__(self, endpoint: Endpoint, opening: pb.Open, leases: Leases, feeder: Feeder):
        self.name = opening.subscription
        self.leases = leases
        self.error: BaseException | None = None
        self._endpoint = endpoint
        self._opening = opening
        self._feeder = feeder
        # Guards the flags and `_stream`, and interrupts the wait between streams.
        self._changed = threading.Condition()
        self._stream: Stream | None = None
        self._draining = False
        self._aborted = False
        self._running = False
        self._can_reattach = False
        self._warned: tuple[grpc.StatusCode, float] | None = None

    @property
    def state(self) -> State:
        if not self._running:
            return "stopped"
        if self._draining:
            return "draining"
        stream = self._stream
        return "ready" if stream and stream.ready_at is not None else "connecting"

    def start(self, on_stopped: Callable[[], None]) -> None:
        self._running = True
        name = f"ackgate-{self.name}"
        threading.Thread(target=self._run, args=(on_stopped,), name=name, daemon=True).start()

    def drain(self) -> None:
        """Takes no more deliveries, and stops once all that is held has been answered."""
        self.leases.drain()
        self._feeder.drain()
        with self._changed:
            self._draining = True
            if self._stream and not self.leases.held:
                self._stream.stop_connecting()
            self._changed.notify()

    def hand_back(self) -> None:
        if cancelled := self.leases.hand_back():
            log.warning("%s: handing back %d unfinished messages", self.name, len(cancelled))
            self._feeder.cancel(cancelled)

    def abort(self) -> None:
        with self._changed:
            self._aborted = True
            if self._stream:
                self._stream.abort()
            self._changed.notify()

    def _run(self, on_stopped: Callable[[], None]) -> None:
        try:
            log.info("%s: connecting to %s", self.name, self._endpoint.address)
            self._keep_streaming()
        except BaseException as error:
            self.error = error
        finally:
            if held := self.leases.held:
                log.warning("%s: leaving with %d messages that may run again", self.name, held)
            self._feeder.cancel(self.leases.forget())
            self._feeder.close()
            self._running = False
            log.info("%s: stopped", self.name)
            on_stopped()

    def _keep_streaming(self) -> None:
        backoff = Backoff()
        while stream := self._next_stream():
            ending = stream.run()
            self._stream = None
            if ending.code in _NEEDS_A_FIX:
                raise WorkerError(self.name, ending.code.name, ending.reason)
            # With a grace, handlers run on however long the outage is: a takeover starts the
            # grace again, so only the gateway can say that a lease is gone.
            if not self._can_reattach:
                self._feeder.cancel(self.leases.forget())
            if self._done():
                return
            self._report(ending)
            worked_for = None if stream.ready_at is None else time.monotonic() - stream.ready_at
            with self._changed:
                if not self._done():
                    self._changed.wait(backoff.delay(worked_for))

    def _next_stream(self) -> Stream | None:
        with self._changed:
            if not self._done():
                self._stream = Stream(
                    self._endpoint, self._opening, self.leases, self._feeder, self._on_ready
                )
            return self._stream

    def _done(self) -> bool:
        return self._aborted or (self._draining and not self.leases.held)

    def _on_ready(self, ready: pb.Ready) -> None:
        self._can_reattach = _durations.from_proto(ready.reattach_grace) > 0
        self._warned = None
        log.info(
            "%s: ready, with gateway %s and up to %d in flight",
            self.name,
            ready.gateway_version,
            ready.max_in_flight,
        )

    def _report(self, ending: Ending) -> None:
        """Warns of a new fault, and now and then of one that lasts."""
        level, now = logging.DEBUG, time.monotonic()
        if not self._warned or self._warned[0] is not ending.code or now >= self._warned[1]:
            level = logging.WARNING
            self._warned = (ending.code, now + _REPEAT_WARNING_AFTER)
        log.log(
            level,
            "%s: reconnecting to %s after %s: %s",
            self.name,
            self._endpoint.address,
            ending.code.name,
            ending.reason,
        )
