"""Works out how each live message must have ended, and judges G1 to G4 on the way.

A repair that succeeds marks an id and raises a version. Where nobody saw whether that came before
or after a live message was judged, the message has more than one possible ending.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .history import DeadLetter, History, Lease, Message
from .proofs import Breach, Leases, is_acked, may_be_last
from .settings import MAX_ATTEMPTS

NO, MAYBE, SURELY = range(3)


class Span(NamedTuple):
    """When an ack was recorded. With no end, it may never have been."""

    start: float = 0.0
    end: float = math.inf


class Endings:
    def __init__(self, history: History, leases: Leases, letters: dict[int, DeadLetter]) -> None:
        self._history, self._leases, self._letters = history, leases, letters
        # How many messages have each set of possible endings.
        self.possible: Counter[frozenset[str]] = Counter()
        self._done: set[str] = set()
        # By sequence, the successes of repairs.
        self._repaired: dict[int, list[Span]] = defaultdict(list)
        for repair in history.repairs:
            for row in (row for row in repair.rows if row.result == "succeeded"):
                run = leases.repaired.get((repair.id, row.sequence), [])
                start = min((x.answered for x in run if x.verdict == "ack"), default=0.0)
                ends = (x.recorded for x in run if x.verdict == "ack" and x.receipts)
                self._repaired[row.sequence].append(Span(start, min(ends, default=math.inf)))

    def judge(self) -> Iterator[Breach]:
        return self._in_order() if self._history.ordered else self._by_id()

    def _in_order(self) -> Iterator[Breach]:
        """With order, and one key to an id, the stream decides which messages must run.

        A repair passes over what is open, so only that of an earlier message can come between.
        """
        versions: dict[str, int] = {}
        # What acks outside that order have added: by id, and by key with their versions.
        marked: dict[str, list[Span]] = {}
        raised: dict[str, list[tuple[int, Span]]] = {}
        # By key: the last message that ran, and a time before which it had not ended.
        busy: dict[str, tuple[int, float]] = {}
        ended_by, erased = self._ended_by(), self._history.erased()
        for at, message in sorted(self._history.messages.items()):
            (id, key, version), run = message[:3], self._leases.live.get(at, [])
            ahead, until = busy.get(key, (0, 0.0))
            if run and run[0].received < until:
                yield "G4", at, f"it was leased before #{ahead} of {key} had ended"

            life = Span(message.published, ended_by[at])
            is_done = _precedes(marked.get(id, ()), life)
            is_stale = _precedes((span for v, span in raised.get(key, ()) if v >= version), life)
            acks = [x.answered for x in run if may_be_last(x, "ack", run)]
            if id in self._done:
                endings = {"duplicate"}
                if run:
                    yield "G2", at, f"it was leased though {id} was done"
            elif version <= versions.get(key, -1):
                endings = _skips(is_done, SURELY)
                if run:
                    yield "G3", at, f"version {version} was leased after {versions[key]}"
            elif at in self._letters:
                endings = {_ending_of(self._letters[at])}
            elif is_acked(run):
                endings = {"succeeded"}
            else:
                endings = _skips(is_done, is_stale) | ({"succeeded"} if acks else set())
                if at in erased and _may_have_died(run):
                    endings.add("dead")
            yield from self._count(at, message, endings)

            spans = self._repaired.get(at, [])
            if endings == {"succeeded"}:
                until = max(until, min(acks, default=until))
                self._done.add(id)
                versions[key] = version
            elif "succeeded" in endings:
                spans = [*spans, Span()]
            if spans and id not in self._done:
                marked.setdefault(id, []).extend(spans)
            if spans and version > (floor := versions.get(key, -1)):
                higher = (each for each in raised.get(key, ()) if each[0] > floor)
                raised[key] = [*higher, *((version, span) for span in spans)]
            if run:
                busy[key] = (at, max(until, *(lease.current_at for lease in run)))

    def _ended_by(self) -> dict[int, float]:
        """By sequence, when a later message of its key was first leased."""
        times, following = {}, {}
        for at, message in sorted(self._history.messages.items(), reverse=True):
            times[at] = following.get(message.key, math.inf)
            if run := self._leases.live.get(at):
                following[message.key] = run[0].received
        return times

    def _by_id(self) -> Iterator[Breach]:
        """Without order any copy of an id may be the one that succeeds. The rest are duplicates."""
        messages, leases = self._history.messages, self._leases
        repaired = {messages[at].id for at in self._repaired if at in messages}
        for at, message in messages.items():
            if at in self._letters:
                endings = {_ending_of(self._letters[at])}
            elif message.id in self._done:
                endings = {"duplicate"}
            else:
                own = leases.by_id.get(message.id, [])
                live = [x for x in own if not x.repair and x.sequence not in self._letters]
                endings = {"succeeded"} if any(map(leases.ack_may_have_counted, live)) else set()
                if message.id in repaired and not is_acked(live):
                    endings.add("duplicate")
                if endings:
                    self._done.add(message.id)
            yield from self._count(at, message, endings)

    def _count(self, at: int, message: Message, endings: set[str]) -> Iterator[Breach]:
        self.possible[frozenset(endings or {"open"})] += 1
        if not endings:
            seen = len(self._leases.live.get(at, []))
            yield "G1", at, f"{message.id} has no ending, after {seen} deliveries"


def _precedes(acks: Iterable[Span], life: Span) -> int:
    """Whether any of the acks came before the end of a message that lived within `life`."""
    odds = (SURELY if ack.end < life.start else MAYBE for ack in acks if ack.start < life.end)
    return max(odds, default=NO)


def _skips(is_done: int, is_stale: int) -> set[str]:
    """A duplicate is looked for first."""
    stale = {"stale"} if is_stale and is_done != SURELY else set()
    return stale | {"duplicate"} if is_done else stale


def _may_have_died(run: list[Lease]) -> bool:
    """Its last attempt may have timed out unseen."""
    return any(may_be_last(x, "terminate", run) or x.attempt >= MAX_ATTEMPTS - 1 for x in run)


def _ending_of(letter: DeadLetter) -> str:
    return "expired" if letter.cause == "expired" else "dead"
