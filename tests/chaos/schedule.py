"""Which fault hits which process, when, and for how long. The seed and the topology decide it."""

import random
from dataclasses import dataclass

# kill -9, SIGTERM, SIGSTOP, links that fall silent, and links that are closed.
COMMON_ACTIONS = ("kill", "sigterm", "freeze", "stall", "sever")
# A worker that flaps drops its stream at each delivery, and reconnects at once.
ACTIONS = {"nats": COMMON_ACTIONS, "gateway": COMMON_ACTIONS, "worker": (*COMMON_ACTIONS, "flap")}
# By the number of NATS nodes: the fault that can undo a deletion. It is dealt more often.
HARDEST_ON_NATS = {1: "kill", 3: "sigterm"}
# From whom a process may be cut off: the start of their names, so "" is everyone.
SIDES = {"nats": ("", "nats"), "gateway": ("", "nats", "nats", "gateway"), "worker": ("",)}
WEIGHTS = {"nats": 6, "gateway": 5, "worker": 3}

# Seconds.
FIRST_AT = 2.0
GAP = (2.0, 3.0)
# Either side of the 5 s after which an owner is replaced.
LASTS = (0.5, 1.0, 2.0, 3.0, 4.5, 6.5, 8.0)
QUORUM_LOSS = 3.0
# Long enough to outlast a failover, and for one message to be lost `max_losses` times.
FLAP_LASTS = 10.0
# So that traffic flows between the faults of NATS. The longer rest is for elections, which a single
# server does not hold, and which a node cuts short on SIGTERM by stepping down.
NATS_REST, SHORT_NATS_REST = 8.0, 4.0
TWO_AT_ONCE = 0.15


def processes(nodes: int) -> dict[str, list[str]]:
    """The names of a run's processes, by role."""
    counts = {"nats": nodes, "gateway": 3, "worker": 4}
    return {role: [f"{role}-{n + 1}" for n in range(count)] for role, count in counts.items()}


@dataclass(frozen=True)
class Fault:
    at: float
    action: str
    target: str
    lasts: float
    side: str = ""

    @property
    def role(self) -> str:
        return self.target.partition("-")[0]

    @property
    def until(self) -> float:
        return self.at + self.lasts


def plan(seed: int, count: int, nodes: int) -> list[Fault]:
    """No process has two faults at once, and no role has more than two processes with one."""
    rng, names = random.Random(f"{seed} faults"), processes(nodes)
    faults: list[Fault] = []
    # Dealt like cards, so that even a short run has most kinds.
    extra = {"nats": (HARDEST_ON_NATS[nodes],) * 4, "gateway": (), "worker": ("flap",)}
    cards = {role: ACTIONS[role] + extra[role] for role in names}
    decks: dict[str, list[str]] = {role: [] for role in names}
    now = FIRST_AT
    while len(faults) < count:
        for _ in range(2 if rng.random() < TWO_AT_ONCE else 1):
            busy = {fault.target for fault in faults if fault.until >= now}
            roles = [r for r in names if len(busy & set(names[r])) < min(2, len(names[r]))]
            if "nats" in roles and _nats_rests(faults, now, nodes):
                roles.remove("nats")
            if not roles:
                break
            (role,) = rng.choices(roles, [WEIGHTS[role] for role in roles])
            target = rng.choice([name for name in names[role] if name not in busy])
            decks[role] = decks[role] or rng.sample(cards[role], len(cards[role]))
            action, lasts = decks[role].pop(), rng.choice(LASTS)
            if role == "nats" and (nodes == 1 or busy & set(names[role])):
                lasts = min(lasts, QUORUM_LOSS)
            if action == "flap":
                lasts = FLAP_LASTS
            has_sides = action in ("stall", "sever") and len(names[role]) > 1
            faults.append(
                Fault(now, action, target, lasts, rng.choice(SIDES[role]) if has_sides else "")
            )
        now += rng.uniform(*GAP)
    return faults[:count]


def _nats_rests(faults: list[Fault], now: float, nodes: int) -> bool:
    def rest(fault: Fault) -> float:
        return SHORT_NATS_REST if nodes == 1 or fault.action == "sigterm" else NATS_REST

    return any(f.role == "nats" and f.at < now < f.until + rest(f) for f in faults)
