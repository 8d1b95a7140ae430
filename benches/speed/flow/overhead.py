"""What flow control costs a plain run: with many tenants, and with all of it off."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from harness.security import SecureGateway

from ..pairs import NAME, interleave
from .bench import BY_TENANT, LIVE, Bench

TENANTS = 100_000
MESSAGES_EACH = 3
OLD_BIN = "ACKGATE_OLD_BIN"


class OldGateway(SecureGateway):
    def spawn(self, *command: object) -> None:
        super().spawn(Path(os.environ[OLD_BIN]).resolve(), *command[1:])


def tenants(bench: Bench) -> None:
    """Timed with no warm-up, which would hide the reading ahead that tenants bring."""
    number = bench.scaled(TENANTS)
    count = MESSAGES_EACH * number
    start = bench.fill(count, tenants=number)

    def run(side: str) -> float:
        with bench.service(count, start, **(BY_TENANT if side == "tenants" else {})) as service:
            return bench.work(side, service, count, warm_up=0)

    ratio = _ratio(run, "tenants", "none", bench.rounds)
    bench.note("tenants", f"{number:,} tenants: rate, to that with none", ratio, least=0.8)


def off(bench: Bench) -> None:
    if not os.environ.get(OLD_BIN):
        print(f"off: not measured, since {OLD_BIN} names no older gateway", file=sys.stderr)
        return
    count = bench.scaled(LIVE)
    bench.fill(count)

    def run(side: str) -> float:
        kind = OldGateway if side == "old" else SecureGateway
        with bench.on.service({NAME: {}}, kind=kind) as service:
            return bench.work(side, service, count)

    # More rounds, since the difference that it looks for is small.
    ratio = _ratio(run, "new", "old", 2 * bench.rounds)
    bench.note("off", "Default settings: rate, to that of the older gateway", ratio, least=0.97)


def _ratio(run: Callable[[str], float], side: str, against: str, rounds: int) -> float:
    rates: dict[str, list[float]] = {side: [], against: []}
    for name in interleave(list(rates), rounds):
        rates[name].append(run(name))
    return median(rates[side]) / median(rates[against])
