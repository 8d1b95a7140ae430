"""Status blames the consumer only for a cause that it knows."""

import time

from harness import ACKS, PULLS, ack, eventually, throughout
from hosting import EMBARGO, needs, wait_detail

# Seconds. Longer than status waits before it names a cause.
STALL = 5


def test_intake_that_is_busy_with_embargoes_is_not_blocked(orders, proxy, serve):
    # A slow link keeps it busy with few messages.
    proxy.watch(PULLS, where=lambda _: time.sleep(0.2))
    orders.fill(5000, headers=EMBARGO)
    gateway = serve()
    gateway.worker(lambda _: ack(), slots=1)
    before = eventually(lambda: gateway.status()["received"])

    throughout(STALL, gateway.status, lambda status: status["blocked_by"] is None)

    assert before < gateway.status()["received"] < 5000


def test_a_scan_that_takes_long_is_not_blamed_on_acks(orders, proxy, serve):
    gateway = serve()
    lost = proxy.drop("orders.>", inbound=True, times=1)
    gateway.worker()
    orders.publish(id="lost")
    lost.wait()
    gateway.kill()
    orders.publish(id="behind")
    reads = proxy.hold("$JS.API.STREAM.MSG.GET.ORDERS")
    gateway.start().worker(lambda _: ack())
    reads.wait()

    throughout(STALL, gateway.status, lambda status: status["blocked_by"] != "consumer")

    proxy.lift(reads)
    gateway.wait_counts(succeeded=2)


def test_a_consumer_that_is_full_of_pending_acks(js, proxy, serve):
    orders = js.stream("ORDERS").create(consumer_limits={"max_ack_pending": 10})
    acks = proxy.hold(ACKS)
    gateway = serve()
    gateway.worker(lambda _: ack())
    orders.fill(30)

    assert wait_detail(gateway, r"\backs\b")["blocked_by"] == "consumer"

    proxy.lift(acks)
    gateway.wait_counts(succeeded=30, blocked_by=None)


def test_a_consumer_that_is_paused_in_jetstream(nats, js, orders, consumer, serve):
    needs(nats, (2, 11), "pausing a consumer")
    gateway = serve()
    gateway.worker(lambda _: ack())
    eventually(consumer.info)
    pause = f"CONSUMER.PAUSE.ORDERS.{consumer.name}"
    js.api(pause, pause_until="2200-01-01T00:00:00Z")
    orders.publish()

    assert wait_detail(gateway, "paused")["blocked_by"] == "consumer"

    js.api(pause)
    gateway.wait_counts(succeeded=1, blocked_by=None)


def test_pulls_that_get_no_answer(orders, proxy, serve):
    gateway = serve()
    gateway.wait_status(state="running")
    pulls = proxy.drop(PULLS)
    gateway.worker(lambda _: ack())
    orders.publish()

    assert wait_detail(gateway, "pull")["blocked_by"] == "consumer"

    proxy.lift(pulls)
    gateway.wait_counts(succeeded=1, blocked_by=None)


def test_running_work_that_takes_all_of_a_cap_is_not_blamed_on_lost_acks(js, serve):
    orders = js.stream("ORDERS").create(consumer_limits={"max_ack_pending": 10})
    gateway = serve()
    orders.fill(50)

    gateway.worker(slots=40)

    status = wait_detail(gateway, "max_ack_pending")
    assert status["in_flight"] == 10 and "lost" not in status["detail"]
