"""Judges G5 for one message: every attempt is accounted for, and no lease is early."""

from collections.abc import Iterator

from .history import DeadLetter, Lease
from .settings import BACKOFF, MAX_ATTEMPTS, TIMEOUT, TIMEOUT_REASON

# Seconds. Replicas pass due times to each other by the wall clock.
TOLERANCE = 0.01


def judge(first_due: float, leases: list[Lease], letter: DeadLetter | None) -> Iterator[str]:
    """Walks the leases in the order that their numbers claim, and holds that against the clock.

    A receipt or a revocation for a timeout proves that a step was used. An outcome without a
    receipt may have counted, and `last_error` says whether it did. A delivery that no worker saw
    may have timed out, which takes its time and leaves `in_doubt` and a reason.
    """
    attempt, defers, due = 1, 0, first_due
    # The leases of this step whose end nobody saw.
    unproven: list[Lease] = []
    for lease in sorted(leases, key=lambda x: (x.step, x.receipts or x.timed_out, x.received)):
        spent, deferred = lease.attempt - attempt, lease.defers - defers
        if spent < 0 or deferred < 0:
            yield f"{_name(lease)} repeats a step: attempt {attempt} with {defers} defers was next"
        elif spent or deferred:
            earliest = _explain(spent, deferred, lease.last_error, unproven, due)
            if earliest is None or (_is_timeout(lease.last_error) and not lease.in_doubt):
                yield f"{_name(lease)} follows attempt {attempt} with {defers} defers for no cause"
            due, unproven = earliest or due, []
        if lease.received < due - TOLERANCE:
            yield f"{_name(lease)} came {due - lease.received:.3f} s early"
        if lease.attempt > MAX_ATTEMPTS:
            yield f"{_name(lease)} is beyond max_attempts"

        (attempt, defers), due = lease.step, max(due, lease.call_made)
        if lease.timed_out:
            attempt, due, unproven = attempt + 1, due + TIMEOUT + BACKOFF, []
        elif lease.receipts:
            attempt += lease.verdict == "nak"
            defers += lease.verdict == "defer"
            due, unproven = lease.answered + lease.delay, []
        else:
            unproven.append(lease)

    if letter and letter.cause == "attempts_exhausted":
        spent = letter.attempts + 1 - attempt
        explained = spent == 0 or _explain(spent, 0, letter.reason, unproven, due) is not None
        if letter.attempts != MAX_ATTEMPTS or not explained:
            yield f"it died after {letter.attempts} attempts, of which workers saw {attempt - 1}"


def _explain(
    spent: int, deferred: int, last_error: str, unproven: list[Lease], due: float
) -> float | None:
    """The earliest time for a lease so many steps on, or None if nothing can have used them."""
    for lease in unproven:
        if lease.token == last_error:
            used = (lease.verdict == "nak", lease.verdict == "defer")
            return lease.answered + lease.delay if (spent, deferred) == used else None
    verdicts = {lease.verdict for lease in unproven}
    if not _is_timeout(last_error) or spent < 1 or deferred > ("defer" in verdicts):
        return None
    timeouts = max(1, spent - ("nak" in verdicts and not deferred))
    return due + timeouts * (TIMEOUT + BACKOFF)


def _is_timeout(reason: str) -> bool:
    return reason.startswith(TIMEOUT_REASON)


def _name(lease: Lease) -> str:
    return f"lease {lease.token} (attempt {lease.attempt}, {lease.defers} defers)"
