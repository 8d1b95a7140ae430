"""Where ids, keys and versions come from, and what happens when they are unusable."""

import pytest
from harness import ack


@pytest.mark.parametrize(
    ("selector", "found"),
    [
        ("header:order-id", "o-1"),
        ("json:/order/lines/1/a~1b", "é"),
        ("json:/n", "7"),
        ("subject", "orders.eu.placed"),
        ("subject:2", "eu"),
        ("sequence", "1"),
        ({"first": ["header:Missing", "json:/null", "subject:3", "subject:1"]}, "placed"),
        ({"all": ["subject:2", "json:/n"]}, '["eu","7"]'),
    ],
    ids=["header", "pointer", "integer", "subject", "token", "sequence", "first", "all"],
)
def test_a_selector_finds_the_id_and_the_key(orders, serve, selector, found):
    gateway = serve(id=selector, key=selector)
    payload = '\ufeff {"order": {"lines": [0, {"a/b": "\\u00e9"}]}, "n": 7, "null": null}\r\n'
    orders.publish(payload, subject="orders.eu.placed", id="unused", headers={"Order-ID": "o-1"})

    delivery = gateway.worker().take()

    assert (delivery.id, delivery.key) == (found, found)
    assert delivery.payload == payload.encode()


@pytest.mark.parametrize(
    ("selector", "version"),
    [("header:V", 11), ("json:/v", 12), ("subject:3", 13), ("sequence", 1)],
)
def test_a_selector_finds_the_version(orders, serve, selector, version):
    gateway = serve(key="subject:2", version=selector)
    orders.publish({"v": 12}, subject="orders.a.13", headers={"v": "11"})
    assert gateway.worker().take().version == version


def test_an_integer_id_and_its_string_are_the_same(orders, serve):
    gateway = serve(id="json:/id")
    orders.publish({"id": 7})
    orders.publish({"id": "7"})
    gateway.worker(lambda _: ack())
    gateway.wait_counts(succeeded=1, duplicate=1)


def test_versions_are_exact_as_numbers_strings_and_times(orders, serve):
    gateway = serve(key="subject", version="json:/v")
    for version in (2**53, 2**53 + 1, "2001-09-09T03:46:40.000000001+02:00", str(2**64 - 1)):
        orders.publish({"v": version})
    worker = gateway.worker(lambda _: ack())

    gateway.wait_counts(succeeded=4)
    assert [d.version for d in worker.deliveries] == [2**53, 2**53 + 1, 10**18 + 1, 2**64 - 1]


def test_what_is_unusable_is_an_invalid_dead_letter_that_names_selector_and_kind(
    orders, consumer, serve
):
    gateway = serve(id="json:/id", key="json:/key", version="json:/v")
    good = {"id": "a", "key": "k", "v": 1}
    cases = [
        (b"\xff\xfe", "json:/id", "not JSON"),
        (b"", "json:/id", "not JSON"),
        ({}, "json:/id", "nothing"),
        (good | {"id": None}, "json:/id", "null"),
        (good | {"id": ""}, "json:/id", "empty"),
        (good | {"id": {"secret": 1}}, "json:/id", "object"),
        (good | {"id": "secret" * 200}, "json:/id", "1 KiB"),
        (b'{"id": ' + b"[" * 50_000 + b"]" * 50_000 + b"}", "json:/id", "array"),
        (good | {"key": True}, "json:/key", "boolean"),
        (good | {"v": 1.5}, "json:/v", "integer"),
        (good | {"v": -1}, "json:/v", "range"),
        (good | {"v": 2**64}, "json:/v", "range"),
        (good | {"v": "secret"}, "json:/v", "text"),
    ]
    orders.publish_all(orders.message(payload) for payload, _, _ in cases)
    last = orders.publish(good)
    worker = gateway.worker(lambda _: ack())

    gateway.wait_counts(dead=len(cases), succeeded=1)
    assert worker.sequences == [last]
    for sequence, (_, selector, kind) in enumerate(cases, 1):
        found = gateway.dead_letter(sequence=sequence)
        assert found.dead_letter.cause == "invalid"
        assert selector in found.dead_letter.reason
        assert kind in found.dead_letter.reason
        assert "secret" not in found.dead_letter.reason
        assert found.payload == orders.get(sequence).payload
    assert "secret" not in gateway.output()
    consumer.wait_settled()


def test_a_message_id_over_one_kibibyte_is_invalid(orders, serve):
    gateway = serve()
    orders.publish(id="x" * 1025)
    orders.publish(id="x" * 1024)
    gateway.worker(lambda _: ack())

    gateway.wait_counts(dead=1, succeeded=1)
    assert [(d["sequence"], d["cause"]) for d in gateway.dead_letters()] == [(1, "invalid")]
