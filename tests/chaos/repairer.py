"""Operators who start and cancel repairs all through a run, by any gateway.

The log has ["listed", subscription, {asked, letters}] and ["started", subscription, the repair's
fields].
"""

import contextlib
import itertools
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ackgate.v1 import repairs_pb2 as pb

from .observer import Observer, persist
from .records import Log
from .settings import JOBS, ORDERS, stream_of

T = TypeVar("T")
# Seconds. A call that times out is made again elsewhere, and the first may still arrive.
GAP = (1.0, 5.0)
CANCEL_AFTER = (0.0, 2.0)
# Each try waits longer, so that an overloaded machine gets its answer in the end.
CALL_TIMEOUTS = (2.0, 2.0, 2.0, 4.0, 8.0, 16.0)
# A work queue has nothing to replay.
KINDS = [("replay", ORDERS)] * 2 + [("redrive", ORDERS), ("redrive", JOBS)]
REACHES = [{}, {"force": True}, {"force": True, "include_stale": True}]
CANCELLED = 0.25
OPERATORS = 3
# With one more from each operator, still fewer than a subscription allows.
MAX_RUNNING = 4


@contextlib.contextmanager
def repairing(observer: Observer, log: Log, seed: int) -> Iterator[None]:
    over = threading.Event()
    repairers = [Repairer(observer, log, f"{seed} {n}", over) for n in range(OPERATORS)]
    with ThreadPoolExecutor(OPERATORS) as threads:
        running = [threads.submit(repairer.run) for repairer in repairers]
        try:
            yield
        finally:
            over.set()
        for each in running:
            each.result()


class Repairer:
    def __init__(self, observer: Observer, log: Log, seed: str, over: threading.Event) -> None:
        self._observer, self._log, self._over = observer, log, over
        self._random = random.Random(seed)

    def run(self) -> None:
        # Dealt like cards, so that even a short run has most kinds.
        deck: list[tuple] = []
        while not self._over.wait(self._random.uniform(*GAP)):
            cards = [(*kind, reach) for kind in KINDS for reach in REACHES]
            deck = deck or self._random.sample(cards, len(cards))
            self._repair(*deck.pop())

    def _repair(self, kind: str, name: str, reach: dict) -> None:
        status = self._insist(lambda timeout: self._observer.status(name, timeout / 2))
        high_water = status.counts.received
        # A replica that cannot reach the owner has no counts, and does not know what is running.
        if not high_water or len(status.repairs) >= MAX_RUNNING:
            return
        sequences = self._range(name, high_water) if kind == "replay" else self._letters(name)
        if not sequences:
            return
        cancel = self._random.random() < CANCELLED
        # A slow one meets more faults, and is still running when it is cancelled.
        rate = len(sequences) / 5 if cancel or self._random.random() < 0.5 else 0
        options = pb.RepairOptions(rate=rate, request_id=uuid.uuid4().hex, **reach)
        if kind == "replay":
            bounds = pb.ReplayFilter(from_sequence=sequences[0], to_sequence=sequences[-1])
            request = pb.ReplayRequest(subscription=name, filter=bounds, options=options)
        else:
            chosen = {"sequences": sequences}
            request = pb.RedriveRequest(subscription=name, filter=chosen, options=options)
        fields = {"kind": kind, "sequences": sequences, "asked": time.monotonic(), "cancel": cancel}
        id = self._call(kind.title(), request).repair.id
        self._log.write("started", name, {"id": id} | fields | reach)
        if cancel:
            self._over.wait(self._random.uniform(*CANCEL_AFTER))
            self._call("CancelRepair", pb.CancelRepairRequest(id=id))

    def _range(self, name: str, high_water: int) -> list[int]:
        """Most reach a little past the high-water mark, where live traffic is at work."""
        state = self._observer.api(f"STREAM.INFO.{stream_of(name)}")["state"]
        last = min(state["last_seq"], high_water + 50)
        if self._random.random() < 0.3:
            last = self._random.randint(0, last)
        return list(range(max(1, last - self._random.choice((100, 400, 1500))), last + 1))

    def _letters(self, name: str) -> list[int]:
        """Logs them first, since a redrive removes or changes them."""
        asked = time.time()
        letters = self._insist(lambda timeout: self._observer.dead_letters(name, timeout))
        self._log.write("listed", name, {"asked": asked, "letters": letters})
        return [letter.sequence for letter in letters[-200:]]

    def _call(self, method: str, request: object):
        return self._insist(lambda timeout: self._observer.call(method, request, timeout))

    @staticmethod
    def _insist(attempt: Callable[[float], T]) -> T:
        timeouts = itertools.cycle(CALL_TIMEOUTS)
        return persist(lambda: attempt(next(timeouts)), seconds=180)
