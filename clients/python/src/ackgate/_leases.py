"""What a worker holds of one subscription, and what it has yet to tell the gateway.

This state outlives streams. It does no I/O, and every method may be called from any thread.
"""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from ackgate._message import Message
from ackgate._verdicts import ACK, HAND_BACK, Verdict, Verdicts
from ackgate.v1 import worker_pb2 as pb

# With reasons of 1 KiB, this many outcomes stay well below the gateway's 4 MiB for a frame.
_MAX_PER_FRAME = 2000

# Deliveries may be on their way when the limit drops to zero, and closing the sending side then
# would leave them unanswered. So a drain waits for that limit's receipt, for this many seconds.
_QUIET_TIMEOUT = 1.0
# A gateway that gives no such receipts is sent progress on this lease, which it cannot know. Its
# revocation stands in for the receipt.
_PROBE = "drain-probe"


@dataclass
class Attachment:
    """What one stream has been told, and has answered."""

    held: list[str]
    limit: int
    ceiling: int
    ready: bool = False
    ended: bool = False
    limit_receipts: bool = False
    # Limits of zero that have no receipt yet. One from before the drain can be among them.
    unconfirmed_zeros: int = 0
    probe_answered: bool = False
    # When a drain stops waiting for the gateway to be quiet. Not set until the drain is announced.
    quiet_by: float | None = None
    sending_closed: bool = False

    @property
    def quiet(self) -> bool:
        """Once the drain is announced: whether no more deliveries are on their way."""
        return self.unconfirmed_zeros == 0 if self.limit_receipts else self.probe_answered


