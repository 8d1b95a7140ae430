"""Judges G4 under `on_dead = "hold"`: a key's later messages wait until its dead letter lets go."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from .history import History
from .proofs import Breach, Leases, is_fatal


class Release(NamedTuple):
    """The first thing that may have ended a hold, and the time before which it cannot have."""

    time: float = math.inf
    by: str = ""


class Holds:
    def __init__(self, history: History, leases: Leases) -> None:
        self._history, self._leases = history, leases
        # By the sequence of each dead message.
        self._releases: dict[int, Release] = {}
        if history.holds:
            dead = {letter.sequence for letter in history.dead_letters}
            dead |= {at for at, run in leases.live.items() if any(map(is_fatal, run))}
            self._releases = dict.fromkeys(dead, Release())
        for at, release in self._possible_releases():
            if at in self._releases:
                self._releases[at] = min(self._releases[at], release)

    def judge(self) -> Iterator[Breach]:
        for dead, follower in self._followers():
            lease = self._leases.live[follower][0]
            if lease.received < self._releases[dead].time:
                yield "G4", follower, f"it was leased while the dead #{dead} held {lease.key}"

    def waited_for(self) -> list[str]:
        """What ended each hold that had a message behind it."""
        messages, releases = self._history.messages, self._releases
        return [
            releases[dead].by
            for dead, follower in self._followers()
            if messages[follower].published < releases[dead].time < math.inf
        ]

    def _followers(self) -> Iterator[tuple[int, int]]:
        """Each dead message, with the next of its key that ran. Plain order binds the rest."""
        following: dict[str, int] = {}
        for at in sorted(self._history.messages if self._releases else (), reverse=True):
            key = self._history.messages[at].key
            if at in self._releases and key in following:
                yield at, following[key]
            if at in self._leases.live:
                following[key] = at

    def _possible_releases(self) -> Iterator[tuple[int, Release]]:
        for at, asked in self._history.discards_asked.items():
            yield at, Release(asked, "discard")
        for repair in self._history.repairs:
            for row in repair.rows:
                if row.result == "succeeded":
                    run = self._leases.repaired.get((repair.id, row.sequence), ())
                    acks = (lease.answered for lease in run if lease.verdict == "ack")
                    yield row.sequence, Release(min(acks, default=math.inf), repair.kind)
                elif row.result in ("duplicate", "stale"):
                    yield row.sequence, Release(repair.asked, repair.kind)
