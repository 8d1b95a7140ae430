"""Keys: one lease at a time, order and versions."""

import random
from hashlib import sha256

from harness import ack, eventually, nak, terminate

KEYED = {"key": "subject:2"}
VERSIONED = KEYED | {"version": "json:/v"}


def publish(stream, *names: str) -> None:
    """`A5` is version 5 of key A."""
    for name in names:
        stream.publish({"v": int(name[1:])}, subject=f"orders.{name[0]}")


def names(deliveries) -> list[str]:
    return [d.key + d.payload.decode().strip('{"v: }') for d in deliveries]


def test_a_key_has_one_lease_while_other_keys_flow(orders, serve):
    gateway = serve(**KEYED)
    publish(orders, "A1", "A2", "B1")
    worker = gateway.worker(slots=10)

    a1, b1 = worker.take_many(2)
    other = gateway.worker(slots=10)
    worker.assert_nothing_new()
    other.assert_nothing_new()
    assert names([a1, b1]) == ["A1", "B1"]
    gateway.wait_status(in_flight=2, waiting=1)

    other.leave()
    worker.answer(a1, ack())
    assert names([worker.take()]) == ["A2"]


def test_without_order_a_retry_lets_its_key_go_on(orders, serve):
    gateway = serve(**KEYED, backoff=["1h"])
    publish(orders, "A1", "A2")
    worker = gateway.worker(lambda d: nak() if d.sequence == 1 else ack())
    gateway.wait_counts(succeeded=1, open=1)
    assert names(worker.deliveries) == ["A1", "A2"]


def test_in_order_a_key_waits_for_its_retry_across_a_crash(orders, serve):
    gateway = serve(**KEYED, ordered=True, backoff=["2s"])
    publish(orders, "A1", "A2", "B1")
    before = gateway.worker(slots=10)
    a1, b1 = before.take_many(2)
    before.answer(a1, nak())
    before.answer(b1, ack())
    gateway.wait_counts(succeeded=1, open=2)

    after = gateway.restart().worker(lambda d: ack() if d.key == "B" else None, slots=10)
    publish(orders, "B2")
    gateway.wait_counts(succeeded=2, open=2)
    both = after.take_many(2)
    after.assert_nothing_new()

    assert sorted(names(both)) == ["A1", "B2"]
    (retry,) = (delivery for delivery in both if delivery.key == "A")
    assert retry.attempt == 2
    assert retry.arrived - a1.answered >= 2
    after.answer(retry, ack())
    assert names([after.take()]) == ["A2"]
    assert "A2" not in names(before.deliveries)


def test_a_dead_letter_frees_its_key(orders, serve):
    gateway = serve(**KEYED, ordered=True)
    publish(orders, "A1", "A2")
    worker = gateway.worker(lambda d: terminate() if d.sequence == 1 else ack(), slots=10)
    gateway.wait_counts(dead=1, succeeded=1)
    assert names(worker.deliveries) == ["A1", "A2"]


def test_order_holds_through_many_retries_on_several_workers(orders, serve):
    gateway = serve(**KEYED, ordered=True, backoff=["5ms"], max_attempts="unlimited")
    dice = random.Random(1)
    orders.publish_all(orders.message(subject=f"orders.{dice.randrange(8)}") for _ in range(600))
    runs = {}

    def handle(delivery):
        runs.setdefault(delivery.key, []).append(delivery.sequence)
        return nak() if dice.random() < 0.2 else ack()

    for _ in range(3):
        gateway.worker(handle, slots=4)

    gateway.wait_counts(succeeded=600)
    assert sum(map(len, runs.values())) > 600
    for sequences in runs.values():
        assert sequences == sorted(sequences)


def test_large_messages_queued_behind_a_key_arrive_whole(orders, serve):
    gateway = serve(**KEYED, ordered=True)
    payloads = [bytes([n]) * 1_000_000 for n in range(48)]
    for payload in payloads:
        orders.publish(payload)
    worker = gateway.worker(slots=10)
    gateway.wait_status(open=48, waiting=47)

    for payload in payloads:
        delivery = worker.take()
        assert sha256(delivery.payload).digest() == sha256(payload).digest()
        worker.answer(delivery, ack())


