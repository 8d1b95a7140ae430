"""Which fault hits which process, when, and for how long. It depends on the seed alone."""

import random
from dataclasses import dataclass

PROCESSES = {
    "nats": ["nats-1", "nats-2", "nats-3"],
    "gateway": ["gateway-1", "gateway-2", "gateway-3"],
    "worker": ["worker-1", "worker-2", "worker-3", "worker-4"],
}
# kill -9, SIGTERM, SIGSTOP, links that fall silent, and links that are closed.
ACTIONS = ("kill", "restart", "freeze", "stall", "sever")
# From whom a process may be cut off: the start of their names, so "" is everyone.
SIDES = {"nats": ("", "nats"), "gateway": ("", "nats", "nats", "gateway"), "worker": ("",)}
WEIGHTS = {"nats": 4, "gateway": 5, "worker": 3}

# Seconds.
FIRST_AT = 2.0
GAP = (2.0, 3.0)
# Either side of the 5 s after which an owner is replaced.
LASTS = (0.5, 1.0, 2.0, 3.0, 4.5, 6.5, 8.0)
QUORUM_LOSS = 3.0
# For elections, so that traffic flows between the faults of NATS.
NATS_REST = 8.0
TWO_AT_ONCE = 0.15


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


def plan(seed: int, count: int) -> list[Fault]:
    """No process has two faults at once, and no role has more than two processes with one."""
    rng = random.Random(f"{seed} faults")
    faults: list[Fault] = []
    # Dealt like cards, so that even a short run has most kinds.
    decks: dict[str, list[str]] = {role: [] for role in PROCESSES}
    now = FIRST_AT
    while len(faults) < count:
        for _ in range(2 if rng.random() < TWO_AT_ONCE else 1):
            busy = {fault.target for fault in faults if fault.until >= now}
            roles = [role for role, names in PROCESSES.items() if len(busy & set(names)) < 2]
            nats = [fault for fault in faults if fault.role == "nats"]
            if "nats" in roles and any(f.at < now < f.until + NATS_REST for f in nats):
                roles.remove("nats")
            if not roles:
                break
            (role,) = rng.choices(roles, [WEIGHTS[role] for role in roles])
            target = rng.choice([name for name in PROCESSES[role] if name not in busy])
            decks[role] = decks[role] or rng.sample(ACTIONS, len(ACTIONS))
            action, lasts = decks[role].pop(), rng.choice(LASTS)
            if role == "nats" and busy & set(PROCESSES[role]):
                lasts = min(lasts, QUORUM_LOSS)
            side = rng.choice(SIDES[role]) if action in ("stall", "sever") else ""
            faults.append(Fault(now, action, target, lasts, side))
        now += rng.uniform(*GAP)
    return faults[:count]
