"""What a worker is given, and what each of its verdicts does in JetStream."""

import json
import time

import pytest
from google.protobuf.timestamp_pb2 import Timestamp
from harness import ACKS, LEDGER, ack, defer, nak, terminate


def nak_delay(frame) -> float:
    return json.loads(frame.payload.removeprefix(b"-NAK "))["delay"] / 1e9


def test_a_delivery_carries_the_message_and_its_terms(orders, serve):
    gateway = serve(timeout="90s", max_attempts=7, key="subject:2", version="header:V")
    payload = bytes(range(256))
    orders.publish(payload, subject="orders.eu.placed", id="o-1", headers={"V": "4", "A": "b"})

    delivery = gateway.worker().take()

    assert (delivery.id, delivery.subject, delivery.payload) == ("o-1", "orders.eu.placed", payload)
    assert [(h.name, h.value) for h in delivery.headers] == [
        ("A", "b"),
        ("Nats-Msg-Id", "o-1"),
        ("V", "4"),
    ]
    assert (delivery.sequence, delivery.key, delivery.version) == (1, "eu", 4)
    assert (delivery.attempt, delivery.max_attempts, delivery.timeout.seconds) == (1, 7, 90)
    assert delivery.published_at == stored_at(orders, 1)
    assert (delivery.last_error, delivery.in_doubt, delivery.defers) == ("", False, 0)


def stored_at(stream, sequence) -> Timestamp:
    stamp = Timestamp()
    stamp.FromJsonString(stream.get(sequence).time)
    return stamp


def test_a_message_without_an_id_is_named_by_its_place_in_the_stream(orders, serve):
    orders.publish()
    delivery = serve().worker().take()
    assert delivery.id == f"ORDERS:1:{stored_at(orders, 1).ToNanoseconds()}"
    assert not delivery.HasField("version")


def test_the_consumer_leaves_all_retrying_to_the_gateway(orders, consumer, serve):
    serve(max_in_flight=7, max_waiting=30, max_attempts=3, backoff=["1s"], timeout="2s")
    config = consumer.wait_settled()["config"]
    assert (config["ack_policy"], config["max_deliver"]) == ("explicit", -1)
    assert (config["ack_wait"], config["max_ack_pending"]) == (30e9, 37)
    assert "backoff" not in config


@pytest.mark.parametrize(
    ("verdict", "action", "counts"),
    [(ack(), b"+ACK", {"succeeded": 1}), (terminate("no"), b"+TERM", {"dead": 1})],
    ids=["ack", "terminate"],
)
def test_an_ending_settles_the_message(orders, consumer, proxy, serve, verdict, action, counts):
    replies = proxy.watch(ACKS)
    gateway = serve()
    orders.publish()
    gateway.worker(lambda _: verdict)

    gateway.wait_counts(**counts)
    consumer.wait_settled()
    assert [f.payload.split()[0] for f in replies.caught if f.payload != b"+WPI"] == [action]


@pytest.mark.parametrize(
    ("verdict", "delay"),
    [(nak(), 600), (nak(delay=3600), 3600), (defer(), 600), (defer(delay=3600), 3600)],
    ids=["nak", "nak with delay", "defer", "defer with delay"],
)
def test_a_return_is_a_nak_with_the_workers_delay_or_the_backoff(
    orders, consumer, proxy, serve, verdict, delay
):
    naks = proxy.watch(ACKS, containing=b"-NAK")
    gateway = serve(backoff=["10m"])
    orders.publish()
    gateway.worker(lambda _: verdict)

    (frame,) = naks.wait()
    assert delay - 20 < nak_delay(frame) <= delay
    gateway.wait_status(open=1, waiting=1, in_flight=0, demand=0)
    assert consumer.info()["num_ack_pending"] == 1


