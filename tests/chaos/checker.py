"""Judges G1 to G7 from a history.

A lease with a receipt was current from before its worker got it until after its worker answered.
Of any other lease, only the bounds of its grant are known: it may have been revoked while its
worker ran on, and its outcome may or may not have counted. Each rule uses no more than that.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from . import retries
from .history import COUNTS, ENDINGS, DeadLetter, History, Lease, Message
from .settings import MAX_ATTEMPTS


class Violation(NamedTuple):
    guarantee: str
    text: str


@dataclass
class Verdict:
    violations: list[Violation] = field(default_factory=list)
    # The checker's own books.
    endings: Counter[str] = field(default_factory=Counter)


def check(history: History) -> Verdict:
    return _Checker(history).run()


def _grouped(leases: Iterable[Lease], by: Callable[[Lease], Hashable]) -> dict:
    groups = defaultdict(list)
    for lease in leases:
        groups[by(lease)].append(lease)
    return dict(groups)


def _follows(later: Lease, lease: Lease) -> bool:
    """Whether `later`, of the same id, proves that no outcome under `lease` was the id's last."""
    has_moved_on = later.sequence == lease.sequence and later.turn > lease.turn
    return later is not lease and (has_moved_on or later.current_at > lease.received)


def _may_be_last(lease: Lease, verdict: str, rivals: list[Lease]) -> bool:
    if lease.verdict != verdict or lease.timed_out:
        return False
    return bool(lease.receipts) or not any(_follows(rival, lease) for rival in rivals)


