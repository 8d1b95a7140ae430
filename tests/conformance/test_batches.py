"""The batch handler."""

import time

from driver import PRIVATE, Gate

FOR_EVER = 600_000


def batches(worker, count):
    return [event["ids"] for event in worker.wait("batch", count)]


def test_full_batches_start_at_once_and_keep_to_the_concurrency(orders, serve, launch, gate):
    gateway = serve()
    ids = [str(n) for n in range(30)]
    orders.publish_all(orders.message(id=id, headers=gate.headers()) for id in ids)
    worker = launch(gateway, "batch", concurrency=2, batch_size=5, batch_wait_ms=FOR_EVER)
    worker.wait("start", 10)
    assert gateway.status()["in_flight"] == 10
    gate.open()

    gateway.wait_counts(succeeded=30)
    assert sorted(batches(worker, 6)) == sorted(ids[n : n + 5] for n in range(0, 30, 5))
    assert worker.peak() == 10


def test_a_batch_that_does_not_fill_starts_after_the_longest_wait(orders, serve, launch):
    gateway = serve()
    worker = launch(gateway, "batch", batch_size=100, batch_wait_ms=700).wait_state("ready")
    for count, id in enumerate("ab", 1):
        began = time.monotonic()
        orders.publish(id=id)
        assert batches(worker, count)[-1] == [id]
        assert time.monotonic() - began >= 0.7
    gateway.wait_counts(succeeded=2)


def test_batches_fill_again_after_a_slow_one_that_was_short(orders, serve, launch, gate):
    gateway = serve()
    orders.publish(id="slow", headers=gate.headers())
    worker = launch(gateway, "batch", batch_size=5, batch_wait_ms=1000)
    worker.wait("batch")
    orders.fill(10)
    gateway.wait_status(received=11, in_flight=5)
    time.sleep(1)  # The job's length: the four behind it are overdue, and the fifth has no slot.
    gate.open()

    gateway.wait_counts(succeeded=11)
    assert [len(ids) for ids in batches(worker, 3)] == [1, 5, 5]


def test_a_batch_does_not_wait_for_more_than_the_subscription_allows(orders, serve, launch):
    gateway = serve(max_in_flight=3)
    orders.fill(6)
    worker = launch(gateway, "batch", batch_size=10, batch_wait_ms=FOR_EVER)
    assert [len(ids) for ids in batches(worker, 2)] == [3, 3]
    gateway.wait_counts(succeeded=6)


def test_a_verdict_for_each_message(orders, serve, launch):
    gateway = serve(backoff=["1h"], max_attempts=1)
    for verdict in ("nak", "ack", "throw", "defer", "terminate"):
        orders.publish(f"{verdict} {PRIVATE}", id=verdict, headers={"Do": verdict})
    launch(gateway, "batch", batch_size=5, batch_wait_ms=FOR_EVER).wait("batch")

    gateway.wait_status(succeeded=1, waiting=1, dead=3)
    letters = gateway.dead_letters()
    assert {letter["id"]: letter["cause"] for letter in letters} == {
        "nak": "attempts_exhausted",
        "throw": "attempts_exhausted",
        "terminate": "terminated",
    }
    assert all(f"{letter['id']} {PRIVATE}" in letter["reason"] for letter in letters)


def test_one_verdict_for_the_batch(orders, serve, launch):
    gateway = serve(backoff=["1h"], max_attempts=1)
    for verdict in ("ack", "defer", "nak", "throw", "panic", "terminate"):
        orders.publish(
            f"{verdict} {PRIVATE}", id=verdict, headers={"Do": verdict, "Scope": "batch"}
        )
        orders.publish(id=f"{verdict}'s neighbour")
    launch(gateway, "batch", batch_size=2, batch_wait_ms=FOR_EVER).wait("batch", 6)

    gateway.wait_status(succeeded=2, waiting=2, dead=8)
    for letter in gateway.dead_letters():
        verdict = letter["id"].split("'")[0]
        assert f"{verdict} {PRIVATE}" in letter["reason"]
        assert letter["cause"] == ("terminated" if verdict == "terminate" else "attempts_exhausted")


def test_a_batch_is_cancelled_at_its_timeout_unless_it_reports_progress(
    orders, serve, launch, gate, tmp_path
):
    gateway = serve(timeout="2s", max_attempts=1)
    worker = launch(gateway, "batch", concurrency=2, batch_size=2, batch_wait_ms=FOR_EVER)
    worker.wait_state("ready")
    orders.publish_all(orders.message(id=id, headers=gate.headers(Wait="progress")) for id in "ab")
    worker.wait("batch")
    never = Gate(tmp_path / "never")
    orders.publish_all(orders.message(id=id, headers=never.headers()) for id in "cd")
    worker.wait("end", 2)
    orders.publish_all(orders.message(id=id) for id in "ef")
    worker.wait("end", 4)
    gate.open()

    gateway.wait_counts(succeeded=4, dead=2)
    assert worker.endings() == [(id, id in "cd") for id in "abcdef"]


def test_a_drain_does_not_wait_for_a_batch_to_fill(orders, serve, launch):
    gateway = serve(max_attempts=1, max_losses=1)
    orders.publish_all(orders.message(id=id) for id in "abc")
    worker = launch(gateway, "batch", batch_size=10, batch_wait_ms=FOR_EVER, drain_ms=FOR_EVER)
    worker.wait_state("ready")
    gateway.wait_status(in_flight=3)
    worker.stop()

    # It may run them or hand them back.
    ran = worker.ids()
    gateway.wait_status(succeeded=len(ran), dead=0, in_flight=0, workers=0)
    rest = gateway.worker(slots=3).take_many(3 - len(ran))
    assert sorted(ran + [delivery.id for delivery in rest]) == ["a", "b", "c"]
    assert all((d.attempt, d.defers, d.in_doubt) == (1, 0, False) for d in rest)
