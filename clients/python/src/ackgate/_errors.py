"""The errors that the SDK raises to its caller."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ackgate._publication import Published

PublishErrorKind = Literal["no_stream", "refused", "unconfirmed", "invalid", "denied", "not_sent"]


class WorkerError(Exception):
    """The gateway refused a worker for a reason that trying again cannot cure.

    `code` is the name of the gRPC status, and `reason` is the gateway's text.
    """

    def __init__(self, subscription: str, code: str, reason: str) -> None:
        super().__init__(subscription, code, reason)
        self.subscription = subscription
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.subscription}: {self.code}: {self.reason}"


class PublishError(Exception):
    """A message was not confirmed by its stream.

    With the `kind` "unconfirmed" it may have been stored: send it again with the same id.
    With any other kind it was not.

    `kind` and `reason` are those of the first message that failed. `results` has an entry for
    every message given, in order: a `Published`, or that message's own `PublishError`.
    """

    def __init__(
        self,
        kind: PublishErrorKind,
        reason: str,
        results: Sequence[Published | PublishError] = (),
    ) -> None:
        super().__init__(kind, reason)
        self.kind = kind
        self.reason = reason
        self.results = results

    def __str__(self) -> str:
        text = f"{self.kind}: {self.reason}"
        if len(self.results) > 1:
            failed = sum(isinstance(result, PublishError) for result in self.results)
            text += f" ({failed} of {len(self.results)} messages failed)"
        return text
