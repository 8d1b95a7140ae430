"""One `Work` call, from its connection to its status.

It uses gRPC's blocking API: the calling thread reads, a thread of gRPC's writes, and a third
watches for silence. None of them runs a handler, so no handler can hold up a heartbeat.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import grpc

from ackgate import _durations
from ackgate._endpoint import Endpoint
from ackgate._feeders import Feeder
from ackgate._leases import Leases
from ackgate._watchdog import Watchdog
from ackgate.v1 import worker_pb2 as pb
from ackgate.v1.worker_pb2_grpc import WorkerServiceStub

log = logging.getLogger("ackgate")

_SILENT_INTERVALS = 3
# Connecting takes what it takes, however short the heartbeat is.
_SHORTEST_READY_TIMEOUT = 5.0
_READY_TIMEOUT_WHEN_LEAVING = 1.0


class Ending(NamedTuple):
    code: grpc.StatusCode
    reason: str


class Stream:
    def __init__(
        self,
        endpoint: Endpoint,
        opening: pb.Open,
        leases: Leases,
        feeder: Feeder,
        on_ready: Callable[[pb.Ready], None],
    ) -> None:
        self._endpoint = endpoint
        self._opening = opening
        self._leases = leases
        self._feeder = feeder
        self._on_ready = on_ready
        self._interval = _durations.from_proto(opening.heartbeat_interval)
        self._watchdog = Watchdog(max(_SILENT_INTERVALS * self._interval, _SHORTEST_READY_TIMEOUT))
        self._attachment = leases.attach()
        # Orders `Ready` with the limits that other threads put on the watchdog.
        self._lock = threading.Lock()
        self._aborted = False
        self.ready_at: float | None = None

    def run(self) -> Ending:
        ending = Ending(grpc.StatusCode.UNKNOWN, "")
        try:
            ending = self._call()
        finally:
            self._watchdog.stop()
            self._leases.detach(self._attachment, ok=ending.code is grpc.StatusCode.OK)
        return ending

    def stop_connecting(self) -> None:
        """Leaves a gateway that has yet to answer only a moment, in case deliveries are coming."""
        with self._lock:
            if self.ready_at is None and not self._aborted:
                self._watchdog.reset(_READY_TIMEOUT_WHEN_LEAVING)

    def abort(self) -> None:
        with self._lock:
            self._aborted = True
            self._watchdog.reset(0)

    def _call(self) -> Ending:
        try:
            channel = self._endpoint.connect(self._opening.max_frame_bytes)
        except OSError as error:  # A TLS file may be missing while it is being replaced.
            return Ending(grpc.StatusCode.UNAVAILABLE, str(error))
        with channel:
            try:
                stub = WorkerServiceStub(channel)
                call = stub.Work(self._requests(), metadata=self._endpoint.metadata)
                self._watchdog.start(f"ackgate-{self._leases.subscription}-watchdog", call.cancel)
                for frame in call:
                    self._watchdog.feed()
                    self._receive(frame)
            except grpc.RpcError as error:
                if self._watchdog.fired:
                    reason = f"the gateway was silent for {self._watchdog.limit:g} s"
                    return Ending(grpc.StatusCode.UNAVAILABLE, reason)
                return Ending(error.code(), error.details() or "")
        return Ending(grpc.StatusCode.OK, "the gateway ended the stream")

    def _requests(self) -> Iterator[pb.WorkRequest]:
        first = pb.WorkRequest(open=self._opening)
        first.open.max_in_flight = self._attachment.limit
        first.open.held_leases.extend(self._attachment.held)
        frame: pb.WorkRequest | None = first
        while frame is not None:
            yield frame
            # A little early, since "at least this often" has to survive the scheduler.
            frame = self._leases.next_frame(self._attachment, 0.8 * self._interval)

    def _receive(self, frame: pb.WorkResponse) -> None:
        if frame.recorded:
            self._leases.recorded(frame.recorded)
        # Deliveries before revocations, since one frame may hold both for the same lease.
        messages = self._leases.accept(frame.deliveries) if frame.deliveries else []
        if frame.revoked and (cancelled := self._leases.revoke(self._attachment, frame.revoked)):
            reasons = {revocation.lease: revocation.reason for revocation in frame.revoked}
            for message in cancelled:
                timed_out = reasons[message._lease] == pb.REVOCATION_REASON_TIMED_OUT
                why = "it timed out" if timed_out else "this worker no longer holds it"
                log.warning("%s: cancelling %r: %s", message.subscription, message, why)
            self._feeder.cancel(cancelled)
        if frame.HasField("max_in_flight"):
            self._leases.limit_applied(self._attachment, frame.max_in_flight)
        if frame.HasField("ready"):
            self._ready(frame.ready)
        if messages:
            self._feeder.submit(messages)

    def _ready(self, ready: pb.Ready) -> None:
        interval = _durations.from_proto(ready.heartbeat_interval)
        with self._lock:
            self.ready_at = time.monotonic()
            if interval > 0:
                self._interval = interval
            if not self._aborted:
                self._watchdog.reset(_SILENT_INTERVALS * interval if interval > 0 else None)
        self._leases.ready(self._attachment, ready)
        self._on_ready(ready)