def test_only_rising_versions_run_across_crashes(orders, consumer, serve):
    gateway = serve(**VERSIONED)
    seen = []
    for count, name in enumerate(["A5", "A3", "A5", "A7", "A6"], 1):
        worker = gateway.worker(lambda _: ack())
        publish(orders, name)
        gateway.wait_status(received=count, open=0)
        consumer.wait_settled()
        seen += [delivery.version for delivery in worker.deliveries]
        gateway.restart()

    assert seen == [5, 7]
    gateway.wait_counts(succeeded=2, stale=3)


def test_a_stale_version_is_logged_with_both_versions(orders, serve):
    gateway = serve(**VERSIONED)
    gateway.worker(lambda _: ack())
    publish(orders, "A5")
    orders.publish({"v": 3}, subject="orders.A", id="late")

    (line,) = eventually(lambda: gateway.logged("skipped a stale version"))
    assert (line["id"], line["version"], line["recorded_version"]) == ("late", 3, 5)


def test_a_retry_that_a_newer_version_overtook_is_stale(orders, serve):
    gateway = serve(**VERSIONED, backoff=["300ms"])
    publish(orders, "A1", "A2")
    worker = gateway.worker(slots=2)
    gateway.wait_status(open=2)
    worker.answer(worker.take(), nak())
    worker.answer(worker.take(), ack())

    gateway.wait_counts(succeeded=1, stale=1)
    assert names(worker.deliveries) == ["A1", "A2"]


def test_only_an_ack_records_a_version(orders, serve):
    gateway = serve(**VERSIONED)
    publish(orders, "A9", "A0", "A0")
    worker = gateway.worker(lambda d: terminate() if d.version == 9 else ack())
    gateway.wait_counts(dead=1, succeeded=1, stale=1)
    assert names(worker.deliveries) == ["A9", "A0"]


def test_a_duplicate_is_not_counted_as_stale(orders, serve):
    gateway = serve(**VERSIONED, id="json:/v")
    publish(orders, "A1", "A1")
    gateway.worker(lambda _: ack())
    gateway.wait_counts(succeeded=1, duplicate=1)


def test_a_key_is_forgotten_after_version_retention(orders, serve):
    gateway = serve(**VERSIONED, version_retention="2s")
    worker = gateway.worker(lambda _: ack())
    publish(orders, "A5")
    gateway.wait_counts(succeeded=1)

    gateway.wait_status(keys=0)
    publish(orders, "A3")

    five, three = worker.take_many(2)
    assert three.arrived - five.answered >= 2


def test_at_max_keys_new_keys_wait_until_it_is_raised(orders, serve):
    gateway = serve(**VERSIONED, max_keys=2)
    publish(orders, "A1", "B1", "C1", "A2")
    before = gateway.worker(lambda _: ack(), slots=10)

    gateway.wait_counts(succeeded=3, open=1)
    assert "max_keys" in gateway.wait_status(blocked_by="max_keys", keys=2)["detail"]
    assert sorted(names(before.deliveries)) == ["A1", "A2", "B1"]

    after = gateway.restart(max_keys=3).worker(lambda _: ack())
    gateway.wait_status(succeeded=4, keys=3, blocked_by=None)
    assert names(after.deliveries) == ["C1"]


def test_a_reset_forgets_one_keys_version_or_all(orders, serve):
    gateway = serve(**VERSIONED)
    worker = gateway.worker(lambda _: ack())
    publish(orders, "A5", "B5")
    gateway.wait_counts(succeeded=2)

    gateway.reset("--versions", "--key", "A")
    publish(orders, "A1", "B1")
    gateway.wait_counts(succeeded=3, stale=1)

    gateway.reset("--versions")
    publish(orders, "B2")
    assert gateway.wait_counts(succeeded=4, stale=1)["keys"] == 1
    assert names(worker.deliveries) == ["A5", "B5", "A1", "B2"]
