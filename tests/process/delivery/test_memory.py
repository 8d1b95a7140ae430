"""The budget for payloads holds whatever workers do, and bursts of small frames break no stream."""

import contextlib
import re
import signal
import sys
import threading
import time
from pathlib import Path

import grpc
import pytest
from harness import SUBSCRIPTION, ack, eventually, nak, terminate
from harness.replicas import billing, replicas

from ackgate.v1 import worker_pb2 as pb
from ackgate.v1.worker_pb2_grpc import WorkerServiceStub

MIB = 1 << 20
LARGE = bytes(1_000_000)
# As docs/production.md has them.
UNSENT, SUBSCRIPTIONS_OWN, FORWARDED = 64 * MIB, 40 * MIB, 2 * MIB
# What the allocator keeps of memory that has been freed.
SLACK = 64 * MIB
CUT = "disconnected a worker that does not read, since unsent deliveries fill their budget"

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
routes = pytest.mark.parametrize("count", [1, 2], ids=["direct", "forwarded"])


def peak(gateway) -> int:
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def fill(orders, count: int) -> None:
    for _ in range(count // 10):
        orders.fill(10, LARGE)


@pytest.fixture
def deaf():
    """Opens a stream with no limits of its own, on a new connection, and never reads it."""
    over, calls = threading.Event(), []

    def requests():
        limits = {"max_in_flight": 1000, "max_in_flight_bytes": 1 << 40}
        yield pb.WorkRequest(open=pb.Open(subscription=SUBSCRIPTION, **limits))
        over.wait()

    def deaf(gateway) -> None:
        options = {
            "grpc.enable_http_proxy": 0,
            "grpc.use_local_subchannel_pool": 1,
            "grpc.http2.bdp_probe": 0,
        }
        channel = channels.enter_context(grpc.insecure_channel(gateway.address, [*options.items()]))
        calls.append(WorkerServiceStub(channel).Work(requests()))

    with contextlib.ExitStack() as channels:
        yield deaf
        over.set()


@linux
@routes
def test_streams_that_are_never_read_stay_within_the_budget(rig, nats, orders, deaf, count):
    gateways = replicas(rig, nats, billing(max_in_flight=1000, backoff=["1ms"]), count)
    owner, entry, streams = gateways[0], gateways[-1], 30
    before = [peak(gateway) for gateway in gateways]
    for _ in range(streams):
        deaf(entry)
    owner.wait_status(workers=streams)
    fill(orders, 300)

    eventually(lambda: any(gateway.logged(CUT) for gateway in gateways))
    entry.worker(lambda _: ack(), slots=8)
    eventually(lambda: owner.status()["succeeded"] >= 50)

    grown = [peak(gateway) - was for gateway, was in zip(gateways, before, strict=True)]
    print("MiB:", [size // MIB for size in grown])
    assert grown[0] < UNSENT + SUBSCRIPTIONS_OWN + SLACK
    assert all(size < UNSENT + streams * FORWARDED + SLACK for size in grown[1:])


def test_one_stream_that_is_not_read_gets_little_and_is_left_alone(orders, serve, deaf):
    gateway = serve(max_in_flight=1000)
    deaf(gateway)
    gateway.wait_status(workers=1)
    fill(orders, 40)
    held = gateway.wait_status(blocked_by="workers_busy")["in_flight"]
    assert 0 < held <= 16

    gateway.worker(lambda _: ack(), slots=8)
    gateway.wait_status(succeeded=40 - held, in_flight=held, workers=2)
    assert not gateway.logged(CUT)


@linux
def test_leased_messages_are_not_kept_and_still_run_again_or_die_whole(orders, serve):
    gateway = serve(max_in_flight=1000)
    before = peak(gateway)
    worker = gateway.worker(slots=250, max_in_flight_bytes=1 << 40)
    fill(orders, 250)
    *others, retried, dead = worker.take_many(250)
    grown = peak(gateway) - before
    print("MiB:", grown // MIB)
    assert grown < SUBSCRIPTIONS_OWN + SLACK

    worker.answer(retried, nak(delay=0))
    worker.answer(dead, terminate())
    again = worker.take()
    assert (again.sequence, again.payload == LARGE) == (retried.sequence, True)
    worker.answer_all([*others, again], ack())
    gateway.wait_counts(succeeded=249, dead=1)
    assert len(gateway.dead_letter(sequence=dead.sequence).payload) == len(LARGE)


@routes
def test_a_frame_for_each_ack_during_a_pause_breaks_no_stream(rig, nats, orders, count):
    gateways = replicas(rig, nats, billing(max_in_flight=5000), count)
    worker = gateways[-1].worker(slots=5000)
    orders.fill(5000)
    deliveries = worker.take_many(5000)

    gateways[-1].signal(signal.SIGSTOP)
    for delivery in deliveries:
        worker.answer(delivery, ack())
    time.sleep(3)  # The pause is the fault.
    gateways[-1].signal(signal.SIGCONT)

    gateways[0].wait_counts(succeeded=5000)
    assert (worker.leave()[0], len(worker.deliveries)) == (grpc.StatusCode.OK, 5000)