class _Checker:
    def __init__(self, history: History) -> None:
        self.history = history
        self.verdict = Verdict()
        self.leases = sorted(history.leases, key=attrgetter("received"))
        self.by_sequence = _grouped(self.leases, attrgetter("sequence"))
        self.by_id = _grouped(self.leases, attrgetter("id"))
        self.letters: dict[int, DeadLetter] = {}

    def run(self) -> Verdict:
        self.check_leases()
        self.check_dead_letters()
        self.check_one_at_a_time("G6", "message", self.by_sequence)
        self.check_one_at_a_time("G2", "id", self.by_id)
        self.check_nothing_follows_an_ack()
        if self.history.ordered:
            self.check_one_at_a_time("G4", "key", _grouped(self.leases, attrgetter("key")))
            self.end_in_order()
        else:
            self.end_by_id()
        for sequence, message in self.history.messages.items():
            leases, letter = self.by_sequence.get(sequence, []), self.letters.get(sequence)
            for text in retries.judge(message.published, leases, letter):
                self.report("G5", sequence, text)
        if self.history.unsettled:
            self.report("G1", None, f"{self.history.unsettled} messages are unsettled in JetStream")
        self.check_books()
        return self.verdict

    def report(self, guarantee: str, sequence: int | None, text: str) -> None:
        where = self.history.name if sequence is None else f"{self.history.name} #{sequence}"
        self.verdict.violations.append(Violation(guarantee, f"{where}: {text}"))

    def check_leases(self) -> None:
        tokens = set()
        for lease in self.leases:
            at, name = lease.sequence, f"lease {lease.token}"
            message = self.history.messages.get(at)
            if message is None or message[:3] != (lease.id, lease.key, lease.version):
                self.report("G1", at, f"{name} delivered {lease.id}, but the stream has {message}")
            if lease.token in tokens:
                self.report("G6", at, f"{name} was given out twice")
            tokens.add(lease.token)
            if lease.receipts > bool(lease.verdict):
                self.report("G6", at, f"{name} has a receipt for an outcome sent after its end")
            elif lease.receipts and (lease.revoked or lease.timed_out):
                self.report("G6", at, f"{name} was revoked, and yet its outcome counted")
        for token in self.history.stray_receipts:
            self.report("G6", None, f"a worker has a receipt for {token}, which it never held")

    def check_dead_letters(self) -> None:
        for letter in self.history.dead_letters:
            at, leases = letter.sequence, self.by_sequence.get(letter.sequence, [])
            if at in self.letters or at not in self.history.messages:
                self.report("G1", at, "it has a dead letter too many")
            self.letters[at] = letter
            if any(lease.verdict == "ack" and lease.receipts for lease in leases):
                self.report("G1", at, "it has both a recorded ack and a dead letter")
            if letter.cause == "terminated":
                cause = next((lease for lease in leases if lease.token == letter.reason), None)
                if cause is None or not _may_be_last(cause, "terminate", leases):
                    self.report("G6", at, f"it was terminated by no current lease: {letter.reason}")
                elif cause.attempt != letter.attempts:
                    self.report("G5", at, f"it died at attempt {cause.attempt}, not as in {letter}")
            elif letter.cause != "attempts_exhausted":
                # Nothing here is malformed or kills its worker, and no stream drops a message.
                self.report("G1", at, f"nothing accounts for {letter}")
        for lease in self.leases:
            was_last = lease.verdict == "nak" and lease.attempt >= MAX_ATTEMPTS
            if lease.receipts and (lease.verdict == "terminate" or was_last):
                if lease.sequence not in self.letters:
                    self.report("G1", lease.sequence, f"lease {lease.token} left no dead letter")
                if any(_follows(other, lease) for other in self.by_sequence[lease.sequence]):
                    self.report("G1", lease.sequence, f"it ran after {lease.token} had ended it")

    def check_one_at_a_time(self, guarantee: str, what: str, groups: dict) -> None:
        for leases in groups.values():
            # Of the proven leases so far, the one that lasted longest.
            holder = None
            for lease in leases:
                if (
                    holder
                    and lease.received < holder.answered
                    and lease.current_at > holder.received
                ):
                    text = f"lease {lease.token} began while {holder.token} held the {what}"
                    self.report(guarantee, lease.sequence, text)
                if lease.receipts and (not holder or lease.answered > holder.answered):
                    holder = lease

    def check_nothing_follows_an_ack(self) -> None:
        for id, leases in self.by_id.items():
            ack = next((x for x in leases if x.verdict == "ack" and x.receipts), None)
            for lease in leases:
                if ack and _follows(lease, ack):
                    text = f"lease {lease.token} came after {id} was acked under {ack.token}"
                    self.report("G2", lease.sequence, text)

    def end_in_order(self) -> None:
        """With order, and one key to an id, the stream decides which messages must run."""
        done: set[str] = set()
        versions: dict[str, int] = {}
        # By key: the last message that ran, and a time before which it had not ended.
        busy: dict[str, tuple[int, float]] = {}
        for at, message in sorted(self.history.messages.items()):
            leases = self.by_sequence.get(at, [])
            ahead, until = busy.get(message.key, (0, 0.0))
            if leases and leases[0].received < until:
                self.report("G4", at, f"it was leased before #{ahead} of {message.key} had ended")

            if message.id in done:
                ending = "duplicate"
                if leases:
                    self.report("G2", at, f"it was leased though {message.id} was done")
            elif message.version <= versions.get(message.key, -1):
                ending = "stale"
                if leases:
                    text = f"version {message.version} was leased after {versions[message.key]}"
                    self.report("G3", at, text)
            elif at in self.letters:
                ending = self.ending_of(self.letters[at])
            elif acks := [x.answered for x in leases if _may_be_last(x, "ack", leases)]:
                ending, until = "succeeded", max(until, min(acks))
                done.add(message.id)
                versions[message.key] = message.version
            else:
                ending = self.lost(at, message)
            self.verdict.endings[ending] += 1
            if leases:
                busy[message.key] = (at, max(until, *(lease.current_at for lease in leases)))

    def end_by_id(self) -> None:
        """Without order any copy of an id may be the one that succeeds. The rest are duplicates."""
        done: set[str] = set()
        for at, message in self.history.messages.items():
            leases = self.by_id.get(message.id, [])
            if at in self.letters:
                ending = self.ending_of(self.letters[at])
            elif message.id in done:
                ending = "duplicate"
            elif any(
                _may_be_last(lease, "ack", leases) and lease.sequence not in self.letters
                for lease in leases
            ):
                ending = "succeeded"
                done.add(message.id)
            else:
                ending = self.lost(at, message)
            self.verdict.endings[ending] += 1

    @staticmethod
    def ending_of(letter: DeadLetter) -> str:
        return "expired" if letter.cause == "expired" else "dead"

    def lost(self, at: int, message: Message) -> str:
        seen = len(self.by_sequence.get(at, []))
        self.report("G1", at, f"{message.id} has no ending, after {seen} deliveries")
        return "open"

    def check_books(self) -> None:
        history, final = self.history, self.history.counts
        latest: dict[str, dict[str, int]] = {}
        for owner, counts in history.samples:
            if counts["received"] != sum(counts[name] for name in (*ENDINGS, "open")):
                self.report("G7", None, f"the books did not balance: {counts}")
            # An owner that has been replaced may still give its old counts, but never older ones.
            for early, late in ((latest.get(owner, counts), counts), (counts, final)):
                if any(early[name] > late[name] for name in ("received", *ENDINGS)):
                    self.report("G7", None, f"counts fell from {early} to {late}")
            latest[owner] = counts

        own = {name: self.verdict.endings[name] for name in COUNTS}
        own["received"] = len(history.messages)
        if not history.ordered:
            # A sequence of a work queue that nobody saw was skipped, or held a resend's copy.
            unseen = history.last_sequence - len(history.messages)
            copies = max(0, min(unseen, final["received"] - own["received"]))
            own["received"] += copies
            own["duplicate"] += copies
        if own != final:
            self.report("G7", None, f"the gateway counts {final}, and the checker {own}")
