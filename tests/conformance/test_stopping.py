"""What SIGTERM does."""

import contextlib

import pytest
from relay import Relay

# So that a lease that is lost, or an attempt that is spent, shows as a dead letter.
STRICT = {"max_attempts": 1, "max_losses": 1}


def test_running_handlers_finish_and_nothing_new_starts(orders, serve, launch, gate):
    gateway = serve(**STRICT)
    orders.publish(id="running", headers=gate.headers())
    orders.publish(id="later")
    worker = launch(gateway, drain_ms=600_000)
    worker.wait("start")
    gateway.wait_status(received=2)
    worker.terminate()
    worker.wait_state("draining")
    gate.open()
    worker.wait_drained()

    assert (worker.ids(), worker.endings()) == (["running"], [("running", False)])
    gateway.wait_status(succeeded=1, dead=0, in_flight=0, workers=0)
    later = gateway.worker().take()
    assert (later.id, later.attempt, later.defers, later.in_doubt) == ("later", 1, 0, False)
    assert gateway.logged("lost a worker") == []


def test_what_cannot_finish_is_handed_back_without_blame(orders, serve, launch, gate):
    gateway = serve(**STRICT, backoff=["1h"])
    orders.publish(id="slow", headers=gate.headers(Do="throw"))
    orders.publish(id="stuck", headers=gate.headers(Wait="block"))
    worker = launch(gateway, concurrency=2, drain_ms=300)
    worker.wait("start", 2)
    worker.stop()

    assert worker.endings() == [("slow", True)]
    gateway.wait_status(succeeded=0, dead=0, in_flight=0, workers=0)
    rest = gateway.worker(slots=2).take_many(2)
    assert {(d.id, d.attempt, d.defers) for d in rest} == {("slow", 1, 0), ("stuck", 1, 0)}
    assert gateway.logged("lost a worker") == []


@pytest.mark.parametrize("receipts", [True, False], ids=["receipts", "an older gateway"])
def test_a_delivery_that_crosses_the_drain_goes_back_unrun(orders, serve, launch, receipts):
    gateway = serve(**STRICT)
    with contextlib.closing(Relay(gateway, limit_receipts=receipts)) as relay:
        worker = launch(relay, heartbeat_ms=300_000).wait_state("ready")
        orders.publish(id="crossing")
        worker.until(lambda: any(frame.deliveries for frame in relay.responses))
        worker.stop()

    assert worker.ids() == []
    assert sum(frame.HasField("open") for frame in relay.requests) == 1
    confirmed = [
        frame.max_in_flight for frame in relay.responses if frame.HasField("max_in_flight")
    ]
    probes = sum(len(frame.progress) for frame in relay.requests)
    assert (confirmed, probes) == (([0], 0) if receipts else ([], 1))
    again = gateway.worker().take()
    assert (again.id, again.attempt, again.defers, again.in_doubt) == ("crossing", 1, 0, False)
    assert gateway.logged("lost a worker") == []


def test_stopping_in_full_flow_loses_and_repeats_nothing(orders, serve, launch):
    gateway = serve(**STRICT)
    sequences = orders.fill(3000)
    first = launch(gateway, concurrency=32)
    first.wait("start", 300)
    first.stop()
    second = launch(gateway, concurrency=32).wait_state("ready")
    gateway.wait_counts(succeeded=3000)
    second.stop()

    starts = first.events("start") + second.events("start")
    assert sorted(int(start["sequence"]) for start in starts) == sequences
    assert not any(start.get("in_doubt") for start in starts)
    assert gateway.logged("lost a worker") == []
