"""How far a run has put parking, tenants and holds to the test. One that missed any has failed."""

from collections import Counter
from collections.abc import Iterator

from . import flow, parking
from .history import History
from .holds import Holds
from .proofs import Leases


class Coverage:
    def __init__(self, history: History) -> None:
        self._history, leases = history, Leases(history)
        self._parked = parking.most_parked(history)
        self._tenants = len({lease.tenant for lease in leases.all})
        self._at_limit = len(flow.tenants_at_their_limit(history, leases))
        self._scopes = Counter(lease.scope for lease in leases.all if lease.receipts)
        self._holds = Counter(Holds(history, leases).waited_for())

    def gaps(self) -> Iterator[str]:
        history = self._history
        if not self._parked:
            yield f"{history.name} never parked a message"
        if history.has_tenants and self._tenants < 2:
            yield f"{history.name} never had several tenants"
        if history.holds and not (self._holds and any(each.holds for each in history.gauges)):
            yield f"{history.name} never held a key"

    def lines(self) -> Iterator[str]:
        scopes, holds = self._scopes, self._holds
        yield f"parked: up to {self._parked} at once"
        yield f"scoped defers: {scopes['tenant']} tenant, {scopes['subscription']} subscription"
        if self._history.has_tenants:
            yield f"tenants: {self._tenants}, of which {self._at_limit} reached max_in_flight"
        if self._history.holds:
            ends = ", ".join(f"{holds[by]} {by}" for by in ("redrive", "discard", "replay"))
            yield f"holds with a message behind them, by what ended them: {ends}"
