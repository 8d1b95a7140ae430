"""An engine that stands still in a replica that is otherwise well."""

import contextlib
import ctypes
import os
import sys
from pathlib import Path

import grpc
import pytest
from harness import ack, eventually
from harness.replicas import billing, replicas

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="stops one thread with ptrace")

DETACH, SEIZE, INTERRUPT, ANY_THREAD = 17, 0x4206, 0x4207, 0x40000000


def ptrace(request: int, thread: int) -> None:
    if ctypes.CDLL(None, use_errno=True).ptrace(request, thread, None, None):
        raise OSError(ctypes.get_errno(), "ptrace")


def engine_threads(gateway) -> list[int]:
    threads = Path(f"/proc/{gateway.pid}/task").iterdir()
    return [int(it.name) for it in threads if (it / "comm").read_text() == "subscriptions\n"]


@contextlib.contextmanager
def first_engine_stopped(gateway):
    """Stops the thread of the first subscription that the gateway ran, as a debugger would."""
    thread = min(engine_threads(gateway))
    ptrace(SEIZE, thread)
    ptrace(INTERRUPT, thread)
    os.waitpid(thread, ANY_THREAD)
    try:
        yield Path(f"/proc/{gateway.pid}/task/{thread}")
    finally:
        ptrace(DETACH, thread)


@pytest.mark.parametrize("count", [1, 2], ids=["restarted", "handed over"])
def test_a_stuck_engine_is_reported_and_replaced(rig, nats, orders, count):
    gateways = replicas(rig, nats, billing(), count)
    first, last = gateways[0], gateways[-1]
    worker = first.worker(lambda _: ack())
    orders.publish(id="before")
    first.wait_counts(succeeded=1)

    with first_engine_stopped(first) as thread:
        orders.publish(id="during")
        code, metrics = first.http("/metrics")
        assert code == 200
        assert 'ackgate_blocked{subscription="billing",blocked_by="owner"} 1' in metrics
        assert "stuck" in last.wait_status(blocked_by="owner")["detail"]

        assert worker.end()[0] == grpc.StatusCode.UNAVAILABLE
        successor = first.worker(lambda _: ack())
        assert first.wait_counts(succeeded=2)["owner"] == last.address
        counted = 'ackgate_assertion_failures_total{subscription="billing"} 1'
        assert counted in first.http("/metrics")[1]

    eventually(lambda: not thread.exists())
    orders.publish(id="after")
    first.wait_counts(succeeded=3)
    assert (worker.ids, successor.ids) == (["before"], ["during", "after"])


def test_subscriptions_on_other_threads_go_on_and_a_short_stall_changes_nothing(rig, nats, orders):
    names = ("billing", "shipping")
    config = {"subscriptions": {name: {"stream": "ORDERS"} for name in names}}
    (gateway,) = replicas(rig, nats, config, 1)
    for name in names:
        gateway.worker(lambda _: ack(), subscription=name)
        gateway.wait_status(name, state="running")
    if len(engine_threads(gateway)) == 1:
        pytest.skip("with one core, all subscriptions share a thread")

    with first_engine_stopped(gateway):
        orders.publish()
        found = sorted((status["state"], status["succeeded"]) for status in gateway.statuses())
        assert [state for state, _ in found] == ["blocked", "running"]
        eventually(lambda: gateway.http("/metrics")[1].count('ending="succeeded"} 1') == 1)

    for name in names:
        gateway.wait_counts(name, succeeded=1)
    assert len(gateway.logged("took ownership")) == 2
