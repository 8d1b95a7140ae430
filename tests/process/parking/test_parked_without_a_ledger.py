"""JetStream has had its ack for a parked message, which must outlive the loss of the ledger."""

from pathlib import Path

import pytest
from harness import Gateway, Stream, ack, eventually
from harness.parking import (
    COPIES,
    LONG,
    PARK_AFTER,
    assert_reminders,
    each_retention,
    floor,
    publish_reminders,
    release,
    wait_parked,
    with_and_without_copies,
)
from harness.restores import Crew, back_up, ledger_of, restore

# Those that stay pending in the consumer, and those that are parked.
PENDING = range(1, PARK_AFTER + 1)
PARKED = range(PARK_AFTER + 1, PARK_AFTER + 1201)
# In the order of the stream. The consumer's ack floor is then past all that is parked.
ALL = [*PARKED, *PENDING]


@pytest.fixture
def gateway(js, consumer, serve, retention) -> Gateway:
    js.stream("ORDERS").create(retention=retention)
    gateway = serve()
    eventually(consumer.info)
    return gateway


def park(gateway: Gateway, source: Stream) -> None:
    worker = gateway.worker(slots=500)
    publish_reminders(source, ALL)
    wait_parked(gateway, source, len(ALL))
    worker.leave()


def roll_back(nats, js, gateway: Gateway, backup: Path) -> None:
    gateway.kill()
    ledger_of(js).delete()
    restore(nats, backup)
    gateway.start()


def wait_open(gateway: Gateway, count: int) -> None:
    """With a worker that would ack a reminder that came early. Goes on from a halt."""
    __tracebackhide__ = True
    crew = Crew(gateway, slots=500)

    def has_all() -> bool:
        status = gateway.status()
        if status["blocked_by"] == "ledger_behind":
            gateway.cli("resume", "billing")
        assert (status["open"], status["backlog"], status["state"]) == (count, 0, "running"), status
        return True

    crew.until(has_all, LONG)
    crew.leave()
    assert crew.ids == []


def assert_run_whole(js, gateway: Gateway, numbers) -> None:
    worker = gateway.worker(lambda _: ack(), slots=500)
    assert release(gateway, numbers) == len(numbers)
    gateway.wait_status(timeout=LONG, open=0, parked=0, expired=0, dead_letters=0)
    assert_reminders(worker.deliveries, numbers)
    for copies in js.streams(COPIES):
        copies.wait_state(messages=0)


@each_retention
def test_what_is_parked_outlives_a_ledger_that_is_reset_and_then_lost(js, consumer, gateway):
    park(gateway, js.stream("ORDERS"))
    eventually(consumer.info, lambda info: info["ack_floor"]["stream_seq"] == len(PARKED))

    gateway.reset("--ledger")
    wait_open(gateway, len(ALL))
    wait_parked(gateway, js.stream("ORDERS"), len(ALL))

    gateway.kill()
    ledger_of(js).delete()
    gateway.start().wait_status(state="halted", blocked_by="ledger_lost")
    gateway.reset("--ledger")
    wait_open(gateway, len(ALL))

    assert_run_whole(js, gateway, ALL)


@each_retention
def test_what_is_parked_outlives_a_ledger_that_is_rolled_back(nats, js, gateway):
    source, everything = js.stream("ORDERS"), list(ALL)
    before_any = back_up(nats, ledger_of(js))
    park(gateway, source)

    roll_back(nats, js, gateway, before_any)
    wait_open(gateway, len(everything))

    # A ledger that knows some of the copies, and not those that were written later.
    wait_parked(gateway, source, len(everything))
    before_more = back_up(nats, ledger_of(js))
    more = range(PARKED.stop, PARKED.stop + 300)
    everything += more
    publish_reminders(source, more)
    wait_open(gateway, len(everything))
    wait_parked(gateway, source, len(everything))

    roll_back(nats, js, gateway, before_more)
    wait_open(gateway, len(everything))

    assert_run_whole(js, gateway, everything)


@with_and_without_copies
def test_a_ledger_from_before_parked_messages_ended_loses_no_other(nats, js, gateway, retention):
    park(gateway, js.stream("ORDERS"))
    backup = back_up(nats, ledger_of(js))
    ended, rest = ALL[:600], ALL[600:]
    worker = gateway.worker(lambda _: ack(), slots=500)
    release(gateway, ended)
    gateway.wait_counts(succeeded=len(ended), open=len(rest))
    worker.leave()
    for copies in js.streams(COPIES):
        eventually(copies.state, lambda state: state["messages"] < state["last_seq"])

    roll_back(nats, js, gateway, backup)
    wait_open(gateway, len(ALL))

    # Those that had ended run again, or expire where their copies have been removed.
    worker = gateway.worker(lambda _: ack(), slots=500)
    release(gateway, ALL)
    status = gateway.wait_status(timeout=LONG, open=0, parked=0, dead=0)
    letters = gateway.cli_json("dead", "list", "billing", "--limit", len(ALL))
    expired = {int(letter["id"][1:]) for letter in letters}
    assert len(expired) == status["expired"]
    assert bool(expired) == (retention != "limits") and expired <= set(ended)
    assert_reminders(worker.deliveries, set(ALL) - expired)


@pytest.mark.parametrize("retention", ["limits"])
def test_a_consumer_that_is_made_anew_keeps_the_floor_for_the_next_ledger(js, consumer, gateway):
    park(gateway, js.stream("ORDERS"))

    consumer.delete()

    eventually(lambda: floor(consumer), lambda sequence: sequence == 1)
    gateway.reset("--ledger")
    wait_open(gateway, len(ALL))


def test_a_new_ledger_reads_no_further_behind_a_reminder_than_max_waiting(orders, serve):
    gateway = serve(max_waiting=PARK_AFTER + 2000, max_in_flight=500, tenant="subject:2")
    publish_reminders(orders, range(1, PARK_AFTER + 501))
    wait_parked(gateway, orders, PARK_AFTER + 500)
    worker = gateway.worker(lambda _: ack(), slots=500)
    orders.fill(10_000)
    gateway.wait_status(timeout=LONG, succeeded=10_000)
    worker.leave()

    gateway.reset("--ledger")

    gateway.wait_status(timeout=LONG, open=PARK_AFTER + 2500)
    gateway.worker(lambda _: ack(), slots=500)
    gateway.wait_status(timeout=LONG, succeeded=10_000, open=PARK_AFTER + 500)
