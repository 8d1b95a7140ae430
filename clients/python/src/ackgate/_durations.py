"""Times as callers give them, in seconds or as a timedelta, and as the protocol carries them."""

import math
from datetime import timedelta

from google.protobuf.duration_pb2 import Duration

_LONGEST = 315_576_000_000  # The range of a protobuf Duration: 10,000 years.


def seconds(value: float | timedelta) -> float:
    """Returns `value` within what the protocol can carry. A negative time counts as zero."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if math.isnan(value):
        raise ValueError("a time cannot be NaN")
    return float(min(max(value, 0), _LONGEST))


def to_proto(value: float | timedelta) -> Duration:
    whole, nanos = divmod(round(seconds(value) * 1e9), 10**9)
    return Duration(seconds=min(whole, _LONGEST), nanos=nanos)


def from_proto(value: Duration) -> float:
    return value.seconds + value.nanos / 1e9
