"""What was seen of one subscription, put together from the logs. Times are monotonic seconds."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from . import records
from .settings import ORDERS

ENDINGS = ("succeeded", "duplicate", "stale", "dead", "expired")
COUNTS = ("received", *ENDINGS, "open")
FAILED = ("failed_as_before", "failed_differently")
RESULTS = ("succeeded", "duplicate", "stale", *FAILED, "passed_over")


class Message(NamedTuple):
    id: str
    key: str
    version: int | None
    # It was not in the stream before this.
    published: float = 0.0


class DeadLetter(NamedTuple):
    sequence: int
    cause: str
    reason: str
    attempts: int
    # The last repair that has written it.
    repair: str = ""


class Row(NamedTuple):
    """Of a repair's report."""

    sequence: int
    id: str
    key: str
    version: int | None
    result: str
    cause: str = ""
    reason: str = ""
    attempts: int = 0


@dataclass
class Repair:
    # What the operator asked for, and the time before which it had not.
    id: str
    kind: str
    sequences: list[int]
    asked: float
    cancel: bool = False
    force: bool = False
    include_stale: bool = False
    # What the gateway reports at the end.
    state: str = ""
    counts: dict[str, int] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    # By the wall clock.
    ended: float = math.inf


@dataclass(slots=True, eq=False)
class Lease:
    token: str
    sequence: int
    id: str
    key: str
    version: int | None
    attempt: int
    defers: int
    in_doubt: bool
    last_error: str
    repair: str
    forced: bool
    # It was granted between these two. A frozen worker reads its deliveries late.
    call_made: float
    received: float
    verdict: str = ""
    delay: float = 0.0
    # Its outcome was not sent before this.
    answered: float = 0.0
    receipts: int = 0
    # When its receipt came.
    recorded: float = 0.0
    timed_out: bool = False
    # Revoked before any receipt. That proves nothing of an outcome that was sent earlier.
    revoked: bool = False

    @property
    def current_at(self) -> float:
        """It was its message's lease at this time or later. A receipt proves it to the outcome."""
        return self.answered if self.receipts else self.call_made

    @property
    def run(self) -> tuple[str, int]:
        return self.repair, self.sequence

    @property
    def step(self) -> tuple[int, int]:
        """How far the message had got. Each counted nak, timeout or defer is one step on."""
        return self.attempt, self.defers


@dataclass
class History:
    name: str
    # Whether it has keys, versions and order.
    ordered: bool
    # By sequence.
    messages: dict[int, Message] = field(default_factory=dict)
    last_sequence: int = 0
    leases: list[Lease] = field(default_factory=list)
    # Receipts for leases that their worker never got.
    stray_receipts: list[str] = field(default_factory=list)
    # As live traffic has made them, and all that the store holds at the end.
    dead_letters: list[DeadLetter] = field(default_factory=list)
    kept_letters: list[DeadLetter] = field(default_factory=list)
    # What operators listed on the way: by the wall clock when each asked, and the letters.
    listings: list[tuple[float, list[DeadLetter]]] = field(default_factory=list)
    repairs: list[Repair] = field(default_factory=list)
    # By repair, how many entries of the audit log give its result.
    audited: Counter[str] = field(default_factory=Counter)
    # Messages for which JetStream has no ack or term at the end.
    unsettled: int = 0
    # The gateway's own counts: during the run, with the owner that gave them, and at the end.
    samples: list[tuple[str, dict[str, int]]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    # What JetStream itself did wrong, which no guarantee covers.
    notes: list[str] = field(default_factory=list)

    def erased(self) -> set[int]:
        """The messages whose dead letter a replay may have removed or changed unseen."""
        rows = (row for repair in self.repairs if repair.kind == "replay" for row in repair.rows)
        return {row.sequence for row in rows if row.result in ("succeeded", *FAILED)}

    def add_worker(self, log: Iterable[list]) -> None:
        own: dict[str, Lease] = {}
        call_made = 0.0
        for kind, time, items in log:
            if kind == "open":
                call_made = time
            elif kind == "got":
                for item in items:
                    own[item[0]] = lease = Lease(*item, call_made, time)
                    self.leases.append(lease)
            elif kind == "answered":
                for token, verdict, delay in items:
                    lease = own[token]
                    lease.verdict, lease.delay, lease.answered = verdict, delay, time
            elif kind == "recorded":
                for token in items:
                    if token in own:
                        own[token].receipts += 1
                        own[token].recorded = time
                    else:
                        self.stray_receipts.append(token)
            elif kind == "revoked":
                for token, timed_out in items:
                    if lease := own.get(token):
                        lease.timed_out |= timed_out
                        lease.revoked |= not lease.receipts


def load(folder: Path, name: str) -> History:
    end = json.loads((folder / f"end-{name}.json").read_text())
    history = History(
        name,
        ordered=name == ORDERS,
        last_sequence=end["last_sequence"],
        audited=Counter(end["audited"]),
        kept_letters=[DeadLetter(*letter) for letter in end["dead_letters"]],
        unsettled=end["unsettled"],
        counts=end["counts"],
    )
    for kind, subscription, what in records.read(folder / "repairs.jsonl"):
        if subscription == name and kind == "listed":
            history.listings.append((what["asked"], [DeadLetter(*x) for x in what["letters"]]))
        elif subscription == name:
            state, counts, rows, ended = end["reports"].get(what["id"], ("not listed", {}, [], 0))
            reported = {"state": state, "counts": counts, "rows": [Row(*row) for row in rows]}
            history.repairs.append(Repair(**what, **reported, ended=ended or math.inf))
    seen = history.kept_letters + [x for _, letters in history.listings for x in letters]
    history.dead_letters = sorted({letter for letter in seen if not letter.repair})
    for path in sorted(folder.glob(f"worker-*/{name}-*.jsonl")):
        history.add_worker(records.read(path))
    for _, subscription, state, _, _, owner, counts in records.read(folder / "statuses.jsonl"):
        # A replica that has no ledger loaded, or cannot reach the owner, has no counts to give.
        if subscription == name and (state == "running" or any(counts.values())):
            history.samples.append((owner, counts))

    confirmed = _rows(folder / f"publisher-{name}" / "confirmed.jsonl")
    if history.ordered:
        sent = {number: time for _, number, time, *_ in confirmed}
        stored = _rows(folder / f"stream-{name}.jsonl")
        history.messages = {at: Message(*what, sent.get(n, 0.0)) for at, n, *what in stored}
        lost = len(sent.keys() - {row[1] for row in stored})
    else:
        # A work queue has forgotten its messages. Workers know of a resend that was stored twice.
        history.messages = {at: Message(*what, time) for at, _, time, *what in confirmed}
        lost = len(confirmed) - len(history.messages)
        for lease in history.leases:
            if lease.sequence not in history.messages and lease.sequence <= history.last_sequence:
                history.messages[lease.sequence] = Message(lease.id, lease.key, lease.version)
        if end["stored"] and not history.unsettled:
            history.notes.append(f"the work queue has kept {end['stored']} settled messages")
    if lost:
        history.notes.append(f"JetStream lost {lost} messages that it had confirmed")
    return history


def _rows(path: Path) -> list[list]:
    return [row for batch in records.read(path) for row in batch]
