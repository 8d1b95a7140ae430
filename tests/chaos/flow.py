"""Judges what holds leases back: a tenant's `max_in_flight`, its pauses, and scoped defers."""

import bisect
import heapq
from collections.abc import Iterator
from operator import attrgetter

from .history import History, Lease
from .proofs import Breach, Leases, grouped
from .retries import TOLERANCE
from .settings import max_in_flight

# In place of a guarantee's number.
FLOW = "flow"


def judge(history: History, leases: Leases) -> Iterator[Breach]:
    for lease, running in _concurrency(history, leases):
        if running > max_in_flight(lease.tenant):
            text = f"with lease {lease.token}, the tenant {lease.tenant!r} had {running} running"
            yield FLOW, lease.sequence, text
    yield from _judge_pauses(history, leases)
    for call in grouped(leases.all, attrgetter("call_made")).values():
        yield from _judge_deferrals(call)


def tenants_at_their_limit(history: History, leases: Leases) -> set[str]:
    counts = _concurrency(history, leases)
    return {lease.tenant for lease, running in counts if running == max_in_flight(lease.tenant)}


def _concurrency(history: History, leases: Leases) -> Iterator[tuple[Lease, int]]:
    """Each lease with a receipt, and how many such leases its tenant had as it arrived."""
    proven = (lease for lease in leases.all if lease.receipts and history.has_tenants)
    for own in grouped(proven, attrgetter("tenant")).values():
        ends: list[float] = []
        for lease in own:
            while ends and ends[0] <= lease.received:
                heapq.heappop(ends)
            heapq.heappush(ends, lease.answered)
            yield lease, len(ends)


def _judge_pauses(history: History, leases: Leases) -> Iterator[Breach]:
    by_tenant = grouped(leases.all, attrgetter("tenant"))
    for pause in history.pauses:
        for lease in by_tenant.get(pause.tenant, ()):
            message = history.messages.get(lease.sequence)
            granted_after = max(lease.call_made, message.published if message else 0.0)
            if pause.since < granted_after and lease.received < pause.until:
                text = f"lease {lease.token} came while the tenant {pause.tenant!r} was paused"
                yield FLOW, lease.sequence, text


def _judge_deferrals(call: list[Lease]) -> Iterator[Breach]:
    """A new owner forgets a deferred scope, so only the call that had the receipt is judged.

    What that call delivers after the receipt was granted after the defer, and by the same owner.
    """
    times = [lease.received for lease in call]
    for defer in (x for x in call if x.scope and x.receipts and x.recorded_in == x.call_made):
        until = defer.answered + defer.delay - TOLERANCE
        during = call[bisect.bisect_right(times, defer.recorded) : bisect.bisect_left(times, until)]
        for lease in during:
            if defer.scope == "subscription" or lease.tenant == defer.tenant:
                text = f"lease {lease.token} came while {defer.token} deferred its {defer.scope}"
                yield FLOW, lease.sequence, text
