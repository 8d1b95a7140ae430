"""Notices a connection that has gone silent without closing."""

import threading
import time
from collections.abc import Callable


class Watchdog:
    """Calls `on_silence` once, on a thread of its own, if not fed for `limit` seconds."""

    def __init__(self, limit: float | None) -> None:
        self.limit = limit
        self.fired = False
        self._fed_at = time.monotonic()
        self._changed = threading.Condition()
        self._stopped = False

    def start(self, name: str, on_silence: Callable[[], object]) -> None:
        threading.Thread(target=self._watch, args=(on_silence,), name=name, daemon=True).start()

    def feed(self) -> None:
        self._fed_at = time.monotonic()

    def reset(self, limit: float | None) -> None:
        """Starts again with a new limit. `None` allows any silence."""
        with self._changed:
            self.feed()
            self.limit = limit
            self._changed.notify()

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _watch(self, on_silence: Callable[[], object]) -> None:
        with self._changed:
            while not self._stopped:
                if self.limit is None:
                    self._changed.wait()
                elif (left := self._fed_at + self.limit - time.monotonic()) > 0:
                    self._changed.wait(min(left, threading.TIMEOUT_MAX))
                else:
                    self.fired = True
                    on_silence()
                    return
