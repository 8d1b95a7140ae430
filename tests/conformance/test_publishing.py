"""Publishing through the gateway."""

import re
import time

from driver import PRIVATE, publication
from google.protobuf.timestamp_pb2 import Timestamp


def test_the_payload_id_headers_and_delay_reach_the_worker(js, serve, launch):
    js.stream("ORDERS").create(duplicate_window=120 * 10**9)
    gateway = serve()
    receiver = gateway.worker(slots=5)
    payload = bytes(range(256)) + PRIVATE.encode()
    full = publication("orders.é", payload, [("Tag", "y"), ("Tag", "é")], id="a")
    embargoed = publication("orders.later", delay_ms=3_600_500)
    before = time.time()
    messages = [full, full, embargoed, publication("orders.bare")]
    results = launch(gateway, "publish", messages=messages).results()
    after = time.time()

    assert results == [("ORDERS", n, again) for n, again in ((1, 0), (1, 1), (2, 0), (3, 0))]
    first, bare = receiver.take_many(2)
    assert (first.id, first.subject, first.payload) == ("a", "orders.é", payload)
    assert [header.value for header in first.headers if header.name == "Tag"] == ["y", "é"]
    assert (bare.sequence, bare.payload, list(bare.headers)) == (3, b"", [])
    gateway.wait_status(waiting=1)
    stored = js.stream("ORDERS").get(2).headers.decode()
    embargo = Timestamp()
    embargo.FromJsonString(re.search(r"Ackgate-Not-Before: (\S+)", stored)[1])
    assert before - 0.01 <= embargo.ToNanoseconds() / 1e9 - 3600.5 <= after + 0.01


def test_a_delay_that_outlasts_the_stream_gets_a_warning(js, serve, launch):
    js.stream("ORDERS").create(max_age=3600 * 10**9)
    messages = [publication("orders.1", delay_ms=ms) for ms in (60_000, 7_200_000)]
    publisher = launch(serve(), "publish-many", messages=messages)
    assert publisher.results() == [("ORDERS", 1, False), ("ORDERS", 2, False)]
    in_time, too_late = publisher.events("published")
    assert not in_time.get("warning")
    assert "ORDERS" in too_late["warning"]


def test_more_than_a_call_holds_is_stored_in_order(orders, serve, launch):
    small = [publication("orders.small", str(n).encode()) for n in range(1500)]
    large = [publication("orders.large", bytes(900_000))] * 20
    results = launch(serve(), "publish-many", messages=small + large).results()
    assert results == [("ORDERS", sequence, False) for sequence in range(1, 1521)]
    assert orders.get(1500).payload == b"1499"


def test_each_failure_has_its_kind(js, serve, launch):
    js.stream("ORDERS").create(max_msgs=1, discard="new")
    messages = [publication(subject) for subject in ("orders.*", "orders.1", "nowhere", "orders.2")]
    results = launch(serve(), "publish", messages=messages).results()
    assert results == ["invalid", ("ORDERS", 1, False), "no_stream", "refused"]


def test_each_of_many_has_its_result_and_a_failed_call_stops_the_rest(orders, serve, launch):
    good = [publication("orders.1")] * 999
    messages = [publication("nowhere"), *good, publication("orders.*"), *good, *good[:2]]
    results = launch(serve(), "publish-many", messages=messages).results()
    stored = [("ORDERS", sequence, False) for sequence in range(1, 1000)]
    assert results == ["no_stream", *stored, *["invalid"] * 1000, "not_sent", "not_sent"]
    assert orders.state()["messages"] == 999