@pytest.mark.parametrize(
    ("asked", "max_delay", "granted"),
    [(100 * 365 * 86400, None, 7 * 86400), (315_576_000_000, "1h", 3600)],
    ids=["a century", "the longest duration"],
)
def test_a_huge_delay_is_cut_to_max_delay(orders, proxy, serve, asked, max_delay, granted):
    naks = proxy.watch(ACKS, containing=b"-NAK")
    gateway = serve(max_delay=max_delay)
    orders.publish()
    worker = gateway.worker()
    worker.answer(worker.take(), nak(delay=asked))

    assert granted - 20 < nak_delay(naks.wait()[0]) <= granted
    worker.assert_nothing_new()


def test_a_nak_spends_an_attempt_and_a_defer_does_not(orders, serve):
    gateway = serve(backoff=["20ms"], max_attempts=2)
    orders.publish()
    worker = gateway.worker()

    seen = []
    for verdict in (defer("a"), defer("b", delay=0.01), defer(delay=0), nak("c"), ack()):
        delivery = worker.take()
        seen.append((delivery.attempt, delivery.defers, delivery.last_error))
        worker.answer(delivery, verdict)

    assert seen == [(1, 0, ""), (1, 1, "a"), (1, 2, "b"), (1, 2, "b"), (2, 2, "c")]
    assert len(set(worker.ids)) == 1
    assert not any(delivery.in_doubt for delivery in worker.deliveries)
    gateway.wait_counts(succeeded=1)


def test_receipts_go_only_to_workers_that_ask(orders, serve):
    gateway = serve(backoff=["1h"])
    asking = gateway.worker(slots=4, want_receipts=True)
    orders.fill(4)
    deliveries = asking.take_many(4)
    for delivery, verdict in zip(deliveries, (ack(), nak(), terminate(), defer()), strict=True):
        asking.answer(delivery, verdict)
    asking.leave()
    assert asking.recorded == [delivery.lease for delivery in deliveries]

    orders.publish()
    other = gateway.worker()
    other.answer(other.take(), ack())
    other.leave()
    assert other.recorded == []


def test_nothing_is_delivered_before_its_lease_is_in_the_ledger(orders, proxy, serve):
    gateway = serve()
    worker = gateway.worker(lambda _: ack())
    orders.publish()
    gateway.wait_counts(succeeded=1)

    appends = proxy.hold(LEDGER)
    orders.publish()
    appends.wait()
    time.sleep(0.3)  # for a delivery that was wrongly sent to arrive
    assert worker.sequences == [1]

    proxy.lift(appends)
    gateway.wait_counts(succeeded=2)


def test_nobody_hears_of_an_ack_before_it_is_in_the_ledger(orders, consumer, proxy, serve):
    acks = proxy.watch(ACKS, containing=b"+ACK")
    gateway = serve()
    orders.publish()
    worker = gateway.worker(want_receipts=True)
    delivery = worker.take()

    appends = proxy.hold(LEDGER)
    worker.answer(delivery, ack())
    appends.wait()
    time.sleep(0.3)  # for an ack or a receipt that was wrongly sent to arrive
    assert (acks.caught, worker.recorded, gateway.status()["succeeded"]) == ([], [], 0)

    proxy.lift(appends)
    assert worker.wait(lambda: worker.recorded, "the receipt") == [delivery.lease]
    consumer.wait_settled()


def test_an_ack_that_jetstream_never_got_is_repeated_without_a_second_run(
    orders, consumer, proxy, serve
):
    lost = proxy.drop(ACKS, containing=b"+ACK", times=1)
    # With no dedupe, only the high-water mark can tell that the message is settled.
    gateway = serve(dedupe_window="off")
    orders.publish()
    worker = gateway.worker(lambda _: ack())
    lost.wait()

    # It comes again after the consumer's ack wait.
    assert consumer.wait_settled(timeout=60)["delivered"]["consumer_seq"] == 2
    assert worker.sequences == [1]
    gateway.wait_counts(received=1, succeeded=1)
