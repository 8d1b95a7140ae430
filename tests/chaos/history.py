"""What was seen of one subscription, put together from the logs. Times are monotonic seconds."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from . import records
from .settings import ORDERS, WITH_TENANTS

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
    tenant: str = ""
    # The end of its embargo.
    due: float = 0.0


class Pause(NamedTuple):
    """The tenant was surely paused between these times."""

    tenant: str
    since: float
    until: float


class Gauges(NamedTuple):
    """From one status."""

    time: float
    owner: str
    # How many sequences JetStream had acks or terms for, just before. Zero if it did not say.
    settled: int
    ended: int
    parked: int
    holds: int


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
    tenant: str
    # The id in the payload that came with it.
    body_id: str
    # It was granted between these two. A frozen worker reads its deliveries late.
    call_made: float
    received: float
    verdict: str = ""
    delay: float = 0.0
    # Of a defer that holds back more than its message: "tenant" or "subscription".
    scope: str = ""
    # Its outcome was not sent before this.
    answered: float = 0.0
    receipts: int = 0
    # When its receipt came, and when the call was made that brought the receipt.
    recorded: float = 0.0
    recorded_in: float = 0.0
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
    # Whether a dead letter holds its key.
    holds: bool = False
    has_tenants: bool = False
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
    # By sequence: when an operator first asked to discard its dead letter, and by the wall clock
    # when that was first confirmed.
    discards_asked: dict[int, float] = field(default_factory=dict)
    discarded: dict[int, float] = field(default_factory=dict)
    pauses: list[Pause] = field(default_factory=list)
    # By repair, how many entries of the audit log give its result.
    audited: Counter[str] = field(default_factory=Counter)
    # Messages for which JetStream has no ack or term at the end.
    unsettled: int = 0
    # Messages that are parked at the end.
    parked: int = 0
    gauges: list[Gauges] = field(default_factory=list)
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
                for token, verdict, delay, scope in items:
                    lease = own[token]
                    lease.verdict, lease.delay, lease.answered = verdict, delay, time
                    lease.scope = scope
            elif kind == "recorded":
                for token in items:
                    if token in own:
                        own[token].receipts += 1
                        own[token].recorded, own[token].recorded_in = time, call_made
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
        holds=name == ORDERS,
        has_tenants=name in WITH_TENANTS,
        last_sequence=end["last_sequence"],
        audited=Counter(end["audited"]),
        kept_letters=[DeadLetter(*letter) for letter in end["dead_letters"]],
        unsettled=end["unsettled"],
        parked=end["parked"],
        counts=end["counts"],
    )
    for kind, subscription, what in records.read(folder / "operators.jsonl"):
        if subscription == name:
            _add_operation(history, kind, what, end["reports"])
    seen = history.kept_letters + [x for _, letters in history.listings for x in letters]
    history.dead_letters = sorted({letter for letter in seen if not letter.repair})
    for path in sorted(folder.glob(f"worker-*/{name}-*.jsonl")):
        history.add_worker(records.read(path))
    for time, subscription, state, _, _, owner, counts, gauges in records.read(
        folder / "statuses.jsonl"
    ):
        # A replica that has no ledger loaded, or cannot reach the owner, has no counts to give.
        if subscription == name and (state == "running" or any(counts.values())):
            history.samples.append((owner, counts))
            ended = sum(counts[ending] for ending in ENDINGS)
            history.gauges.append(Gauges(time, owner, ended=ended, **gauges))

    confirmed = _rows(folder / f"publisher-{name}" / "confirmed.jsonl")
    if history.ordered:
        # By number, what the publisher knows beside the id, the key and the version.
        sent = {row[1]: row[5:] for row in confirmed}
        stored = _rows(folder / f"stream-{name}.jsonl")
        history.messages = {at: Message(*what, *sent.get(n, ())) for at, n, *what in stored}
        lost = len(sent.keys() - {row[1] for row in stored})
    else:
        # The stream has forgotten its messages. Workers know of a resend that was stored twice.
        history.messages = {at: Message(*what) for at, _, *what in confirmed}
        lost = len(confirmed) - len(history.messages)
        for x in history.leases:
            if x.sequence not in history.messages and x.sequence <= history.last_sequence:
                history.messages[x.sequence] = Message(x.id, x.key, x.version, tenant=x.tenant)
        if end["stored"] and not history.unsettled:
            history.notes.append(f"the stream has kept {end['stored']} settled messages")
    if lost:
        history.notes.append(f"JetStream lost {lost} messages that it had confirmed")
    return history


def _add_operation(history: History, kind: str, what: dict, reports: dict) -> None:
    if kind == "listed":
        history.listings.append((what["asked"], [DeadLetter(*x) for x in what["letters"]]))
    elif kind == "paused":
        history.pauses.append(Pause(**what))
    elif kind == "discarding":
        for at in what["sequences"]:
            history.discards_asked.setdefault(at, what["asked"])
    elif kind == "discarded":
        for at in what["sequences"]:
            history.discarded.setdefault(at, what["ended"])
    else:
        state, counts, rows, ended = reports.get(what["id"], ("not listed", {}, [], 0))
        reported = {"state": state, "counts": counts, "rows": [Row(*row) for row in rows]}
        history.repairs.append(Repair(**what, **reported, ended=ended or math.inf))


def _rows(path: Path) -> list[list]:
    return [row for batch in records.read(path) for row in batch]
