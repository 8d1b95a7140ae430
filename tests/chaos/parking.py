"""Judges G1 from JetStream's side: it has acks only for messages that have ended or are parked.

`endings` finds a parked message that is lost, as one that has no ending.
"""

import bisect
from collections.abc import Iterator

from .history import Gauges, History
from .proofs import Breach
from .repairs import STALE_READS


def judge(history: History) -> Iterator[Breach]:
    # The consumer passes sequences that hold no message, too.
    skipped = history.last_sequence - len(history.messages)
    for index in _with_a_steady_owner(history.gauges):
        gauges = history.gauges[index]
        accounted = gauges.ended + gauges.parked
        if (acked := gauges.settled - skipped) > accounted:
            text = f"JetStream had {acked} acks, and only {accounted} had ended or were parked"
            yield "G1", None, f"at {gauges.time:.1f}, {text}"
    if history.parked:
        yield "G1", None, f"{history.parked} messages are still parked"


def most_parked(history: History) -> int:
    """The most messages that status called parked, and that JetStream had acks for."""
    both = (min(each.parked, each.settled - each.ended) for each in history.gauges if each.settled)
    return max([0, *both])


def _with_a_steady_owner(samples: list[Gauges]) -> Iterator[int]:
    """Leaves out the time around a change of owner, since the old owner's counts fall behind."""
    times = [gauges.time for gauges in samples]
    for index, time in enumerate(times):
        end = bisect.bisect_right(times, time + STALE_READS)
        if len({each.owner for each in samples[max(0, index - 1) : end]}) == 1:
            yield index
