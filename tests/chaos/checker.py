"""Judges G1 to G7, flow control and repairs from a history. `proofs` has the rules of evidence."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from . import flow, parking, retries
from .endings import Endings
from .history import COUNTS, ENDINGS, DeadLetter, History
from .holds import Holds
from .proofs import Leases, follows, is_fatal, judge_death
from .repairs import Repairs


class Violation(NamedTuple):
    guarantee: str
    text: str


@dataclass
class Verdict:
    violations: list[Violation] = field(default_factory=list)
    # The checker's own counts: the messages that have one possible ending, and each possible ending
    # of the others.
    endings: Counter[str] = field(default_factory=Counter)
    doubts: Counter[str] = field(default_factory=Counter)


def check(history: History) -> Verdict:
    return _Checker(history).run()


class _Checker:
    def __init__(self, history: History) -> None:
        self.history = history
        self.verdict = Verdict()
        self.leases = Leases(history)
        self.letters: dict[int, DeadLetter] = {}

    def run(self) -> Verdict:
        self.check_leases()
        self.check_dead_letters()
        self.check_one_at_a_time("G6", "message", self.leases.live)
        self.check_one_at_a_time("G2", "id", self.leases.by_id)
        self.check_one_at_a_time("G4", "key", self.leases.by_key)
        self.check_nothing_follows_an_ack()
        self.check_endings()
        for sequence, message in self.history.messages.items():
            leases, letter = self.leases.live.get(sequence, []), self.letters.get(sequence)
            for text in retries.judge(max(message.published, message.due), leases, letter):
                self.report("G5", sequence, text)
        for breach in (
            *Repairs(self.history, self.leases).judge(),
            *Holds(self.history, self.leases).judge(),
            *flow.judge(self.history, self.leases),
            *parking.judge(self.history),
        ):
            self.report(*breach)
        if self.history.unsettled:
            self.report("G1", None, f"{self.history.unsettled} messages are unsettled in JetStream")
        self.check_counts()
        return self.verdict

    def report(self, guarantee: str, sequence: int | None, text: str) -> None:
        where = self.history.name if sequence is None else f"{self.history.name} #{sequence}"
        self.verdict.violations.append(Violation(guarantee, f"{where}: {text}"))

    def check_leases(self) -> None:
        tokens = set()
        for lease in self.leases.all:
            at, name = lease.sequence, f"lease {lease.token}"
            message = self.history.messages.get(at)
            if message is None or message[:3] != (lease.id, lease.key, lease.version):
                self.report("G1", at, f"{name} delivered {lease.id}, but the stream has {message}")
            elif lease.body_id != lease.id:
                self.report("G1", at, f"{name} of {lease.id} had the payload of {lease.body_id}")
            elif lease.tenant != message.tenant:
                self.report(flow.FLOW, at, f"{name} named {lease.tenant!r} as tenant of {message}")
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
        for at, count in Counter(letter.sequence for letter in self.history.kept_letters).items():
            if count > 1 or at not in self.history.messages:
                self.report("G1", at, "it has a dead letter too many")
        for letter in self.history.dead_letters:
            self.letters[letter.sequence] = letter
            for breach in judge_death(letter, self.leases.live.get(letter.sequence, [])):
                self.report(*breach)
        erased = self.history.erased()
        for at, run in self.leases.live.items():
            for lease in filter(is_fatal, run):
                if at not in self.letters and at not in erased:
                    self.report("G1", at, f"lease {lease.token} left no dead letter")
                if any(follows(other, lease) for other in run):
                    self.report("G1", at, f"it ran after {lease.token} had ended it")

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
        for id, leases in self.leases.by_id.items():
            ack = next((x for x in leases if x.verdict == "ack" and x.receipts), None)
            for lease in leases:
                if ack and not lease.forced and follows(lease, ack):
                    text = f"lease {lease.token} came after {id} was acked under {ack.token}"
                    self.report("G2", lease.sequence, text)

    def check_endings(self) -> None:
        endings = Endings(self.history, self.leases, self.letters)
        for breach in endings.judge():
            self.report(*breach)
        for possible, count in endings.possible.items():
            tally = self.verdict.endings if len(possible) == 1 else self.verdict.doubts
            tally.update(dict.fromkeys(possible, count))

    def check_counts(self) -> None:
        history, final = self.history, self.history.counts
        latest: dict[str, dict[str, int]] = {}
        for owner, counts in [*history.samples, ("the last", final)]:
            if counts["received"] != sum(counts[name] for name in (*ENDINGS, "open")):
                self.report("G7", None, f"the counts did not balance: {counts}")
            # An owner that has been replaced may still give its old counts, but never older ones.
            for early, late in ((latest.get(owner, counts), counts), (counts, final)):
                if any(early[name] > late[name] for name in ("received", *ENDINGS)):
                    self.report("G7", None, f"counts fell from {early} to {late}")
            latest[owner] = counts

        own, doubts = {name: self.verdict.endings[name] for name in COUNTS}, self.verdict.doubts
        own["received"] = len(history.messages)
        if not history.ordered:
            # Where acks delete, a sequence that nobody saw was skipped, or held a resend's copy.
            unseen = history.last_sequence - len(history.messages)
            copies = max(0, min(unseen, final["received"] - own["received"]))
            own["received"] += copies
            own["duplicate"] += copies
        if not all(0 <= final[name] - own[name] <= doubts[name] for name in COUNTS):
            text = f"the gateway counts {final}, and the checker {own} and perhaps {dict(doubts)}"
            self.report("G7", None, text)
