"""The Python SDK's handlers, against the real gateway."""

import asyncio
import threading
import time
from datetime import datetime, timezone

import pytest
from harness import PATIENCE, eventually
from sdk_support import KINDS, Job, as_kind, wait_state, working

from ackgate import Defer, Nak, Terminate, Worker

both_kinds = pytest.mark.parametrize("kind", KINDS)


def test_a_message_has_what_was_published_and_selected(orders, serve):
    gateway = serve(key="subject:2", version="json:/v", max_attempts="unlimited", timeout="90s")
    order = {"v": 2**63 + 1}
    orders.publish(order, subject="orders.42", id="a", headers=b"Tag: x\r\nTag: y\r\n")
    seen = []
    with working(gateway.address, seen.append):
        gateway.wait_books(succeeded=1)

    (message,) = seen
    assert (message.id, message.subject, message.json()) == ("a", "orders.42", order)
    assert (message.key, message.version, message.sequence) == ("42", order["v"], 1)
    assert (message.attempt, message.max_attempts, message.timeout) == (1, None, 90)
    assert [value for name, value in message.headers if name == "Tag"] == ["x", "y"]
    assert message.header("tag") == "x"
    assert abs((datetime.now(timezone.utc) - message.published_at).total_seconds()) < 3 * PATIENCE


@both_kinds
def test_each_exception_gives_its_verdict(orders, serve, kind):
    gateway = serve(backoff=["10ms"])
    orders.publish(id="a")
    errors = [Defer("not yet"), Nak("busy", delay=0.01), KeyError("amount"), Terminate("never")]
    seen = []

    def handle(message):
        seen.append((message.attempt, message.defers, message.last_error))
        raise errors.pop(0)

    with working(gateway.address, as_kind(kind, handle), name="till-3"):
        gateway.wait_books(dead=1)

    assert seen == [(1, 0, None), (1, 1, "not yet"), (2, 1, "busy"), (3, 1, "KeyError: 'amount'")]
    letter = gateway.dead_letter(id="a").dead_letter
    assert (letter.cause, letter.reason) == ("terminated", "never")
    assert {(f.worker_name, f.handler_version) for f in letter.failures} == {("till-3", "v7")}


@both_kinds
def test_a_backlog_runs_once_each(orders, serve, kind):
    gateway = serve()
    sequences = orders.fill(2000)
    seen = []
    with working(gateway.address, as_kind(kind, seen.append), concurrency=32):
        gateway.wait_books(succeeded=2000)
    assert sorted(message.sequence for message in seen) == sequences


@both_kinds
def test_a_handler_that_blocks_for_many_heartbeats_runs_once(orders, serve, kind, caplog):
    gateway = serve()
    orders.publish()
    seen = []

    def block(message):
        seen.append(message)
        time.sleep(3)

    with working(gateway.address, as_kind(kind, block), heartbeat_interval=0.4, reattach_grace=0):
        gateway.wait_books(succeeded=1)

    assert [message.cancelled for message in seen] == [False]
    assert "reconnecting" not in caplog.text


@both_kinds
def test_a_handler_that_hangs_is_cancelled_at_its_timeout(orders, serve, kind):
    gateway = serve(timeout="300ms", backoff=["10ms"], max_attempts=2)
    orders.publish(id="a")
    job = Job()
    with working(gateway.address, job.handler(kind)):
        gateway.wait_books(dead=1)
        eventually(lambda: len(job.cancelled) == 2)

    assert [(m.attempt, m.in_doubt) for m in job.cancelled] == [(1, False), (2, True)]
    assert [f.kind for f in gateway.dead_letter(id="a").dead_letter.failures] == ["timeout"] * 2


def test_a_thread_that_ignores_its_timeout_keeps_one_slot_only(orders, serve):
    gateway = serve(timeout="1s", max_attempts=1)
    released = threading.Event()

    def handle(message):
        if message.id == "hangs":
            released.wait(2 * PATIENCE)
        if message.id == "throws":
            raise ValueError("no such account")

    with working(gateway.address, handle, concurrency=2):
        orders.publish(id="hangs")
        gateway.wait_books(dead=1)
        orders.publish(id="throws")
        orders.publish(id="works")
        gateway.wait_books(dead=2, succeeded=1)
        released.set()

    reasons = {letter["id"]: letter["reason"] for letter in gateway.dead_letters()}
    assert reasons == {
        "hangs": "no outcome or progress within 1s",
        "throws": "ValueError: no such account",
    }


@both_kinds
def test_progress_keeps_a_job_alive_past_its_timeout(orders, serve, kind):
    gateway = serve(timeout="1s", max_attempts=1)
    orders.publish()
    job = Job()
    job.reports_progress = True
    with working(gateway.address, job.handler(kind)):
        assert not job.wait_started().wait_cancelled(2.5)
        job.finish()
        gateway.wait_books(succeeded=1)
    assert len(job.started) == 1


def test_stopping_in_full_flow_loses_and_repeats_nothing(orders, serve):
    gateway = serve(max_attempts=1, max_losses=1)
    sequences = orders.fill(3000)
    seen = []
    for goal in (300, 600, 900, 3000):
        with working(gateway.address, seen.append, concurrency=32):
            eventually(lambda goal=goal: len(seen) >= goal)

    gateway.wait_books(succeeded=3000)
    assert sorted(message.sequence for message in seen) == sequences
    assert gateway.logged("lost a worker") == []


def test_serve_runs_handlers_on_the_callers_loop(orders, serve):
    gateway = serve()
    orders.publish()
    worker, loops = Worker(gateway.address), []

    @worker.handler("billing")
    async def handle(_message):
        loops.append(asyncio.get_running_loop())
        worker.stop()

    async def main():
        await asyncio.wait_for(worker.serve(), PATIENCE)
        return asyncio.get_running_loop()

    assert [asyncio.run(main())] == loops
    wait_state(worker, "stopped")
    gateway.wait_books(succeeded=1)
