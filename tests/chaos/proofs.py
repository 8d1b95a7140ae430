"""What leases prove.

A lease with a receipt was current from before its worker got it until after its worker answered.
Of any other lease, only the bounds of its grant are known: it may have been revoked while its
worker ran on, and its outcome may or may not have counted. Each rule uses no more than that.

A message has a run for live traffic, and one for each repair that meets it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from .history import DeadLetter, History, Lease
from .settings import MAX_ATTEMPTS

# The guarantee that is broken, the message's sequence if there is one, and how.
Breach = tuple[str, int | None, str]


class Leases:
    """A history's leases, each list in the order of their arrival."""

    def __init__(self, history: History) -> None:
        self.all = sorted(history.leases, key=attrgetter("received"))
        self.by_id = grouped(self.all, attrgetter("id"))
        self.by_key = grouped(self.all, attrgetter("key")) if history.ordered else {}
        self.live = grouped((x for x in self.all if not x.repair), attrgetter("sequence"))
        self.repaired = grouped((x for x in self.all if x.repair), attrgetter("repair", "sequence"))

    def ack_may_have_counted(self, lease: Lease) -> bool:
        """Nothing but a forced repair runs an id that is done."""
        rivals = (x for x in self.by_id[lease.id] if not x.forced or x.run == lease.run)
        return may_be_last(lease, "ack", rivals)


def grouped(leases: Iterable[Lease], by: Callable[[Lease], Hashable]) -> dict:
    groups = defaultdict(list)
    for lease in leases:
        groups[by(lease)].append(lease)
    return dict(groups)


def follows(later: Lease, lease: Lease) -> bool:
    """Whether `later`, of the same id, proves that no outcome under `lease` was the id's last."""
    has_moved_on = later.run == lease.run and later.step > lease.step
    return later is not lease and (has_moved_on or later.current_at > lease.received)


def may_be_last(lease: Lease, verdict: str, rivals: Iterable[Lease]) -> bool:
    if lease.verdict != verdict or lease.timed_out:
        return False
    return bool(lease.receipts) or not any(follows(rival, lease) for rival in rivals)


def is_acked(run: list[Lease]) -> bool:
    return any(lease.verdict == "ack" and lease.receipts for lease in run)


def is_fatal(lease: Lease) -> bool:
    was_last = lease.verdict == "nak" and lease.attempt >= MAX_ATTEMPTS
    return bool(lease.receipts) and (lease.verdict == "terminate" or was_last)


def judge_death(letter: DeadLetter, run: list[Lease]) -> Iterator[Breach]:
    at = letter.sequence
    if is_acked(run):
        yield "G1", at, "it has both a recorded ack and a dead letter"
    if letter.cause == "terminated":
        cause = next((lease for lease in run if lease.token == letter.reason), None)
        if cause is None or not may_be_last(cause, "terminate", run):
            yield "G6", at, f"it was terminated by no current lease: {letter.reason}"
        elif cause.attempt != letter.attempts:
            yield "G5", at, f"it died at attempt {cause.attempt}, not as in {letter}"
    elif letter.cause != "attempts_exhausted":
        # Nothing here is malformed or kills its worker, and no stream drops a message.
        yield "G1", at, f"nothing accounts for {letter}"
