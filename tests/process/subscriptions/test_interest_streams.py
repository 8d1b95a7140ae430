"""An interest stream deletes whatever no consumer wants, so the gateway must never stop wanting."""

import re
import shutil

from harness import ack, eventually, nak
from harness.restores import Crew, named, publish

# Seconds. The stream is given time to prove that it is shorter, and then its consumer.
REWIND = 45


def lose_the_newest_messages(nats, js, consumer, serve):
    """A power cut takes 300 messages, and not the consumer's state. Then 100 are published.

    Returns the gateway, which is down, and those ids.
    """
    orders = js.stream("ORDERS").create(retention="interest")
    gateway = serve()
    consumer.wait_settled()
    publish(orders, ["synced"])
    Crew(gateway).run(["synced"])
    consumer.wait_settled()
    gateway.kill()
    messages, synced = nats.folder / "data/jetstream/$G/streams/ORDERS/msgs", nats.folder / "synced"
    nats.terminate()
    shutil.copytree(messages, synced)
    nats.start()
    publish(orders, named("lost", 300))
    Crew(gateway.start()).run(named("lost", 300))
    consumer.wait_settled()

    gateway.kill()
    nats.terminate()
    shutil.rmtree(messages)
    shutil.copytree(synced, messages)
    nats.start()
    if consumer.info()["delivered"]["stream_seq"] < 301 and nats.version >= (2, 14):
        # This server has mended the consumer by itself. Put it where older ones leave it.
        js.api(f"CONSUMER.RESET.ORDERS.{consumer.name}", seq=302)
    publish(orders, named("new", 100))
    orders.wait_state(messages=100)
    return gateway, named("new", 100)


def test_messages_behind_a_consumer_that_is_ahead_of_its_stream_run(nats, js, consumer, serve):
    gateway, ids = lose_the_newest_messages(nats, js, consumer, serve)

    crew = Crew(gateway.start())

    crew.run(ids, timeout=REWIND)
    assert crew.ids == ids
    eventually(consumer.stream.consumer_names, lambda names: names == [consumer.name])
    consumer.stream.wait_state(messages=0)


def test_a_crash_while_the_consumer_is_replaced_loses_nothing(nats, js, consumer, proxy, serve):
    gateway, ids = lose_the_newest_messages(nats, js, consumer, serve)
    orders = consumer.stream
    creations = proxy.drop(f"$JS.API.CONSUMER.CREATE.ORDERS.{consumer.name}")
    crew = Crew(gateway.start())

    crew.until(lambda: creations.caught or crew.ids == ids, REWIND)
    if creations.caught:
        assert orders.consumer_names() == [f"{consumer.name}~standby"]
    else:
        crew.run(ids)
    gateway.kill()
    proxy.lift(creations)
    publish(orders, ["while down"])
    gateway.start()

    crew.run([*ids, "while down"], timeout=REWIND)
    assert crew.ids == [*ids, "while down"]
    eventually(orders.consumer_names, lambda names: names == [consumer.name])
    orders.wait_state(messages=0)


def test_narrower_subjects_wait_for_the_open_messages_that_they_drop(js, consumer, serve):
    orders = js.stream("ORDERS").create(retention="interest")
    gateway = serve(subjects=["orders.a", "orders.b"], backoff=["1h"])
    consumer.wait_settled()
    dropped = named("dropped", 7)
    publish(orders, dropped, subject="orders.b")
    publish(orders, ["kept"], subject="orders.a")
    gateway.worker(lambda _: nak(), slots=10)
    gateway.wait_status(waiting=8)

    gateway.restart(subjects=["orders.a"])

    status = gateway.wait_status(state="blocked", blocked_by="consumer")
    assert "7" in re.findall(r"\d+", status["detail"])
    assert orders.state()["messages"] == 8

    worker = gateway.worker(lambda _: ack(), slots=10)
    gateway.cli("retry", "billing", "--all", "--yes")
    gateway.wait_counts(succeeded=8, blocked_by=None)
    assert sorted(d.payload.decode() for d in worker.deliveries) == [*dropped, "kept"]
    eventually(lambda: "orders.b" not in str(consumer.info()["config"]))
    publish(orders, ["unwanted"], subject="orders.b")
    publish(orders, ["wanted"], subject="orders.a")
    gateway.wait_counts(succeeded=9)
    assert worker.ids[8:] == ["wanted"]
