"""`rate` bounds the deliveries of all workers together."""

import time

from harness import Delivery, ack, nak
from harness.repairs import REDRIVE, make_dead_letters, repair
from harness.replicas import apply, billing, owner_first, replicas


def assert_within(deliveries: list[Delivery], since: float, limit: float, burst: int) -> None:
    """None of them was sent before `since`. A slow test makes arrivals later, which cannot fail."""
    assert deliveries
    for count, arrived in enumerate(sorted(d.arrived for d in deliveries), 1):
        assert count <= burst + limit * (arrived - since), f"delivery {count} came too soon"


def test_it_holds_over_workers_and_replicas_and_counts_retries(rig, nats, orders):
    gateways = replicas(rig, nats, billing(rate={"limit": "100/s", "burst": 5}, backoff=["1ms"]))
    owner, other = owner_first(gateways)
    workers = [
        gateway.worker(lambda d: nak() if d.attempt == 1 else ack(), slots=20)
        for gateway in (owner, other, other)
    ]
    since = time.monotonic()

    orders.fill(75)

    owner.wait_counts(succeeded=75, failed_attempts=75)
    deliveries = [delivery for worker in workers for delivery in worker.deliveries]
    assert len(deliveries) == 150
    assert_within(deliveries, since, limit=100, burst=5)


def test_a_new_owner_starts_with_an_empty_bucket(orders, serve):
    gateway = serve(rate={"limit": "1/h", "burst": 100})
    worker = gateway.worker(slots=10)
    orders.fill(3)

    status = gateway.wait_status(state="running", blocked_by="rate", open=3)

    assert "1/h" in status["detail"]
    worker.assert_nothing_new()
    listed = gateway.cli_json("peek", "billing")
    assert [(one["attempts"], one["defers"]) for one in listed] == [(0, 0)] * 3


def test_it_changes_under_running_work(rig, nats, orders):
    gateway = rig.gateway(nats, {}).start()
    apply(gateway, billing())
    worker = gateway.worker(slots=200)
    orders.publish()
    running = worker.take()

    apply(gateway, billing(rate="1/h"))
    orders.fill(1000)
    gateway.wait_status(blocked_by="rate")
    worker.assert_nothing_new()

    since = time.monotonic()
    apply(gateway, billing(rate="50/s"))
    assert_within(worker.take_many(30), since, limit=50, burst=5)

    apply(gateway, billing(rate="off"))
    worker.answer(running, ack())
    gateway.wait_status(succeeded=1, in_flight=200, failed_attempts=0)
    assert worker.revoked == []


def test_a_redrive_shares_it_with_live_traffic(rig, nats, orders):
    gateway = rig.gateway(nats, {}).start()
    apply(gateway, billing())
    orders.fill(40)
    make_dead_letters(gateway, 40)
    apply(gateway, billing(rate="60/s"))
    worker = gateway.worker(lambda _: ack(), slots=100)
    since = time.monotonic()

    orders.fill(40)
    assert repair(gateway, *REDRIVE, "--all").counts == {"succeeded": 40}

    gateway.wait_counts(succeeded=40, dead=40)
    assert_within(worker.take_many(80), since, limit=60, burst=6)
