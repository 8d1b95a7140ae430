"""The Python SDK's publishers, against the real gateway."""

import asyncio
import time

import pytest
from harness import PATIENCE
from harness.sdk import KINDS

from ackgate import AsyncPublisher, Publication, Publisher, PublishError


@pytest.fixture(params=KINDS)
def call(request):
    """Calls a method of a new publisher of either kind."""

    def call(address, method, *arguments, timeout=PATIENCE, **keywords):
        if request.param == "plain":
            with Publisher(address, timeout=timeout) as publisher:
                return getattr(publisher, method)(*arguments, **keywords)

        async def main():
            async with AsyncPublisher(address, timeout=timeout) as publisher:
                return await getattr(publisher, method)(*arguments, **keywords)

        return asyncio.run(main())

    return call


def test_the_id_headers_and_delay_reach_the_worker(js, serve, call):
    js.stream("ORDERS").create(duplicate_window=120 * 10**9)
    gateway = serve()
    worker = gateway.worker()
    message = {"id": "a", "headers": [("Tag", "x"), ("Tag", "é")], "delay": 0.5}

    began = time.monotonic()
    first, again = (call(gateway.address, "publish", "orders.1", "zoë", **message) for _ in "12")
    assert (first.stream, first.sequence, first.duplicate) == ("ORDERS", 1, False)
    assert (again.sequence, again.duplicate) == (1, True)

    delivery = worker.take()
    assert (delivery.id, delivery.subject, delivery.payload) == ("a", "orders.1", "zoë".encode())
    assert [h.value for h in delivery.headers if h.name == "Tag"] == ["x", "é"]
    assert delivery.arrived - began >= 0.5


def test_more_than_a_call_holds_is_stored_in_order(orders, serve, call):
    small = [Publication("orders.small", str(n)) for n in range(1500)]
    large = [Publication("orders.large", bytes(900_000))] * 20
    results = call(serve().address, "publish_many", small + large)
    assert [result.sequence for result in results] == list(range(1, 1521))
    assert orders.get(1500).payload == b"1499"


def test_each_failure_has_its_kind(js, serve, call):
    orders = js.stream("ORDERS").create(max_msgs=1, discard="new")
    address = serve().address

    with pytest.raises(PublishError, match="wildcard") as invalid:
        call(address, "publish_many", [Publication("orders.1"), Publication("orders.*")])
    assert (invalid.value.kind, orders.state()["messages"]) == ("invalid", 0)

    with pytest.raises(PublishError) as mixed:
        call(address, "publish_many", map(Publication, ["orders.1", "nowhere", "orders.2"]))
    stored, *failed = mixed.value.results
    assert (stored.sequence, [error.kind for error in failed]) == (1, ["no_stream", "refused"])


def test_with_no_gateway_a_publish_is_unconfirmed(rig, call):
    address = f"127.0.0.1:{rig.ports.claim()}"
    with pytest.raises(PublishError, match=address) as failure:
        call(address, "publish", "orders.1", timeout=0.2)
    assert failure.value.kind == "unconfirmed"


def test_a_publisher_outlives_a_restart(orders, serve):
    gateway = serve()
    with Publisher(gateway.address, timeout=PATIENCE) as publisher:
        publisher.publish("orders.1")
        gateway.terminate()
        gateway.start()
        assert publisher.publish("orders.2").sequence == 2
