import asyncio
import threading

import grpc
import pytest
from scripted import PATIENCE, eventually

from ackgate import AsyncPublisher, Publication, Published, Publisher, PublishError
from ackgate.v1 import publisher_pb2 as pb


class Awaited:
    """An `AsyncPublisher` with each call on a new loop, so that both kinds share their tests."""

    def __init__(self, *arguments, **settings):
        self._publisher = AsyncPublisher(*arguments, **settings)

    def __getattr__(self, name):
        method = getattr(self._publisher, name)
        return lambda *arguments, **settings: asyncio.run(method(*arguments, **settings))


@pytest.fixture(params=[Publisher, Awaited])
def publisher(request, gateway):
    publisher = request.param(gateway.address, token="secret")
    yield publisher
    publisher.close()


def test_publish(gateway, publisher):
    published = publisher.publish("orders.1", "é", id="a", headers={"Tag": "x"}, delay=2)
    assert published == Published("ORDERS", 1, duplicate=False)
    assert gateway.publish_metadata["authorization"] == "Bearer secret"
    assert gateway.publishes[0].messages[0] == pb.Publication(
        subject="orders.1",
        payload="é".encode(),
        id="a",
        headers=[{"name": "Tag", "value": "x"}],
        delay={"seconds": 2},
    )


def test_a_warning_comes_with_its_result(gateway, publisher):
    gateway.on_publish = lambda *_: pb.PublishResponse(results=[{"warning": "too late"}, {}])
    published = publisher.publish_many([Publication("x")] * 2)
    assert [each.warning for each in published] == ["too late", None]


def test_many_are_split_by_count_and_by_size(gateway, publisher):
    small, large = Publication("orders.1"), Publication("orders.1", bytes(6 << 20))
    published = publisher.publish_many([small] * 1001 + [large] * 3)
    assert [each.sequence for each in published] == list(range(1, 1005))
    assert [len(request.messages) for request in gateway.publishes] == [1000, 3, 1]
    assert publisher.publish_many([]) == []


def test_the_error_says_what_became_of_each_message(gateway, publisher):
    gateway.on_publish = lambda *_: pb.PublishResponse(
        results=[
            {"stream": "ORDERS", "sequence": 7, "duplicate": True},
            {"error": {"kind": pb.PUBLISH_ERROR_KIND_NO_STREAM, "reason": "nothing takes x"}},
            {"error": {"kind": pb.PUBLISH_ERROR_KIND_UNCONFIRMED}},
        ]
    )
    with pytest.raises(PublishError, match=r"no_stream: nothing takes x \(2 of 3") as raised:
        publisher.publish_many([Publication("x")] * 3)
    stored, *failed = raised.value.results
    assert stored == Published("ORDERS", 7, duplicate=True)
    assert [error.kind for error in failed] == ["no_stream", "unconfirmed"]


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("INVALID_ARGUMENT", "invalid"),
        ("PERMISSION_DENIED", "denied"),
        ("UNAVAILABLE", "unconfirmed"),
    ],
)
def test_a_failed_call_stops_the_later_ones(gateway, publisher, code, kind):
    gateway.on_publish = lambda _, context: context.abort(grpc.StatusCode[code], "because")
    with pytest.raises(PublishError, match="because") as raised:
        publisher.publish_many([Publication("x")] * 1001)
    assert [error.kind for error in raised.value.results] == [kind] * 1000 + ["not_sent"]
    assert len(gateway.publishes) == 1


def test_a_mistake_in_one_message_sends_none(gateway, publisher):
    good = [Publication("x")] * 1000
    with pytest.raises(TypeError, match="bytes or str, not dict"):
        publisher.publish_many([*good, Publication("x", {})])
    with pytest.raises(ValueError, match="message 1000"):
        publisher.publish_many([*good, Publication("x", bytes(16 << 20))])
    assert not gateway.publishes


def test_an_absent_gateway_is_named(gateway):
    gateway.stop()
    with Publisher(gateway.address, timeout=0.1) as publisher:
        with pytest.raises(PublishError, match=gateway.address) as raised:
            publisher.publish("x")
        assert raised.value.kind == "unconfirmed"


def test_cancelling_an_async_publish_cancels_the_call(gateway):
    arrived, ended = threading.Event(), threading.Event()

    def hang(_, context):
        context.add_callback(ended.set)
        arrived.set()
        ended.wait()
        return pb.PublishResponse()

    async def main():
        async with AsyncPublisher(gateway.address, timeout=600) as publisher:
            task = asyncio.create_task(publisher.publish("x"))
            await asyncio.to_thread(eventually, arrived.is_set)
            task.cancel()
            assert await asyncio.to_thread(ended.wait, PATIENCE)

    gateway.on_publish = hang
    asyncio.run(main())


def test_a_publication_hides_its_payload():
    assert "secret" not in repr(Publication("x", b"secret", headers={"Key": "secret"}))
