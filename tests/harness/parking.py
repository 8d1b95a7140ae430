"""For tests of backlogs that are large enough to be parked."""

import json
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone

import pytest

from .gateway import SUBSCRIPTION, Gateway
from .jetstream import Consumer, Stream
from .waiting import eventually
from .worker import Delivery

# Beyond so many waiting messages, the rest are parked. No setting changes it.
PARK_AFTER = 10_000
# Seconds, for a step that takes in a whole backlog.
LONG = 90.0
FAR_OFF = datetime(2200, 1, 1, tzinfo=timezone.utc)
COPIES = f"ackgate_parked_{SUBSCRIPTION}"

each_retention = pytest.mark.parametrize("retention", ["limits", "workqueue", "interest"])
with_and_without_copies = pytest.mark.parametrize("retention", ["limits", "workqueue"])


def reminder(number: int) -> tuple[str, dict[str, str], bytes]:
    """Its subject, headers and payload. A few are empty, and a few outgrow a record of copies."""
    repeats = {0: 0, 1: 20_000}.get(number % 1000, 3)
    due = (FAR_OFF + timedelta(seconds=number)).isoformat()
    headers = {"Nats-Msg-Id": f"r{number}", "Note": f"für {number}", "Ackgate-Not-Before": due}
    return f"orders.remind.{number % 7}", headers, b"\xff\x00\r\n%d" % number * repeats


def publish_reminders(stream: Stream, numbers: Iterable[int]) -> None:
    """With the ids r1, r2 and so on. The highest numbers are due last, so they are parked."""
    stream.publish_all(
        stream.message(payload, subject=subject, headers=headers)
        for subject, headers, payload in map(reminder, numbers)
    )


def release(gateway: Gateway, numbers: Iterable[int]) -> int:
    """Makes these reminders due, and returns how many that were."""
    ids = "".join(f"r{number}\n" for number in numbers).encode()
    said = gateway.cli("retry", SUBSCRIPTION, "--ids-from", "-", "--yes", "--json", stdin=ids)
    return json.loads(said.stdout)["retried"]


def assert_reminders(deliveries: list[Delivery], numbers: Iterable[int]) -> None:
    """Asserts that these are among the deliveries once each and whole, and that no other is."""
    found = sorted(((int(d.id[1:]), d) for d in deliveries if d.id[0] == "r"), key=lambda it: it[0])
    assert [number for number, _ in found] == sorted(numbers)
    for number, delivery in found:
        headers = {header.name: header.value for header in delivery.headers}
        assert (delivery.subject, headers, delivery.payload) == reminder(number)


def floor(consumer: Consumer) -> int | None:
    """Where a new ledger would start on a limits stream, while messages are parked."""
    sequence = consumer.info()["config"]["metadata"].get("ackgate.parked_from")
    return sequence and int(sequence)


def wait_parked(gateway: Gateway, stream: Stream, waiting: int) -> dict:
    """Waits until so many are open, and JetStream has had an ack for all above `PARK_AFTER`."""
    __tracebackhide__ = True
    gateway.wait_status(timeout=LONG, open=waiting, waiting=waiting, backlog=0)
    status = eventually(gateway.status, lambda found: found["parked"] >= waiting - PARK_AFTER)
    consumer = stream.consumer(f"ackgate_{SUBSCRIPTION}")
    eventually(consumer.info, lambda info: info["num_ack_pending"] <= PARK_AFTER)
    return status
