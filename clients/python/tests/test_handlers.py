"""What a handler is given, and the outcome that each way of ending it becomes."""

import asyncio
import contextvars
import logging
import threading
from datetime import datetime, timedelta, timezone

import pytest
from scripted import eventually

from ackgate import Defer, Nak, Terminate, Worker
from ackgate.v1 import worker_pb2 as pb


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


VERDICTS = [
    (None, {"ack": {}}),
    (Terminate("no amount"), {"terminate": {"reason": "no amount"}}),
    (Defer("not ready"), {"defer": {"reason": "not ready"}}),
    (Defer(delay=timedelta(minutes=1)), {"defer": {"delay": {"seconds": 60}}}),
    (Defer(delay=-1), {"defer": {"delay": {}}}),
    (Defer(scope="tenant"), {"defer": {"scope": pb.DEFER_SCOPE_TENANT}}),
    (Defer(scope="subscription"), {"defer": {"scope": pb.DEFER_SCOPE_SUBSCRIPTION}}),
    (
        Nak("busy", delay=1.5),
        {"nak": {"reason": "busy", "delay": {"seconds": 1, "nanos": 5 * 10**8}}},
    ),
    (Nak(delay=float("inf")), {"nak": {"delay": {"seconds": 315_576_000_000}}}),
    (KeyError("amount"), {"nak": {"reason": "KeyError: 'amount'"}}),
    (SystemExit(3), {"nak": {"reason": "SystemExit: 3"}}),
    (asyncio.CancelledError(), {"nak": {"reason": "CancelledError"}}),
    (Unprintable(), {"nak": {"reason": "Unprintable: <str() failed>"}}),
    (Terminate("a\udc80"), {"terminate": {"reason": "a\\udc80"}}),
    (Terminate("€" * 2000), {"terminate": {"reason": "€" * 341}}),
]


def plain(function):
    return function


def asynchronous(function):
    async def handler(message):
        function(message)

    return handler


@pytest.mark.parametrize("kind", [plain, asynchronous])
def test_verdicts(gateway, start, kind):
    def handler(message):
        if error := VERDICTS[int(message.id)][0]:
            raise error

    start(kind(handler))
    call = gateway.accept().ready()
    for index, (_, verdict) in enumerate(VERDICTS):
        call.deliver(str(index))
        assert call.outcome(str(index)) == pb.Outcome(lease=str(index), **verdict)


def test_a_plain_handler_that_returns_a_coroutine_is_not_acked(gateway, start):
    start(lambda message: asyncio.sleep(0))
    call = gateway.accept().ready()
    call.deliver("a")
    assert "async def" in call.outcome("a").nak.reason


def test_the_message_shows_the_delivery(gateway, start, gate):
    start(gate, concurrency=2)
    call = gateway.accept().ready()
    call.deliver("bare")
    call.deliver(
        "full",
        subject="orders.1",
        payload=b'\xef\xbb\xbf{"amount": 5}',
        headers=[{"name": "Tag", "value": "x"}, {"name": "Tag", "value": "y"}],
        attempt=2,
        max_attempts=3,
        published_at={"seconds": 86_400},
        tenant="acme",
        key="k",
        version=2**64 - 1,
        timeout={"seconds": 300},
    )
    eventually(lambda: len(gate.messages) == 2)
    bare, full = gate.messages["bare"], gate.messages["full"]
    assert (bare.key, bare.version, bare.max_attempts, bare.header("tag")) == (None,) * 4
    assert (bare.tenant, full.tenant) == (None, "acme")
    assert (full.subscription, full.subject, full.json()) == ("billing", "orders.1", {"amount": 5})
    assert (full.headers, full.header("TAG")) == ([("Tag", "x"), ("Tag", "y")], "x")
    assert (full.attempt, full.max_attempts, full.timeout) == (2, 3, 300)
    assert (full.key, full.version) == ("k", 2**64 - 1)
    assert full.published_at == datetime(1970, 1, 2, tzinfo=timezone.utc)


