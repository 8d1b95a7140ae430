"""The source stream is replaced by a backup. Whatever it holds that was never admitted must run."""

import pytest
from harness import ack, eventually, nak
from harness.restores import Crew, back_up, named, publish, restore

OURS, THEIRS = named("ours", 30), named("theirs", 40)
# Seconds. A stream that is shorter than before is given time to prove it.
REWIND = 28


def backup_from_elsewhere(rig, consumer, retention: str, ids: list[str], with_consumer: bool):
    """Of a stream with the same name and another history, whose timestamps are of now."""
    server = rig.nats_server().start()
    stream = rig.jetstream(server).stream("ORDERS").create(retention=retention)
    config = eventually(consumer.info)["config"]
    stream.js.api(f"CONSUMER.CREATE.ORDERS.{consumer.name}", stream_name="ORDERS", config=config)
    publish(stream, ids)
    return back_up(server, stream, consumers=with_consumer)


def replace(nats, stream, backup, gateway, down: bool) -> None:
    if down:
        gateway.kill()
    stream.delete()
    restore(nats, backup)
    if down:
        gateway.start()


@pytest.mark.parametrize("down", [False, True], ids=["running", "down"])
@pytest.mark.parametrize("age", ["older", "newer"])
@pytest.mark.parametrize(
    ("retention", "with_consumer"),
    [
        pytest.param("workqueue", True, id="workqueue with consumer"),
        pytest.param("workqueue", False, id="workqueue alone"),
        pytest.param("limits", True, id="limits with consumer"),
        pytest.param("limits", False, id="limits alone"),
        pytest.param("interest", True, id="interest with consumer"),
    ],
)
def test_all_of_another_history_runs(
    rig, nats, js, consumer, serve, retention, with_consumer, age, down
):
    orders = js.stream("ORDERS").create(retention=retention)
    gateway = serve()
    consumer.wait_settled()
    if age == "older":
        backup = backup_from_elsewhere(rig, consumer, retention, THEIRS, with_consumer)
    crew = Crew(gateway)
    publish(orders, OURS)
    crew.run(OURS)
    consumer.wait_settled()
    if age == "newer":
        backup = backup_from_elsewhere(rig, consumer, retention, THEIRS, with_consumer)

    replace(nats, orders, backup, gateway, down)

    crew.run(THEIRS, timeout=REWIND)
    assert crew.ids == OURS + THEIRS
    gateway.wait_counts(succeeded=70)
    orders.wait_state(messages=40 if retention == "limits" else 0)
    eventually(orders.consumer_names, lambda names: names == [consumer.name])


def test_a_backlog_runs_when_it_is_restored_over_its_recreated_work_queue(
    nats, js, consumer, serve
):
    queue = js.stream("ORDERS").create(retention="workqueue")
    gateway = serve()
    consumer.wait_settled()
    backlog, meanwhile = named("backlog", 400), named("meanwhile", 300)
    publish(queue, backlog)
    backup = back_up(nats, queue)
    queue.delete()
    publish(queue.create(retention="workqueue"), meanwhile)
    crew = Crew(gateway)
    crew.run(meanwhile)
    queue.wait_state(messages=0)

    replace(nats, queue, backup, gateway, down=False)

    crew.run(backlog, timeout=REWIND)
    assert crew.ids == backlog + meanwhile
    queue.wait_state(messages=0)


@pytest.mark.parametrize("retention", ["workqueue", "limits"])
@pytest.mark.parametrize("shape", ["shorter", "gap at the high-water mark"])
def test_an_older_history_runs_though_it_has_nothing_at_the_high_water_mark(
    nats, js, consumer, serve, retention, shape
):
    orders = js.stream("ORDERS").create(retention=retention)
    gateway = serve()
    consumer.wait_settled()
    theirs = THEIRS[:10] if shape == "shorter" else THEIRS[:]
    publish(orders, theirs)
    if shape == "gap at the high-water mark":
        js.api("STREAM.MSG.DELETE.ORDERS", seq=len(OURS))
        del theirs[len(OURS) - 1]
    backup = back_up(nats, orders)
    orders.delete()
    publish(orders.create(retention=retention), OURS)
    crew = Crew(gateway)
    crew.run(OURS)
    consumer.wait_settled()

    replace(nats, orders, backup, gateway, down=True)

    crew.run(theirs, timeout=REWIND)
    assert crew.ids == OURS + theirs


@pytest.mark.parametrize("retention", ["workqueue", "limits"])
@pytest.mark.parametrize("with_consumer", [True, False], ids=["with consumer", "alone"])
def test_its_own_earlier_state_repeats_nothing_done_and_expires_what_it_lacks(
    nats, js, consumer, serve, retention, with_consumer
):
    orders = js.stream("ORDERS").create(retention=retention)
    gateway = serve(backoff=["1h"])
    saved, lost, new = named("saved", 10), named("lost", 10), named("new", 20)
    consumer.wait_settled()
    publish(orders, saved)
    backup = back_up(nats, orders, consumers=with_consumer)
    publish(orders, lost)
    crew = Crew(gateway, lambda d: nak() if d.id == lost[4] else ack())
    crew.run(saved + lost, open=1)
    consumer.wait_info(num_ack_pending=1)

    gateway.kill()
    orders.delete()
    restore(nats, backup)
    publish(orders, new)
    gateway.start()

    crew.run(new, timeout=REWIND)
    assert crew.ids == sorted(saved + lost + new)
    assert [(letter["id"], letter["cause"]) for letter in gateway.dead_letters()] == [
        (lost[4], "expired")
    ]
    gateway.wait_status(succeeded=39, expired=1, open=0)
    orders.wait_state(messages=30 if retention == "limits" else 0)


def test_an_open_message_is_not_taken_for_an_older_one_of_its_sequence(nats, js, consumer, serve):
    queue = js.stream("ORDERS").create(retention="workqueue")
    gateway = serve(backoff=["1h"])
    consumer.wait_settled()
    publish(queue, THEIRS)
    backup = back_up(nats, queue)
    queue.delete()
    publish(queue.create(retention="workqueue"), OURS)
    crew = Crew(gateway, lambda d: nak() if d.id == OURS[4] else ack())
    crew.run(OURS, open=1)
    queue.wait_state(messages=1)

    replace(nats, queue, backup, gateway, down=True)

    crew.run(THEIRS, timeout=REWIND)
    gateway.wait_counts(succeeded=69, expired=1)
    found = gateway.dead_letter(id=OURS[4])
    assert (found.dead_letter.cause, found.HasField("payload")) == ("expired", False)
