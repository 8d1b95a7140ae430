"""Publishing through the gateway."""

import time

import grpc
import pytest
from harness import PATIENCE, duration

from ackgate.v1 import publisher_pb2 as pb
from ackgate.v1.publisher_pb2_grpc import PublisherServiceStub
from ackgate.v1.worker_pb2 import Header

GOOD = pb.Publication(subject="orders.new")


def publish(gateway, *messages: pb.Publication) -> list[pb.PublishResult]:
    request = pb.PublishRequest(messages=messages)
    return list(PublisherServiceStub(gateway.channel).Publish(request, timeout=PATIENCE).results)


def with_header(name: str, value: str) -> pb.Publication:
    return pb.Publication(subject="orders.new", headers=[Header(name=name, value=value)])


def test_a_publication_reaches_a_worker_with_its_id_and_headers(orders, serve):
    gateway = serve()
    headers = [Header(name="Tag", value=value) for value in ("é", "a")]
    message = pb.Publication(subject="orders.eu", payload=b"\x00\xff", id="o-1", headers=headers)

    assert publish(gateway, message) == [pb.PublishResult(stream="ORDERS", sequence=1)]

    delivery = gateway.worker().take()
    assert (delivery.id, delivery.subject, delivery.payload) == ("o-1", "orders.eu", b"\x00\xff")
    assert list(delivery.headers) == [Header(name="Nats-Msg-Id", value="o-1"), *headers]


def test_a_full_call_is_stored_in_order(orders, serve):
    # Above gRPC's usual 4 MiB, and below the 16 MiB that a call may hold.
    messages = [pb.Publication(subject=f"orders.{n}", payload=b"x" * 15_000) for n in range(1000)]
    results = publish(serve(), *messages)
    assert [result.sequence for result in results] == list(range(1, 1001))
    assert orders.get(1000).subject == "orders.999"


def test_a_repeated_id_is_stored_once(js, serve):
    orders = js.stream("ORDERS").create(duplicate_window=120_000_000_000)
    message = pb.Publication(subject="orders.new", id="a")
    results = publish(serve(), message, GOOD, message)
    assert [(r.sequence, r.duplicate) for r in results] == [(1, False), (2, False), (1, True)]
    assert orders.state()["messages"] == 2


def test_a_delay_keeps_the_message_from_workers(orders, serve):
    gateway = serve()
    worker = gateway.worker()
    began = time.monotonic()
    publish(gateway, pb.Publication(subject="orders.new", delay=duration(1)))

    delivery = worker.take()
    assert delivery.arrived - began >= 1
    assert [header.name for header in delivery.headers] == ["Ackgate-Not-Before"]


def test_each_message_has_a_result_of_its_own(js, orders, serve):
    js.stream("FULL").create(max_msgs=1, discard="new").publish()
    subjects = ("nowhere", "full.new", "orders.new")

    nowhere, full, stored = publish(serve(), *(pb.Publication(subject=s) for s in subjects))

    assert nowhere.error.kind == pb.PUBLISH_ERROR_KIND_NO_STREAM
    assert full.error.kind == pb.PUBLISH_ERROR_KIND_REFUSED
    assert nowhere.error.reason and full.error.reason
    assert stored == pb.PublishResult(stream="ORDERS", sequence=1)


def test_a_message_with_no_answer_is_unconfirmed(orders, proxy, serve):
    gateway = serve()
    proxy.drop("orders.lost")
    lost, stored = publish(gateway, pb.Publication(subject="orders.lost"), GOOD)
    assert lost.error.kind == pb.PUBLISH_ERROR_KIND_UNCONFIRMED
    assert stored.sequence == 1


def test_a_malformed_message_fails_the_call_and_stores_nothing(orders, serve):
    gateway = serve()
    subjects = ("", "orders.*", "orders.>", "orders..a", "orders.a b", "orders.a\r\nPING")
    calls = [
        *([pb.Publication(subject=subject)] for subject in subjects),
        [pb.Publication(subject="orders." + "x" * 5000)],
        [pb.Publication(subject="orders.new", id="a\r\nb")],
        *([with_header(name, "x")] for name in ("", "a b", "a:b", "é", "Nats-Rollup", "nats-x")),
        [with_header("A", "b\r\nNats-Rollup: all")],
        # Its id takes it over the server's limit.
        [pb.Publication(subject="orders.new", payload=b"x" * (1 << 20), id="a")],
        [GOOD] * 1000,
    ]
    for messages in calls:
        with pytest.raises(grpc.RpcError) as refusal:
            publish(gateway, GOOD, *messages)
        assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT, f"{messages[0]!s:.200}"
    assert publish(gateway, GOOD)[0].sequence == 1


def test_the_servers_and_the_gateways_own_subjects_are_denied(orders, serve):
    gateway = serve()
    for subject in ("$JS.API.INFO", "$KV.ackgate_registry.x", "_INBOX.x", "ackgate.dead.billing.x"):
        with pytest.raises(grpc.RpcError) as refusal:
            publish(gateway, GOOD, pb.Publication(subject=subject))
        assert refusal.value.code() == grpc.StatusCode.PERMISSION_DENIED, subject
    assert publish(gateway, GOOD)[0].sequence == 1