def test_a_message_above_grpcs_usual_limit_arrives(gateway, start, gate):
    start(gate)
    call = gateway.accept().ready()
    call.deliver("a", payload=bytes(8 << 20))
    assert len(eventually(lambda: gate.messages.get("a")).payload) == 8 << 20
    assert call.open.max_frame_bytes > 8 << 20


def test_payloads_and_tokens_stay_out_of_logs_and_reprs(gateway, start, caplog):
    caplog.set_level(logging.DEBUG, "ackgate")
    shown = []

    def handler(message):
        shown.append(repr(message))
        int(message.payload)

    running = start(handler, token="secret-token")
    call = gateway.accept().ready()
    call.deliver("a", payload=b"secret-payload")
    assert call.outcome("a").nak.reason.startswith("ValueError: invalid literal")
    assert call.metadata["authorization"] == "Bearer secret-token"
    assert "ValueError" in caplog.text
    assert "int(message.payload)" in caplog.text
    assert "secret" not in caplog.text + repr(running.worker) + shown[0]


def test_plain_handlers_run_side_by_side(gateway, start):
    barrier = threading.Barrier(4)
    start(lambda message: barrier.wait(10), concurrency=4)
    call = gateway.accept().ready()
    call.deliver(*"abcd")
    assert all(call.outcome(lease).HasField("ack") for lease in "abcd")


def test_async_handlers_keep_to_the_concurrency_and_to_their_own_context(gateway, start):
    running, seen, variable = set(), [], contextvars.ContextVar("variable", default=None)

    async def handler(message):
        running.add(message.id)
        seen.append((len(running), variable.get()))
        variable.set(message.id)
        await asyncio.sleep(0)
        running.remove(message.id)

    start(handler, concurrency=3)
    call = gateway.accept().ready()
    call.deliver(*"abcdefghij")
    eventually(lambda: len(call.outcomes) == 10)
    assert max(count for count, _ in seen) == 3
    assert {value for _, value in seen} == {None}


def test_async_handlers_that_wait_fill_a_large_concurrency(gateway, start):
    running = []

    async def handler(message):
        running.append(message.id)
        while len(running) < 300:
            await asyncio.sleep(0.01)

    start(handler, concurrency=300)
    call = gateway.accept().ready()
    call.deliver(*map(str, range(300)))
    eventually(lambda: len(call.outcomes) == 300)
    assert running == [str(number) for number in range(300)]


def test_outcomes_share_frames_that_stay_below_the_limit(gateway, start):
    async def handler(message):
        raise Terminate("x" * 5000)

    start(handler, concurrency=5000)
    first = gateway.accept().ready()
    first.answers = False
    first.deliver(*map(str, range(5000)))
    eventually(lambda: len(first.outcomes) == 5000)
    assert len(first.frames) < 1000
    first.end()

    second = gateway.accept().ready()
    eventually(lambda: len(second.outcomes) == 5000)
    assert max(frame.ByteSize() for frame in second.frames) < 4 << 20


def test_several_subscriptions(gateway, start):
    async def email(message):
        raise Defer(message.subscription)

    running = start({"billing": lambda message: None, "email": email})
    calls = {call.open.subscription: call.ready() for call in (gateway.accept(), gateway.accept())}
    for call in calls.values():
        call.deliver("a")
    assert calls["billing"].outcome("a").HasField("ack")
    assert calls["email"].outcome("a").defer.reason == "email"
    assert running.worker.state == {"billing": "ready", "email": "ready"}


def test_mistakes_in_setting_up_are_refused(gateway):
    def generator(message):
        yield

    worker = Worker(gateway.address)
    with pytest.raises(RuntimeError, match="no handler"):
        worker.run()
    with pytest.raises(ValueError, match="name the subscription"):
        worker.handler(print)
    with pytest.raises(ValueError, match="concurrency"):
        worker.handler("billing", concurrency=0)
    with pytest.raises(TypeError, match="generator"):
        worker.handler("billing")(generator)
    worker.handler("billing")(print)
    with pytest.raises(ValueError, match="already has a handler"):
        worker.handler("billing")(print)
    worker.stop()
    worker.run()
    with pytest.raises(RuntimeError, match="runs once"):
        worker.run()
