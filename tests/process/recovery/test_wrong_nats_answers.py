"""NATS says "not found" of a message that it has, or serves only a part of a ledger."""

import grpc
import pytest
from harness import LEDGER, Proxy, ack, eventually, nak
from harness.proxy import Rule
from harness.repairs import REDRIVE, finish, make_dead_letters, show, start
from harness.restores import Crew, ledger_of, named, publish, publish_again
from harness.wire import Frame

# More than the gateway needs to come to a verdict, if it believes what it is told.
DENIALS = 6


def deny(proxy: Proxy, stream: str, **options) -> Rule:
    """Has the server answer reads with 10037, by asking for a sequence that it never had."""
    return proxy.rewrite(f"$JS.API.STREAM.MSG.GET.{stream}", b'{"seq":999999999}', **options)


def outlast(proxy: Proxy, denials: Rule, verdict) -> None:
    """Ends the denials once the gateway has kept asking, or has come to its verdict."""
    eventually(lambda: len(denials.caught) >= DENIALS or verdict())
    assert denials.caught
    proxy.lift(denials)


@pytest.fixture
def queue(js):
    return js.stream("ORDERS").create(retention="workqueue")


@pytest.mark.parametrize("place", [0, 1, 2], ids=["first", "middle", "last"])
def test_a_retry_whose_read_is_denied_does_not_expire(queue, proxy, serve, place):
    gateway = serve(backoff=["1h"])
    ids = named("e", 3)
    publish(queue, ids)
    worker = gateway.worker(lambda d: nak() if d.attempt == 1 else ack())
    gateway.wait_status(waiting=3)
    denials = deny(proxy, "ORDERS")
    proxy.drop("orders.>", inbound=True)

    gateway.cli("retry", "billing", "--id", ids[place])

    outlast(proxy, denials, lambda: gateway.status()["expired"])
    eventually(gateway.status, lambda status: status["open"] == 2)
    gateway.wait_counts(succeeded=1, open=2, timeout=0)
    assert worker.deliveries[-1].payload.decode() == ids[place]


@pytest.mark.parametrize("deleted", [[1], [2], [3], [3, 2]], ids=str)
def test_a_message_that_was_really_deleted_from_among_others_still_expires(queue, serve, deleted):
    gateway = serve(backoff=["1h"])
    publish(queue, named("e", 3))
    gateway.worker(lambda d: nak() if d.attempt == 1 else ack())
    gateway.wait_status(waiting=3)
    for sequence in deleted:
        queue.js.api("STREAM.MSG.DELETE.ORDERS", seq=sequence)

    gateway.cli("retry", "billing", "--id", f"e-{deleted[-1]:04}")

    gateway.wait_counts(expired=1, open=2)


def test_a_scan_ends_where_the_newest_messages_were_really_deleted(queue, proxy, serve):
    gateway = serve()
    lost = proxy.drop("orders.>", inbound=True, containing=b"lost")
    queue.publish(id="kept")
    gateway.worker(slots=5).take()
    publish(queue, named("lost", 2))
    lost.wait(2)
    gateway.kill()
    for sequence in (2, 3):
        queue.js.api("STREAM.MSG.DELETE.ORDERS", seq=sequence)

    worker = gateway.start().worker(slots=5)

    assert worker.take().id == "kept"
    eventually(queue.consumer("ackgate_billing").info, lambda info: info["num_waiting"])
    queue.publish(id="new")
    assert worker.take().id == "new"


def test_a_scan_whose_reads_are_denied_skips_no_lost_delivery(queue, proxy, serve):
    gateway = serve()
    crew = Crew(gateway)
    publish(queue, ["before"])
    crew.run(["before"])
    lost = proxy.drop("orders.>", inbound=True, containing=b"lost", times=3)
    denials = deny(proxy, "ORDERS", containing=b"next_by_subj")

    publish(queue, [*named("lost", 3), "seen"])
    lost.wait(3)
    queue.publish(id="later")

    outlast(proxy, denials, lambda: "later" in crew.ids)
    crew.run([*named("lost", 3), "seen", "later"])
    gateway.wait_counts(succeeded=6)


def test_a_dead_letter_waits_for_a_payload_that_is_denied(queue, proxy, serve):
    gateway = serve(backoff=["1h"])
    queue.publish("the only copy", id="a")
    gateway.worker(lambda _: nak())
    gateway.wait_status(waiting=1)
    denials = deny(proxy, "ORDERS")

    gateway.cli("skip", "billing", "--id", "a")

    outlast(proxy, denials, lambda: gateway.status()["dead"])
    gateway.wait_counts(dead=1)
    assert gateway.dead_letter(id="a").payload == b"the only copy"


def test_a_letter_whose_parts_are_denied_is_not_taken_to_have_no_payload(queue, proxy, serve):
    gateway = serve()
    payload = b"x" * 10_000
    queue.publish(payload, id="a")
    make_dead_letters(gateway, 1)
    queue.wait_state(messages=0)
    worker = gateway.worker(lambda _: ack())
    denials = deny(proxy, "ackgate_dead_billing", containing=b".part.")

    with pytest.raises(grpc.RpcError) as refusal:
        gateway.dead_letter(id="a")
    assert refusal.value.code() != grpc.StatusCode.NOT_FOUND
    denials.caught.clear()
    id = start(gateway, *REDRIVE, "--all")

    outlast(proxy, denials, lambda: show(gateway, id)["state"] == "finished")
    assert finish(gateway, id).counts == {"succeeded": 1}
    assert worker.deliveries[0].payload == payload


@pytest.mark.parametrize("missing", ["oldest", "middle", "newest"])
def test_a_ledger_that_is_served_in_part_is_loaded_again(js, orders, proxy, serve, missing):
    gateway = serve()
    crew = Crew(gateway)
    for id in named("e", 3):
        publish(orders, [id])
        crew.run([id])
    gateway.kill()
    last = ledger_of(js).state()["last_seq"]
    sequence = {"oldest": 1, "middle": last // 2, "newest": last}[missing]

    def is_missing(record: Frame) -> bool:
        # An ack subject ends with the stream's sequence and three more numbers.
        return int(record.words[-1].split(b".")[-4]) == sequence

    withheld = proxy.drop(LEDGER, inbound=True, where=is_missing)
    gateway.start()

    def cause() -> str | None:
        if (found := gateway.status()["blocked_by"]) == "ledger_lost":
            pytest.fail(f"a sound ledger is called lost: {gateway.status()['detail']}")
        return found

    eventually(lambda: cause() == "ledger" and len(withheld.caught) >= 4, timeout=60)
    assert gateway.status()["state"] == "blocked"
    proxy.lift(withheld)

    publish_again(orders, "e-0001")
    crew.until(lambda: cause() is None and gateway.status()["duplicate"])
    gateway.wait_counts(succeeded=3, duplicate=1)


def test_a_registry_that_one_node_denies_is_not_lost(orders, proxy, serve):
    gateway = serve()
    denials = proxy.rewrite(
        "_INBOX.>",
        b'{"error":{"code":404,"err_code":10059,"description":"stream not found"}}',
        inbound=True,
        containing=b'"name":"KV_ackgate_registry"',
        where=lambda answer: b"stream_info_response" in answer.payload,
    )
    failures = proxy.drop("$KV.ackgate_registry.replica.*")
    eventually(lambda: denials.caught, timeout=60)
    proxy.lift(failures)

    outlast(proxy, denials, lambda: False)

    orders.publish()
    gateway.worker(lambda _: ack())
    gateway.wait_counts(succeeded=1)
    assert "the registry is lost" not in gateway.output()
