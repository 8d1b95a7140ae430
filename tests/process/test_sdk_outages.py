"""The Python SDK, while the gateway or the network is away."""

import contextlib
import time

import pytest
from harness import SUBSCRIPTION, ack, eventually
from sdk_support import KINDS, Job, Network, as_kind, wait_state, working

both_kinds = pytest.mark.parametrize("kind", KINDS)


@both_kinds
def test_a_worker_waits_for_the_gateway_and_resumes(rig, nats, orders, kind, caplog):
    gateway = rig.gateway(nats, {"subscriptions": {SUBSCRIPTION: {"stream": "ORDERS"}}})
    seen = []
    with working(gateway.address, as_kind(kind, seen.append)) as worker:
        for count in (1, 2):
            eventually(lambda: f"reconnecting to {gateway.address}" in caplog.text)
            wait_state(worker, "connecting")
            orders.publish()
            gateway.start().wait_books(succeeded=count)
            wait_state(worker, "ready")
            caplog.clear()
            assert gateway.terminate() == 0
    assert [message.sequence for message in seen] == [1, 2]


def test_a_worker_waits_for_its_subscription(rig, nats, orders, caplog):
    gateway = rig.gateway(nats, {"subscriptions": {"email": {"stream": "ORDERS"}}}).start()
    orders.publish()
    with working(gateway.address, lambda message: None):
        eventually(lambda: 'no subscription named "billing"' in caplog.text)
        gateway.config["subscriptions"][SUBSCRIPTION] = {"stream": "ORDERS"}
        gateway.terminate()
        gateway.start().wait_books(succeeded=1)


@both_kinds
@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_a_long_job_runs_once_through_a_restart(orders, serve, kind, end):
    gateway = serve(max_attempts=1, max_losses=1)
    orders.publish()
    job = Job()
    with working(gateway.address, job.handler(kind), concurrency=2) as worker:
        job.wait_started()
        getattr(gateway, end)()
        wait_state(worker, "connecting")
        gateway.start()
        wait_state(worker, "ready")
        gateway.wait_status(workers=1, in_flight=1)
        job.finish()
        gateway.wait_books(succeeded=1)
    assert (len(job.started), job.cancelled) == (1, [])


def test_an_outcome_reached_during_an_outage_counts(orders, serve):
    gateway = serve()
    orders.publish()
    job = Job()
    with working(gateway.address, job.plain) as worker:
        job.wait_started()
        gateway.terminate()
        wait_state(worker, "connecting")
        job.finish()
        gateway.start().wait_books(succeeded=1)
    assert len(job.started) == 1


@both_kinds
@pytest.mark.parametrize("fault", [Network.cut, Network.vanish])
def test_a_long_job_runs_once_through_a_broken_connection(orders, serve, kind, fault):
    gateway = serve(max_attempts=1, max_losses=1)
    orders.publish()
    job = Job()
    with (
        contextlib.closing(Network(gateway)) as network,
        working(network.address, job.handler(kind), heartbeat_interval=0.4) as worker,
    ):
        job.wait_started()
        rival = gateway.worker(lambda delivery: ack())
        fault(network)
        eventually(lambda: network.connections > 1)
        wait_state(worker, "ready")
        job.finish()
        gateway.wait_books(succeeded=1)
    assert (len(job.started), job.cancelled, rival.deliveries) == (1, [], [])


@both_kinds
@pytest.mark.parametrize("grace", [0, 0.2])
def test_a_job_whose_lease_has_moved_on_is_cancelled(orders, serve, kind, grace):
    gateway = serve()
    orders.publish()
    job = Job()
    with (
        contextlib.closing(Network(gateway)) as network,
        working(network.address, job.handler(kind), reattach_grace=grace),
    ):
        job.wait_started()
        rival = gateway.worker()
        network.refusing = True
        network.cut()
        delivery = rival.take()
        network.refusing = False
        eventually(lambda: job.cancelled)
        rival.answer(delivery, ack())
        gateway.wait_books(succeeded=1)
    assert (len(job.started), delivery.attempt, delivery.in_doubt) == (1, 1, True)


def test_connections_cut_in_full_flow_repeat_nothing(orders, serve):
    gateway = serve(max_attempts=1)
    sequences = orders.fill(2000)
    seen = []

    def handle(message):
        seen.append(message.sequence)
        if message.sequence % 400 == 200:
            network.cut()
        time.sleep(0.001)

    with (
        contextlib.closing(Network(gateway)) as network,
        working(network.address, handle, concurrency=16),
    ):
        gateway.wait_books(succeeded=2000)
    assert sorted(seen) == sequences
    assert network.connections > 1
