"""Async handlers through outages. The conformance suite runs plain ones."""

import contextlib

import pytest
from harness import SUBSCRIPTION, ack, eventually
from harness.sdk import Job, Network, as_async, wait_state, working


def test_a_worker_waits_for_the_gateway_and_resumes(rig, nats, orders, caplog):
    gateway = rig.gateway(nats, {"subscriptions": {SUBSCRIPTION: {"stream": "ORDERS"}}})
    seen = []
    with working(gateway.address, as_async(seen.append)) as worker:
        for count in (1, 2):
            eventually(lambda: f"reconnecting to {gateway.address}" in caplog.text)
            wait_state(worker, "connecting")
            orders.publish()
            gateway.start().wait_counts(succeeded=count)
            wait_state(worker, "ready")
            caplog.clear()
            assert gateway.terminate() == 0
    assert [message.sequence for message in seen] == [1, 2]


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_long_job_runs_once_through_a_restart(orders, serve, end):
    gateway = serve(max_attempts=1, max_losses=1)
    orders.publish()
    job = Job()
    with working(gateway.address, job.asynchronous, concurrency=2) as worker:
        job.wait_started()
        getattr(gateway, end)()
        wait_state(worker, "connecting")
        gateway.start()
        wait_state(worker, "ready")
        gateway.wait_status(workers=1, in_flight=1)
        job.finish()
        gateway.wait_counts(succeeded=1)
    assert (len(job.started), job.cancelled) == (1, [])


@pytest.mark.parametrize("fault", [Network.cut, Network.vanish])
def test_a_long_job_runs_once_through_a_broken_connection(orders, serve, fault):
    gateway = serve(max_attempts=1, max_losses=1)
    orders.publish()
    job = Job()
    with (
        contextlib.closing(Network(gateway)) as network,
        working(network.address, job.asynchronous, heartbeat_interval=0.4) as worker,
    ):
        job.wait_started()
        rival = gateway.worker(lambda delivery: ack())
        fault(network)
        eventually(lambda: network.connections > 1)
        wait_state(worker, "ready")
        job.finish()
        gateway.wait_counts(succeeded=1)
    assert (len(job.started), job.cancelled, rival.deliveries) == (1, [], [])


@pytest.mark.parametrize("grace", [0, 0.2])
def test_a_job_whose_lease_has_moved_on_is_cancelled(orders, serve, grace):
    gateway = serve()
    orders.publish()
    job = Job()
    with (
        contextlib.closing(Network(gateway)) as network,
        working(network.address, job.asynchronous, reattach_grace=grace),
    ):
        job.wait_started()
        rival = gateway.worker()
        network.refusing = True
        network.cut()
        delivery = rival.take()
        network.refusing = False
        eventually(lambda: job.cancelled)
        rival.answer(delivery, ack())
        gateway.wait_counts(succeeded=1)
    assert (len(job.started), delivery.attempt, delivery.in_doubt) == (1, 1, True)
