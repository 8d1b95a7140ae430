"""`delete`, a change of `stream` and `reset --ledger`, while messages are parked."""

import re

import pytest
from harness import Gateway, JetStream, ack, eventually
from harness.parking import PARK_AFTER, with_and_without_copies
from harness.replicas import apply, billing, refusal, run_apply

COUNT = PARK_AFTER + 2000
LATER = {"Ackgate-Not-Before": "2200-01-01T00:00:00Z"}


def park(js: JetStream, gateway: Gateway) -> None:
    """A worker stays, so that a new ledger reads the stream too."""
    gateway.worker(lambda _: ack(), slots=100)
    js.stream("ORDERS").fill(COUNT, headers=LATER)
    gateway.wait_status(open=COUNT)
    eventually(gateway.status, lambda status: status["parked"] > 1000)


@pytest.fixture
def parked(rig, nats, js, retention) -> Gateway:
    js.stream("ORDERS").create(retention=retention)
    js.stream("OTHER").create()
    gateway = rig.gateway(nats, {}).start()
    apply(gateway, billing())
    park(js, gateway)
    return gateway


@with_and_without_copies
def test_delete_is_refused_unless_it_may_discard(js, parked):
    for flags in ([], ["--yes"]):
        said = parked.cli("delete", "billing", *flags, stdin=b"y\n", code=1).stderr.decode()
        assert re.search(r"has \d{4,} parked messages.*--discard-parked", said)
    parked.wait_counts(open=COUNT)

    (done,) = parked.cli_json("delete", "billing", "--discard-parked", "--yes")

    assert done["parked"] > 1000
    assert [stream.name for stream in js.streams() if "billing" in stream.name] == []


@with_and_without_copies
def test_a_reset_does_not_open_the_way(parked):
    parked.cli("pause", "billing")
    (counted,) = parked.cli_json("reset", "billing", "--ledger", "--yes")

    assert counted["parked"] > 1000
    assert b"parked message" in parked.cli("delete", "billing", "--yes", code=1).stderr
    assert "parked message" in refusal(parked, billing(stream="OTHER"))


@with_and_without_copies
def test_a_change_of_stream_is_refused_unless_it_may_discard(js, parked):
    moved = billing(stream="OTHER")
    assert "--discard-parked" in refusal(parked, moved)
    said = run_apply(parked, moved, "--discard-parked", stdin=b"n\n", code=1).stderr
    assert b"replaces 1 ledger" in said
    parked.wait_counts(open=COUNT, stream="ORDERS")

    apply(parked, moved, "--discard-parked")

    js.stream("OTHER").publish()
    eventually(lambda: parked.worker(lambda _: ack()))
    parked.wait_counts(succeeded=1, stream="OTHER", parked=0, parked_bytes=0)


def test_a_file_cannot_change_the_stream(js, orders, serve):
    js.stream("OTHER").create()
    gateway = serve()
    park(js, gateway)

    gateway.restart(stream="OTHER")

    eventually(gateway.status, lambda status: "a change of `stream`" in status["detail"])
    gateway.wait_counts(open=COUNT, stream="ORDERS")


def test_a_reset_counts_what_has_ended_since_the_oldest_parked_message(js, orders, serve):
    gateway = serve()
    park(js, gateway)
    orders.fill(5)
    gateway.wait_counts(succeeded=5, open=COUNT)

    def question() -> bytes:
        return gateway.cli("reset", "billing", "--ledger", code=1).stderr

    eventually(question, lambda said: said.startswith(b"Up to 5 messages that had ended"))
