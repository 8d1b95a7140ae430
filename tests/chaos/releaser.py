"""An operator who frees the keys that dead letters hold, by redrives and discards.

Beside a repairer's records, the log has ["discarding", subscription, {sequences, asked}] before a
discard, and ["discarded", subscription, {sequences, ended}] if the answer counts every letter.
"""

import itertools
import threading
import time

from ackgate.v1.dead_letters_pb2 import DiscardDeadLettersRequest

from .observer import Observer
from .records import Log
from .repairer import MAX_RUNNING, Repairer
from .settings import ORDERS

# Seconds. A letter is left alone for one round, so that messages gather behind it.
ROUND = 1.0
# A letter that is still there so long after its redrive is discarded.
REDRIVE_PATIENCE = 4.0


class Releaser:
    def __init__(self, observer: Observer, log: Log) -> None:
        self._observer, self._log = observer, log
        self._repairer = Repairer(observer, log, "releaser")
        self._wants_redrive = itertools.cycle((True, False))
        # By sequence, for each letter that has been seen: whether it is to be redriven, and the
        # time before which it is left alone.
        self._plans: dict[int, tuple[bool, float]] = {}

    def run(self, over: threading.Event) -> None:
        while not over.wait(ROUND):
            redrives, discards, now = [], [], time.monotonic()
            for at in self._repairer.list_letters(ORDERS):
                if at not in self._plans:
                    self._plans[at] = (next(self._wants_redrive), now)
                elif self._plans[at][1] <= now:
                    (redrives if self._plans[at][0] else discards).append(at)
            if redrives and self._has_room():
                self._repairer.start("redrive", ORDERS, redrives)
                self._plans |= dict.fromkeys(redrives, (False, time.monotonic() + REDRIVE_PATIENCE))
            elif redrives:
                self._plans |= dict.fromkeys(redrives, (False, now + REDRIVE_PATIENCE))
            if discards:
                self._discard(discards)

    def _has_room(self) -> bool:
        status = self._repairer.status(ORDERS)
        return status.counts.received > 0 and len(status.repairs) <= MAX_RUNNING

    def _discard(self, sequences: list[int]) -> None:
        self._log.write("discarding", ORDERS, {"sequences": sequences, "asked": time.monotonic()})
        request = DiscardDeadLettersRequest(subscription=ORDERS, filter={"sequences": sequences})
        if self._observer.insist("DiscardDeadLetters", request).discarded == len(sequences):
            self._log.write("discarded", ORDERS, {"sequences": sequences, "ended": time.time()})
