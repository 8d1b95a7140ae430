"""Judges G1 from JetStream's side: it has acks only for messages that have ended or are parked.

`endings` finds a parked message that is lost, as one that has no ending.
"""

import bisect
from collections.abc import Iterator

from .history import Gauges, History
from .proofs import Breach
from .repairs import STALE_READS


def judge(history: History) -> Iterator[Breach]:
    for gauges, acked in _acks_of_open_messages(history):
        if acked > gauges.parked:
            text = f"JetStream had acks for {acked} open messages, and {gauges.parked} were parked"
            yield "G1", None, f"at {gauges.time:.1f}, {text}"
    if history.parked:
        yield "G1", None, f"{history.parked} messages are still parked"


def most_parked(history: History) -> int:
    """The most messages that status called parked, and that JetStream had acks for."""
    both = (min(each.parked, each.settled - each.ended) for each in history.gauges if each.settled)
    return max([0, *both])


def _acks_of_open_messages(history: History) -> Iterator[tuple[Gauges, int]]:
    """Leaves out the time around a change of owner, since the old owner's counts fall behind."""
    times = [gauges.time for gauges in history.gauges]
    # The consumer passes sequences that hold no message, too.
    skipped = history.last_sequence - len(history.messages)
    for index, gauges in enumerate(history.gauges):
        end = bisect.bisect_right(times, gauges.time + STALE_READS)
        owners = {each.owner for each in history.gauges[max(0, index - 1) : end]}
        if len(owners) == 1:
            yield gauges, gauges.settled - skipped - gauges.ended
