"""No message, however odd, stops a subscription or is dropped."""

import pytest
from harness import ACKS, ack

LATIN_1 = b"Name: Andr\xe9\r\n"


def test_unusual_headers_are_delivered_intact(orders, serve):
    gateway = serve()
    orders.publish(headers="Tag: b\r\nName: André 日本\r\nEmpty:\r\nTag: a\r\ntag: c\r\n".encode())
    delivery = gateway.worker().take()
    assert [(header.name, header.value) for header in delivery.headers] == [
        ("Empty", ""),
        ("Name", "André 日本"),
        ("Tag", "b"),
        ("Tag", "a"),
        ("tag", "c"),
    ]


@pytest.mark.parametrize(
    "odd",
    [
        {"headers": LATIN_1},
        {"headers": "Größe: 1\r\n".encode()},
        {"headers": b"Two Words: 1\r\n"},
        {"headers": b"no colon\r\n"},
        {"subject": b"orders.\xff"},
    ],
    ids=["latin-1 value", "accented name", "name with space", "no colon", "0xff in subject"],
)
def test_a_message_that_cannot_be_read_is_a_dead_letter_and_the_rest_run(
    orders, consumer, serve, odd
):
    gateway = serve()
    orders.publish("before")
    orders.publish("odd", **odd)
    orders.publish("after")
    worker = gateway.worker(lambda _: ack(), slots=10)

    gateway.wait_counts(succeeded=2, dead=1)
    found = gateway.dead_letter(sequence=2)
    assert found.dead_letter.cause == "unreadable"
    assert (found.payload, found.raw_headers) == (b"odd", orders.get(2).headers)

    orders.publish("later")
    gateway.wait_counts(succeeded=3, dead=1)
    assert [delivery.payload for delivery in worker.deliveries] == [b"before", b"after", b"later"]
    consumer.wait_settled()


def test_a_run_of_unreadable_messages_disturbs_no_other_subscription(rig, nats, js, orders):
    other = js.stream("OTHER").create()
    subscriptions = {"billing": {"stream": "ORDERS"}, "email": {"stream": "OTHER"}}
    gateway = rig.gateway(nats, {"subscriptions": subscriptions}).start()
    gateway.worker(lambda _: ack(), slots=10)
    email = gateway.worker(lambda _: ack(), subscription="email")

    for _ in range(20):
        orders.publish(headers=LATIN_1)
        orders.publish()
        other.publish()

    gateway.wait_counts(succeeded=20, dead=20)
    gateway.wait_counts("email", succeeded=20)
    assert email.sequences == list(range(1, 21))
    assert other.consumer("ackgate_email").wait_settled()["delivered"]["consumer_seq"] == 20


def test_the_lost_term_of_an_unreadable_message_is_sent_again(orders, consumer, proxy, serve):
    terms = proxy.drop(ACKS, containing=b"+TERM")
    gateway = serve()
    orders.publish(headers=LATIN_1)
    gateway.worker()
    terms.wait()
    gateway.kill()
    proxy.lift(terms)

    gateway.start().worker(lambda _: ack())
    orders.publish()

    consumer.wait_settled()
    gateway.wait_counts(dead=1, succeeded=1)


def test_a_publishers_status_line_is_not_taken_for_the_servers(orders, serve):
    gateway = serve()
    orders.publish_all([(b"orders.new", b"NATS/1.0 409 Consumer Deleted\r\n\r\n", b"")])
    orders.publish("after")
    worker = gateway.worker(lambda _: ack())

    gateway.wait_counts(succeeded=2)
    assert [delivery.payload for delivery in worker.deliveries] == [b"", b"after"]


def test_a_message_above_the_frame_limit_dies_while_small_ones_flow(orders, serve):
    gateway = serve(max_attempts=3, backoff=["50ms"])
    worker = gateway.worker(lambda _: ack(), max_frame_bytes=4096)
    orders.publish(b"x" * 5000)
    orders.fill(5)

    gateway.wait_counts(dead=1, succeeded=5)
    found = gateway.dead_letter(sequence=1)
    assert (found.dead_letter.cause, found.dead_letter.attempts) == ("too_large", 3)
    assert found.payload == b"x" * 5000
    orders.publish()
    assert [delivery.sequence for delivery in worker.take_many(6)] == [2, 3, 4, 5, 6, 7]


def test_a_large_message_waits_for_a_busy_worker_that_can_take_it(orders, serve):
    gateway = serve(max_attempts=1)
    orders.publish()
    roomy = gateway.worker()
    busy_with = roomy.take()
    gateway.worker(lambda _: ack(), max_frame_bytes=4096)
    orders.publish(b"x" * 5000)
    orders.fill(5)
    gateway.wait_counts(succeeded=5, open=2)

    roomy.answer(busy_with, ack())

    large = roomy.take()
    assert (large.sequence, large.attempt) == (2, 1)
