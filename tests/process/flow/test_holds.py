"""With `on_dead = "hold"`, a key waits behind its dead letter."""

import pytest
from harness import Gateway, Stream, ack, nak, terminate
from harness.repairs import REDRIVE, dead_ids, make_dead_letters, repair
from harness.replicas import apply, billing

ORDERED = {"key": "subject", "ordered": True, "backoff": ["1h"]}
HOLD = ORDERED | {"on_dead": "hold"}


def publish(orders: Stream, *ids: str) -> None:
    """An id's first letter is its key."""
    for id in ids:
        orders.publish(id=id, subject=f"orders.{id[0]}")


def wait_held(gateway: Gateway, **counts: int) -> None:
    __tracebackhide__ = True
    gateway.wait_counts(state="running", blocked_by="hold", holds=1, **counts)


@pytest.fixture
def held(orders, serve) -> Gateway:
    """a2 and a3 wait behind the dead a1, and there is no worker."""
    gateway = serve(**HOLD)
    worker = gateway.worker(lambda d: terminate() if d.id == "a1" else ack(), slots=10)
    publish(orders, "a1", "a2", "b1", "a3")
    wait_held(gateway, succeeded=1, dead=1, open=2)
    worker.leave()
    assert sorted(worker.ids) == ["a1", "b1"]
    return gateway


def test_a_hold_outlives_a_crash_and_explain_names_it(orders, held):
    worker = held.restart().worker(lambda _: ack(), slots=10)
    publish(orders, "a4", "b2")

    wait_held(held, succeeded=2, dead=1, open=3)

    assert worker.ids == ["b2"]
    (found,) = held.cli_json("explain", "billing", "--id", "a2")
    assert (found["state"], found["behind_id"]) == ("queued", "a1")


def test_a_redrive_passes_the_waiting_messages_and_frees_the_key_if_it_succeeds(held):
    failing = held.worker(lambda _: terminate(), slots=10)
    assert repair(held, *REDRIVE, "--all", code=1).counts == {"failed_as_before": 1}
    wait_held(held, succeeded=1, dead=1, open=2)
    failing.leave()
    assert failing.ids == ["a1"]

    worker = held.worker(lambda _: ack(), slots=10)
    assert repair(held, *REDRIVE, "--all").counts == {"succeeded": 1}

    held.wait_counts(succeeded=3, dead=1, holds=0, blocked_by=None)
    assert worker.ids == ["a1", "a2", "a3"]
    held.restart().wait_status(state="running", holds=0)


@pytest.mark.parametrize("how", ["discarded", "purged while the gateway is down"])
def test_the_key_is_freed_when_its_letter_is_gone(js, held, how):
    if how == "discarded":
        held.cli("dead", "discard", "billing", "--id", "a1", "--yes")
    else:
        held.kill()
        js.stream("ackgate_dead_billing").purge()
        held.start()

    worker = held.worker(lambda _: ack(), slots=10)

    held.wait_counts(succeeded=3, dead=1, holds=0)
    assert worker.ids == ["a2", "a3"]


def test_a_skipped_message_holds_nothing(orders, serve):
    gateway = serve(**HOLD)
    worker = gateway.worker(lambda d: nak() if d.id == "a1" else ack())
    publish(orders, "a1", "a2")
    gateway.wait_status(open=2, failed_attempts=1)

    gateway.cli("skip", "billing", "--id", "a1", "--yes")

    gateway.wait_counts(succeeded=1, dead=1, holds=0)
    assert (worker.ids, dead_ids(gateway)) == (["a1", "a2"], ["a1"])


def test_only_letters_made_under_the_setting_hold_and_only_while_it_is_on(rig, nats, orders):
    gateway = rig.gateway(nats, {}).start()
    apply(gateway, billing(**ORDERED))
    publish(orders, "a1")
    make_dead_letters(gateway, 1)
    apply(gateway, billing(**HOLD, max_attempts=1))
    gateway.worker(lambda d: nak() if d.id == "b1" else ack())

    publish(orders, "a2", "b1", "b2")

    wait_held(gateway, succeeded=1, dead=2, open=1)
    apply(gateway, billing(**ORDERED))
    gateway.wait_counts(succeeded=2, dead=2, holds=0)
