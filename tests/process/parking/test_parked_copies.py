"""The bound on the copies of a work queue's parked messages."""

from harness import ack, eventually
from harness.parking import (
    COPIES,
    LONG,
    PARK_AFTER,
    assert_reminders,
    publish_reminders,
    release,
    wait_parked,
)
from harness.replicas import apply, billing

BOUND = 1 << 20


def test_a_full_store_backs_the_stream_up_and_loses_nothing(rig, nats, js):
    queue = js.stream("ORDERS").create(retention="workqueue")
    gateway = rig.gateway(nats, {}).start()
    apply(gateway, billing(max_parked_bytes=BOUND, max_in_flight=500))
    worker = gateway.worker(lambda _: ack(), slots=500)
    numbers = range(1, 2 * PARK_AFTER + 5001)
    publish_reminders(queue, numbers)

    status = gateway.wait_status(timeout=LONG, state="blocked", blocked_by="parked_store")

    assert "max_parked_bytes" in status["detail"]
    assert status["parked"] > 0 and status["backlog"] > 0
    assert 0 < js.stream(COPIES).state()["bytes"] <= BOUND
    eventually(
        lambda: queue.state()["messages"] + gateway.status()["parked"],
        lambda kept: kept == len(numbers),
    )

    apply(gateway, billing(max_in_flight=500))

    assert wait_parked(gateway, queue, len(numbers))["blocked_by"] is None
    release(gateway, numbers)
    gateway.wait_counts(timeout=LONG, succeeded=len(numbers), parked=0, parked_bytes=0)
    assert_reminders(worker.deliveries, numbers)
