"""Operators who start and cancel repairs all through a run, by any gateway.

The log has ["listed", subscription, {asked, letters}] and ["started", subscription, the repair's
fields].
"""

import random
import threading
import time
import uuid

from ackgate.v1 import repairs_pb2 as pb
from ackgate.v1.admin_pb2 import SubscriptionStatus

from .observer import Observer, with_rising_timeouts
from .records import Log
from .settings import ORDERS, SUBSCRIPTIONS, stream_of

# Seconds.
GAP = (1.0, 5.0)
CANCEL_AFTER = (0.0, 2.0)
# A stream whose acks delete has nothing to replay.
KINDS = [("replay", ORDERS)] * 3 + [("redrive", name) for name in SUBSCRIPTIONS]
REACHES = [{}, {"force": True}, {"force": True, "include_stale": True}]
CANCELLED = 0.25
OPERATORS = 3
# With one more from each operator and one from the releaser, no more than a subscription allows.
MAX_RUNNING = 4


class Repairer:
    def __init__(self, observer: Observer, log: Log, seed: str) -> None:
        self._observer, self._log = observer, log
        self._random = random.Random(seed)

    def run(self, over: threading.Event) -> None:
        # Dealt like cards, so that even a short run has most kinds.
        deck: list[tuple] = []
        while not over.wait(self._random.uniform(*GAP)):
            cards = [(*kind, reach) for kind in KINDS for reach in REACHES]
            deck = deck or self._random.sample(cards, len(cards))
            self._repair(*deck.pop(), over)

    def status(self, name: str) -> SubscriptionStatus:
        return with_rising_timeouts(lambda timeout: self._observer.status(name, timeout / 2))

    def list_letters(self, name: str) -> list[int]:
        """Logs them first, since a redrive or a discard removes or changes them."""
        asked = time.time()
        letters = with_rising_timeouts(lambda timeout: self._observer.dead_letters(name, timeout))
        self._log.write("listed", name, {"asked": asked, "letters": letters})
        return [letter.sequence for letter in letters[-200:]]

    def start(
        self,
        kind: str,
        name: str,
        sequences: list[int],
        rate: float = 0,
        cancel: bool = False,
        **reach: bool,
    ) -> str:
        """Returns the repair's id. `cancel` says whether the caller is going to cancel it."""
        options = pb.RepairOptions(rate=rate, request_id=uuid.uuid4().hex, **reach)
        if kind == "replay":
            bounds = pb.ReplayFilter(from_sequence=sequences[0], to_sequence=sequences[-1])
            request = pb.ReplayRequest(subscription=name, filter=bounds, options=options)
        else:
            chosen = {"sequences": sequences}
            request = pb.RedriveRequest(subscription=name, filter=chosen, options=options)
        fields = {"kind": kind, "sequences": sequences, "asked": time.monotonic(), "cancel": cancel}
        id = self._observer.insist(kind.title(), request).repair.id
        self._log.write("started", name, {"id": id} | fields | reach)
        return id

    def _repair(self, kind: str, name: str, reach: dict, over: threading.Event) -> None:
        status = self.status(name)
        high_water = status.counts.received
        # A replica that cannot reach the owner has no counts, and does not know what is running.
        if not high_water or len(status.repairs) >= MAX_RUNNING:
            return
        sequences = self._range(name, high_water) if kind == "replay" else self.list_letters(name)
        if not sequences:
            return
        cancel = self._random.random() < CANCELLED
        # A slow one meets more faults, and is still running when it is cancelled.
        rate = len(sequences) / 5 if cancel or self._random.random() < 0.5 else 0
        id = self.start(kind, name, sequences, rate, cancel, **reach)
        if cancel:
            over.wait(self._random.uniform(*CANCEL_AFTER))
            self._observer.insist("CancelRepair", pb.CancelRepairRequest(id=id))

    def _range(self, name: str, high_water: int) -> list[int]:
        """Most reach a little past the high-water mark, where live traffic is at work."""
        state = self._observer.api(f"STREAM.INFO.{stream_of(name)}")["state"]
        last = min(state["last_seq"], high_water + 50)
        if self._random.random() < 0.3:
            last = self._random.randint(0, last)
        return list(range(max(1, last - self._random.choice((100, 400, 1500))), last + 1))
