"""How long to wait before opening the next stream."""

import random

# Each wait is under a third of the outage so far: a deploy is noticed within a fraction of a
# second, and a takeover well within the reattach grace.
_FIRST = 0.05
_FACTOR = 1.3
_LONGEST = 5.0
_STABLE_AFTER = 1.0


class Backoff:
    def __init__(self) -> None:
        self._next = _FIRST
        self._after_ready = _FIRST
        # Its own generator, since a program that seeds the global one would lose the jitter.
        self._random = random.Random()

    def delay(self, worked_for: float | None) -> float:
        """`worked_for` is how long the last stream was ready, or `None` if it never was."""
        if worked_for is not None:
            # A stream that worked starts the backoff again, unless they keep ending at once.
            if worked_for >= _STABLE_AFTER:
                self._after_ready = _FIRST
            self._next = self._after_ready
            self._after_ready = _grow(self._after_ready)
        delay = self._next * self._random.uniform(0.5, 1)
        self._next = _grow(self._next)
        return delay


def _grow(delay: float) -> float:
    return min(delay * _FACTOR, _LONGEST)
