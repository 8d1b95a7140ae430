"""An id that has been acked is not leased again."""

import time

from harness import ack, eventually, nak, terminate


def test_a_done_id_is_skipped_counted_and_logged_across_a_crash(orders, consumer, serve):
    gateway = serve()
    before = gateway.worker(lambda _: ack())
    orders.publish(id="a")
    orders.publish(id="a")
    gateway.wait_counts(succeeded=1, duplicate=1)
    assert eventually(lambda: gateway.logged("skipped a duplicate"))[0]["id"] == "a"
    consumer.wait_settled()

    after = gateway.restart().worker(lambda _: ack())
    orders.publish(id="a")
    orders.publish(id="b")

    assert gateway.wait_counts(succeeded=2, duplicate=2)["dedupe_ids"] == 2
    assert (before.ids, after.ids) == (["a"], ["b"])
    consumer.wait_settled()


def test_one_id_has_one_lease_and_only_an_ack_marks_it_done(orders, serve):
    gateway = serve(id="json:/id", backoff=["1h"])
    orders.fill(4, {"id": "a"})
    worker = gateway.worker(slots=4)
    gateway.wait_status(open=4)

    for verdict in (terminate(), nak(), ack()):
        delivery = worker.take()
        worker.assert_nothing_new()
        worker.answer(delivery, verdict)

    gateway.wait_counts(dead=1, open=1, succeeded=1, duplicate=1)
    assert worker.sequences == [1, 2, 3]


def test_an_id_runs_again_once_its_window_has_passed(orders, serve):
    gateway = serve(id="json:/id", dedupe_window="2s")
    worker = gateway.worker(slots=2)
    orders.fill(2, {"id": "a"})
    first = worker.take()
    gateway.wait_status(open=2)
    worker.answer(first, ack())
    gateway.wait_counts(succeeded=1, duplicate=1)

    gateway.wait_status(dedupe_ids=0)

    assert time.monotonic() - first.answered >= 2
    orders.publish({"id": "a"})
    assert worker.take().sequence == 3


def test_with_the_window_off_every_copy_runs(orders, serve):
    gateway = serve(id="json:/id", dedupe_window="off")
    orders.fill(3, {"id": "a"})
    gateway.worker(lambda _: ack())
    assert gateway.wait_counts(succeeded=3)["dedupe_ids"] == 0


def test_at_dedupe_max_ids_the_oldest_go_and_status_shows_the_real_window(orders, serve):
    gateway = serve(id="json:", dedupe_max_ids=3)
    orders.publish_all(orders.message(n) for n in range(1, 6))
    gateway.worker(lambda _: ack())

    status = gateway.wait_counts(succeeded=5)
    assert status["dedupe_ids"] == 3
    assert status["dedupe_window"] < 600

    worker = gateway.restart().worker(lambda _: ack())
    orders.publish_all(orders.message(n) for n in (3, 4, 5, 2))
    gateway.wait_counts(succeeded=6, duplicate=3)
    assert worker.ids == ["2"]


def test_a_reset_forgets_the_done_ids_for_good(orders, serve):
    gateway = serve()
    orders.publish(id="a")
    gateway.worker(lambda _: ack())
    gateway.wait_counts(succeeded=1)

    gateway.reset("--dedupe")
    gateway.restart().worker(lambda _: ack())
    orders.publish(id="a")

    gateway.wait_counts(succeeded=2)


def test_subscriptions_to_one_stream_have_their_own_ids(rig, nats, orders):
    subscriptions = {name: {"stream": "ORDERS"} for name in ("billing", "email")}
    gateway = rig.gateway(nats, {"subscriptions": subscriptions}).start()
    orders.publish(id="a")

    for name in subscriptions:
        worker = gateway.worker(lambda _: ack(), subscription=name)
        gateway.wait_counts(name, succeeded=1)
        assert worker.ids == ["a"]
