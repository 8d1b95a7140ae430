"""When backlogs build up and drain. A wave begins with a backlog that is large enough to park."""

from typing import NamedTuple

# The gateway parks once 10,000 wait.
BACKLOG = 11_000
# Seconds. The first backlog has a head start on the steady traffic and the faults.
HEAD_START = 4.0
LENGTH = 60.0
# The parts of a wave after which its backlog may run, and the pause for the next one begins.
DRAINS_AT, PAUSES_AT = 0.6, 0.9


class Wave(NamedTuple):
    """In seconds from the start of the publishers."""

    pause: float
    start: float
    drain: float


def waves(seconds: float) -> list[Wave]:
    """They fill a schedule of faults that takes so many seconds."""
    count = max(1, round(seconds / LENGTH))

    def at(part: float) -> float:
        return HEAD_START + part * seconds / count if part > 0 else 0.0

    return [Wave(at(n - 1 + PAUSES_AT), at(n), at(n + DRAINS_AT)) for n in range(count)]
