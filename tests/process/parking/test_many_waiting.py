"""More messages wait than JetStream should keep pending, and the rest flow."""

import re
from collections import defaultdict

import pytest
from harness import Gateway, Stream, ack, defer, eventually, nak
from harness.parking import (
    COPIES,
    LONG,
    PARK_AFTER,
    assert_reminders,
    each_retention,
    floor,
    publish_reminders,
    release,
    wait_parked,
    with_and_without_copies,
)
from harness.replicas import apply, billing
from harness.restores import named, publish

# More than may wait without being parked.
MANY = 2 * PARK_AFTER + 1200
ORDERED = {"key": "subject", "ordered": True, "backoff": ["1h"]}


@pytest.fixture
def source(js, retention) -> Stream:
    return js.stream("ORDERS").create(retention=retention)


def start(rig, nats, consumer, **settings) -> Gateway:
    """Returns once it has its consumer, without which an interest stream keeps nothing."""
    gateway = rig.gateway(nats, {}).start()
    apply(gateway, billing(**settings))
    eventually(consumer.info)
    return gateway


@each_retention
def test_reminders_stop_nothing_and_come_back_whole_after_a_crash(
    rig, nats, js, source, consumer, retention
):
    gateway, numbers = start(rig, nats, consumer), range(1, MANY + 1)
    first = gateway.worker(lambda _: ack(), slots=500)
    publish_reminders(source, numbers)
    publish(source, named("early", 20))

    gateway.wait_counts(timeout=LONG, succeeded=20, open=MANY)
    status = wait_parked(gateway, source, MANY)
    assert (status["state"], status["blocked_by"]) == ("running", None)
    assert (status["parked"], sorted(first.ids)) == (MANY - PARK_AFTER, named("early", 20))
    if retention == "limits":
        assert (status["parked_bytes"], js.streams(COPIES)) == (0, [])
        assert floor(consumer) <= PARK_AFTER + 1
    else:
        source.wait_state(messages=PARK_AFTER)
        eventually(gateway.status, lambda status: status["parked_bytes"] > 1_000_000)

    second = gateway.restart().worker(lambda _: ack(), slots=500)
    publish(source, named("late", 20))
    gateway.wait_counts(succeeded=40, open=MANY, parked=MANY - PARK_AFTER)
    assert sorted(second.ids) == named("late", 20)
    assert b"--discard-parked" in gateway.cli("delete", "billing", "--yes", code=1).stderr

    assert release(gateway, numbers) == MANY

    gateway.wait_counts(timeout=LONG, succeeded=MANY + 40, parked=0)
    assert_reminders(second.deliveries, numbers)
    assert {delivery.attempt for delivery in second.deliveries} == {1}
    consumer.wait_settled()
    if retention != "limits":
        source.wait_state(messages=0)
        js.stream(COPIES).wait_state(messages=0)
    gateway.wait_status(parked_bytes=0)
    eventually(lambda: floor(consumer), lambda sequence: sequence is None)
    gateway.cli("delete", "billing", "--yes")
    assert [stream.name for stream in js.streams() if "billing" in stream.name] == []


@each_retention
def test_parked_followers_keep_their_order_through_a_crash(rig, nats, source, consumer):
    keys, count = 200, PARK_AFTER + 2000
    gateway = start(rig, nats, consumer, **ORDERED)
    first = gateway.worker(lambda d: nak() if d.sequence <= keys else None, slots=keys)
    source.publish_all(source.message(str(n), subject=f"orders.{n % keys}") for n in range(count))
    wait_parked(gateway, source, count)
    assert sorted(first.sequences) == list(range(1, keys + 1))
    first.leave()

    # It stops where the parked messages begin, so the crash finds some of them read and leased.
    second = gateway.worker(lambda d: ack() if d.sequence <= count - 1500 else None, slots=keys)
    gateway.cli("retry", "billing", "--all", "--yes")
    gateway.wait_counts(timeout=LONG, succeeded=count - 1500, open=1500, in_flight=keys)
    third = gateway.restart().worker(lambda _: ack(), slots=keys)

    gateway.wait_counts(timeout=LONG, succeeded=count, parked=0)
    ran = defaultdict(list)
    for delivery in second.deliveries + third.deliveries:
        if delivery.answered:
            ran[delivery.subject].append(int(delivery.payload))
    assert ran == {f"orders.{key}": list(range(key, count, keys)) for key in range(keys)}


@with_and_without_copies
def test_one_failing_key_stops_no_other_until_it_fills_max_waiting(rig, nats, source, consumer):
    gateway = start(rig, nats, consumer, max_waiting=MANY + 100, **ORDERED)
    worker = gateway.worker(lambda d: nak() if d.subject == "orders.hot" else ack(), slots=50)
    source.fill(MANY, subject="orders.hot")
    source.publish(subject="orders.cold")

    gateway.wait_counts(timeout=LONG, succeeded=1, open=MANY)
    assert wait_parked(gateway, source, MANY)["blocked_by"] is None
    assert worker.sequences == [1, MANY + 1]

    source.fill(2000, subject="orders.hot")
    status = gateway.wait_status(state="blocked", blocked_by="max_waiting")
    named_count = re.search(r'key "orders.hot" has (\d+) waiting', status["detail"])
    assert named_count and int(named_count[1]) >= MANY, status["detail"]
    assert status["backlog"] > 0

    apply(gateway, billing(**ORDERED))
    wait_parked(gateway, source, MANY + 2000)
    gateway.cli("skip", "billing", "--key", "orders.hot", "--discard", "--yes")
    gateway.wait_counts(timeout=LONG, succeeded=1, dead=MANY + 2000, parked=0, dead_letters=0)
    consumer.wait_settled()


def test_a_full_max_waiting_names_the_largest_tenant(orders, serve):
    gateway = serve(tenant="subject:2", max_waiting=40, max_in_flight=4, backoff=["1h"])
    gateway.worker(lambda _: nak(), slots=4)
    orders.fill(5, subject="orders.small")
    orders.fill(100, subject="orders.big")

    gateway.wait_status(state="blocked", blocked_by="max_waiting")

    eventually(gateway.status, lambda status: 'tenant "big" has' in status["detail"])


@with_and_without_copies
def test_parked_retries_and_defers_come_on_time_with_their_attempts(rig, nats, source, consumer):
    count, delay = PARK_AFTER + 1000, 6
    gateway = start(rig, nats, consumer, max_in_flight=count)
    first = gateway.worker(slots=count)
    source.fill(count)
    held = first.take_many(count, LONG)

    first.answer_all(held[0::2], nak("busy", delay))
    first.answer_all(held[1::2], defer("later", delay))
    first.leave()
    second = gateway.worker(lambda _: ack(), slots=500)

    eventually(gateway.status, lambda status: status["parked"] > 0)
    gateway.wait_counts(timeout=LONG, succeeded=count, parked=0)
    again = {delivery.sequence: delivery for delivery in second.deliveries}
    assert len(second.deliveries) == len(again) == count
    assert min(again[d.sequence].arrived - d.answered for d in held) >= delay
    assert [again[d.sequence].attempt for d in held] == [2, 1] * (count // 2)
    consumer.wait_settled()
