"""The batch handler: how batches are cut, and what its results mean."""

import asyncio
import queue
import threading

import pytest
from conftest import Running
from scripted import PATIENCE, eventually, handed_back

from ackgate import Terminate, Worker

FOR_EVER = 3600


@pytest.fixture
def start_batches(gateway):
    started = []

    def start(handler, **options):
        worker = Worker(gateway.address, drain_timeout=0)
        worker.batch_handler("billing", **{"max_wait": FOR_EVER} | options)(handler)
        started.append(Running(worker))
        return gateway.accept()

    yield start
    for running in started:
        running.close()


class Sink:
    """Each call waits for a `release`."""

    def __init__(self):
        self._batches = queue.SimpleQueue()
        self._turns = threading.Semaphore(0)
        self.release = self._turns.release

    def __call__(self, messages):
        self._batches.put("".join(message.id for message in messages))
        self._turns.acquire(timeout=PATIENCE)

    def next(self):
        return self._batches.get(timeout=PATIENCE)


def test_what_arrives_while_the_handler_is_busy_makes_one_batch(start_batches):
    sink = Sink()
    call = start_batches(sink, size=5, max_wait=0).ready()
    call.deliver("a")
    assert sink.next() == "a"
    for lease in "bcde":
        call.deliver(lease)
    call.time_out("e")
    assert handed_back(call.outcome("e"))
    sink.release(2)
    assert sink.next() == "bcd"


def test_a_batch_is_full_at_the_gateways_limit(start_batches):
    sink = Sink()
    call = start_batches(sink, size=50, concurrency=3)
    assert call.open.max_in_flight == 150
    call.ready(max_in_flight=2).deliver("a", "b")
    assert sink.next() == "ab"
    sink.release()


def test_a_handler_may_change_its_list(start_batches):
    def handler(messages):
        last = messages.pop()
        messages.clear()
        return {last: Terminate("no")}

    call = start_batches(handler, size=2).ready()
    call.deliver("a", "b")
    assert [call.outcome(x).WhichOneof("verdict") for x in "ab"] == ["ack", "terminate"]


def test_an_async_batch_is_cancelled_only_when_all_its_leases_are_gone(start_batches):
    batches, looks, cancelled = [], [], []

    async def handler(messages):
        batches.append(messages)
        try:
            while True:
                looks.append(messages[0].cancelled)
                await asyncio.sleep(0.002)
        except asyncio.CancelledError:
            cancelled.append([message.cancelled for message in messages])
            raise

    call = start_batches(handler, size=2).ready()
    call.deliver("a", "b")
    eventually(lambda: batches)
    call.time_out("a")
    eventually(lambda: looks.count(True) > 10)
    call.time_out("b")
    assert all(handed_back(call.outcome(lease)) for lease in "ab")
    assert cancelled == [[True, True]]


@pytest.mark.parametrize("options", [{"size": 0}, {"max_wait": float("inf")}, {"concurrency": 0}])
def test_mistakes_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Worker().batch_handler("billing", **options)
