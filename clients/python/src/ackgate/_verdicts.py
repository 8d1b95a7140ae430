"""What a handler raises to choose its verdict, and the outcome that each exception becomes."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Literal, NamedTuple

from ackgate import _durations
from ackgate._message import Message
from ackgate.v1 import worker_pb2 as pb

_MAX_REASON_BYTES = 1024

DeferScope = Literal["message", "tenant", "subscription"]

SCOPES: Mapping[DeferScope, "pb.DeferScope.ValueType"] = {
    "message": pb.DEFER_SCOPE_UNSPECIFIED,
    "tenant": pb.DEFER_SCOPE_TENANT,
    "subscription": pb.DEFER_SCOPE_SUBSCRIPTION,
}

# An outcome without its lease, which is added as it is sent. Shared, so never changed.
Verdict = pb.Outcome

ACK = Verdict(ack=pb.Ack())
HAND_BACK = Verdict(defer=pb.Defer(delay=_durations.to_proto(0)))


class Verdicts(NamedTuple):
    """Those of one call of a handler."""

    usual: Verdict
    exceptions: Mapping[Message, Verdict] | None = None

    def of(self, message: Message) -> Verdict:
        return self.exceptions.get(message, self.usual) if self.exceptions else self.usual


class Terminate(Exception):
    """No retry can help. The message becomes a dead letter."""


class _Retry(Exception):
    delay: float | None = None

    def __init__(self, reason: object = "", *, delay: float | timedelta | None = None) -> None:
        super().__init__(reason)
        self.delay = None if delay is None else _durations.seconds(delay)


class Nak(_Retry):
    """The attempt failed. The next comes after `delay` seconds, else after the backoff."""


class Defer(_Retry):
    """Not now. Spends no attempt, and comes back after `delay` seconds, else after the backoff.

    With the `scope` "tenant" or "subscription", all messages of that scope wait as long.
    """

    scope: DeferScope = "message"

    def __init__(
        self,
        reason: object = "",
        *,
        delay: float | timedelta | None = None,
        scope: DeferScope = "message",
    ) -> None:
        _encode_scope(scope)
        super().__init__(reason, delay=delay)
        self.scope = scope


def verdict_of(error: BaseException) -> Verdict:
    """Never raises, whatever the error is like: every delivery needs an outcome."""
    text = _text(error)
    if isinstance(error, Terminate):
        return Verdict(terminate=pb.Terminate(reason=_cut(text)))
    if isinstance(error, _Retry):
        try:
            delay = None if error.delay is None else _durations.to_proto(error.delay)
            scope = _encode_scope(error.scope if isinstance(error, Defer) else "message")
        except (TypeError, ValueError, OverflowError) as mistake:
            return verdict_of(mistake)
        if isinstance(error, Defer):
            return Verdict(defer=pb.Defer(delay=delay, reason=_cut(text), scope=scope))
        return Verdict(nak=pb.Nak(delay=delay, reason=_cut(text)))
    name = type(error).__name__
    return Verdict(nak=pb.Nak(reason=_cut(f"{name}: {text}" if text else name)))


def _encode_scope(scope: DeferScope) -> "pb.DeferScope.ValueType":
    if scope not in SCOPES:
        raise ValueError(f"scope must be 'message', 'tenant' or 'subscription', not {scope!r}")
    return SCOPES[scope]


def _text(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<str() failed>"


def _cut(reason: str) -> str:
    """Returns valid UTF-8 of at most 1 KiB. Protobuf refuses a lone surrogate."""
    encoded = reason[:_MAX_REASON_BYTES].encode(errors="backslashreplace")
    return encoded[:_MAX_REASON_BYTES].decode(errors="ignore")