class Leases:
    def __init__(self, subscription: str, max_in_flight: int) -> None:
        self.subscription = subscription
        # The most that the gateway lets this worker hold, as far as is known.
        self.ceiling = max_in_flight
        self._max_in_flight = max_in_flight
        self._lock = threading.Lock()
        self._sendable = threading.Condition(self._lock)
        self._sender_waits = False
        self._cancellation = threading.Condition(self._lock)
        self._idle = threading.Condition(self._lock)
        self._draining = False

        # Each unfinished message is in exactly one of these three.
        self._live: dict[str, Message] = {}
        # Revoked, but the gateway keeps the slot until it gets an outcome.
        self._timed_out: set[str] = set()
        # Unknown to the gateway, so the slot is kept by lowering the limit.
        self._orphans: set[str] = set()

        self._progress: set[str] = set()
        self._unsent: dict[str, Verdict] = {}
        self._unrecorded: dict[str, Verdict] = {}

    @property
    def unfinished(self) -> int:
        """How many messages are with a handler, or waiting for one."""
        with self._lock:
            return self._unfinished()

    @property
    def held(self) -> int:
        """How many leases still need the gateway."""
        with self._lock:
            return len(self._live) + len(self._unrecorded)

    # From handlers.

    def finish(self, messages: list[Message], verdicts: Verdicts) -> None:
        """Must be called once for each message that `accept` returned, cancelled or not."""
        with self._lock:
            for message in messages:
                lease = message._lease
                if self._live.pop(lease, None) is not None:
                    self._unsent[lease] = self._unrecorded[lease] = verdicts.of(message)
                else:
                    if lease in self._timed_out:
                        self._timed_out.remove(lease)
                        self._unsent[lease] = HAND_BACK
                    self._orphans.discard(lease)
                    self._idle.notify_all()
            self._wake_sender()

    def progress(self, message: Message) -> None:
        with self._lock:
            if message._lease in self._live:
                self._progress.add(message._lease)
                self._wake_sender()

    def wait_cancelled(self, message: Message, timeout: float | None) -> bool:
        with self._lock:
            return self._cancellation.wait_for(lambda: message._cancelled, timeout)

    # From the stream.

    def attach(self) -> Attachment:
        """Starts a stream, on which every outcome without a receipt is sent again."""
        with self._lock:
            self._unsent = dict(self._unrecorded)
            return Attachment([*self._live, *self._unrecorded], self._limit(), self._max_in_flight)

    def ready(self, attachment: Attachment, ready: pb.Ready) -> None:
        with self._lock:
            attachment.ready = True
            attachment.limit_receipts = ready.limit_receipts
            if 0 < ready.max_in_flight < attachment.limit:
                attachment.ceiling = attachment.limit = ready.max_in_flight
            self.ceiling = attachment.ceiling
            self._wake_sender()

    def limit_applied(self, attachment: Attachment, limit: int) -> None:
        """Takes a limit's receipt, after the deliveries of the same frame."""
        with self._lock:
            if limit == 0:
                attachment.unconfirmed_zeros -= 1
                self._wake_sender()

    def detach(self, attachment: Attachment, *, ok: bool) -> None:
        with self._lock:
            attachment.ended = True
            if ok and attachment.sending_closed:
                # All that was sent has arrived, although a timed-out lease gets no receipt.
                self._unrecorded = dict(self._unsent)
            self._orphans |= self._timed_out
            self._timed_out.clear()
            self._sendable.notify_all()

    def accept(self, deliveries: Iterable[pb.Delivery]) -> list[Message]:
        """Returns the messages to run. While draining, hands them back instead."""
        messages = [Message(delivery, self) for delivery in deliveries]
        with self._lock:
            if self._draining:
                for message in messages:
                    self._unsent[message._lease] = self._unrecorded[message._lease] = HAND_BACK
                self._wake_sender()
                return []
            for message in messages:
                self._live[message._lease] = message
        return messages

    def recorded(self, leases: Iterable[str]) -> None:
        with self._lock:
            for lease in leases:
                self._unrecorded.pop(lease, None)
                self._unsent.pop(lease, None)

    def revoke(self, attachment: Attachment, revoked: Iterable[pb.Revocation]) -> list[Message]:
        """Returns the messages that this cancels."""
        cancelled = []
        with self._lock:
            for revocation in revoked:
                lease = revocation.lease
                timed_out = revocation.reason == pb.REVOCATION_REASON_TIMED_OUT
                if lease == _PROBE:
                    attachment.probe_answered = True
                self._unrecorded.pop(lease, None)
                if not timed_out:
                    self._unsent.pop(lease, None)
                if message := self._live.pop(lease, None):
                    (self._timed_out if timed_out else self._orphans).add(lease)
                    cancelled.append(message)
            return self._cancel(cancelled)

    def next_frame(self, attachment: Attachment, timeout: float) -> pb.WorkRequest | None:
        """Waits for something to send. `None` means that the sending side is to be closed.

        The frame is empty if `timeout` passed, and also after `Ready`, which may change it.
        """
        deadline = time.monotonic() + timeout
        with self._lock:
            was_ready = attachment.ready
            while not attachment.ended:
                now = time.monotonic()
                wake_at = deadline
                if attachment.ready:
                    if (frame := self._take_frame(attachment)) is not None:
                        return frame
                    if attachment.quiet_by is not None and not self._live:
                        if attachment.quiet or now >= attachment.quiet_by:
                            return self._close(attachment)
                        wake_at = min(wake_at, attachment.quiet_by)
                if now >= deadline or attachment.ready != was_ready:
                    return pb.WorkRequest()
                self._sender_waits = True
                self._sendable.wait(wake_at - now)
            return None

    # From the worker.

    def drain(self) -> None:
        with self._lock:
            self._draining = True
            self._wake_sender()

    def hand_back(self) -> list[Message]:
        """Gives up every live lease without blame. Returns the messages that this cancels."""
        with self._lock:
            for lease in self._live:
                self._unsent[lease] = self._unrecorded[lease] = HAND_BACK
            return self._orphan_live()

    def forget(self) -> list[Message]:
        """The gateway keeps none of these leases. Returns the messages that this cancels."""
        with self._lock:
            self._unrecorded.clear()
            return self._orphan_live()

    def wait_idle(self, timeout: float) -> bool:
        """Waits for cancelled handlers to end."""
        with self._lock:
            return self._idle.wait_for(lambda: not self._unfinished(), timeout)

    # The rest needs the lock.

    def _unfinished(self) -> int:
        return len(self._live) + len(self._timed_out) + len(self._orphans)

    def _limit(self) -> int:
        return 0 if self._draining else max(0, self._max_in_flight - len(self._orphans))

    def _wake_sender(self) -> None:
        # Only the first outcome of a batch pays for the wake-up. The others gather while the
        # sender waits for the interpreter or sends, which fills frames without a timer.
        if self._sender_waits:
            self._sender_waits = False
            self._sendable.notify_all()

    def _orphan_live(self) -> list[Message]:
        messages = list(self._live.values())
        self._orphans.update(self._live)
        self._live.clear()
        return self._cancel(messages)

    def _cancel(self, messages: list[Message]) -> list[Message]:
        for message in messages:
            message._cancelled = True
        self._cancellation.notify_all()
        self._wake_sender()
        return messages

    def _take_frame(self, attachment: Attachment) -> pb.WorkRequest | None:
        limit = min(self._limit(), attachment.ceiling)
        announce = self._draining and attachment.quiet_by is None
        if not (self._unsent or self._progress or announce or limit != attachment.limit):
            return None

        frame = pb.WorkRequest()
        if limit != attachment.limit:
            frame.max_in_flight = attachment.limit = limit
            if limit == 0:
                attachment.unconfirmed_zeros += 1
        if announce:
            attachment.quiet_by = time.monotonic() + _QUIET_TIMEOUT
            if not attachment.limit_receipts:
                frame.progress.add(lease=_PROBE)
        for _ in range(min(len(self._progress), _MAX_PER_FRAME)):
            if (lease := self._progress.pop()) in self._live:
                frame.progress.add(lease=lease)
        add = frame.outcomes.add
        for lease in list(islice(self._unsent, _MAX_PER_FRAME)):
            verdict = self._unsent.pop(lease)
            outcome = add()
            if verdict is ACK:
                outcome.ack.SetInParent()
            else:
                outcome.CopyFrom(verdict)
            outcome.lease = lease
        return frame

    def _close(self, attachment: Attachment) -> pb.WorkRequest | None:
        """Closes the sending side, once even handlers that hang after a timeout are answered."""
        if not self._timed_out:
            attachment.sending_closed = True
            return None
        self._unsent = dict.fromkeys(self._timed_out, HAND_BACK)
        self._orphans |= self._timed_out
        self._timed_out.clear()
        return self._take_frame(attachment)
