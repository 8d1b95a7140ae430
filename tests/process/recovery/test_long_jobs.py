"""Running work is done once, whatever happens to connections, replicas and NATS."""

import contextlib
import os
import time

import pytest
from harness import Gateway, ack, eventually
from harness.replicas import billing, owner_first, replicas
from harness.sdk import Job, Network, wait_state, working

# Any blame makes a dead letter.
STRICT = billing(max_losses=1, max_attempts=1)
LONG = pytest.mark.skipif(
    not os.environ.get("ACKGATE_LONG_TESTS"), reason="set ACKGATE_LONG_TESTS=1 to run it"
)


@contextlib.contextmanager
def balanced(gateways: list[Gateway], handler, **settings):
    """A worker of the SDK behind a load balancer, whose first choice is the first gateway.

    It has slots to spare, so a message that was leased again would start again.
    """
    with (
        contextlib.closing(Network(*gateways)) as balancer,
        working(balancer.address, handler, **{"concurrency": 4} | settings) as worker,
    ):
        yield balancer, worker


def assert_runs_once(job: Job, gateway: Gateway) -> None:
    gateway.wait_status(workers=1, in_flight=1)
    job.finish()
    gateway.wait_counts(succeeded=1)
    assert (len(job.started), job.cancelled) == (1, [])


@pytest.mark.parametrize("fault", [Network.cut, Network.vanish])
def test_a_long_job_runs_once_through_broken_streams(rig, nats, orders, fault):
    gateways = replicas(rig, nats, STRICT, 3)
    orders.publish()
    job = Job()
    with balanced(gateways, job.plain, heartbeat_interval=0.5) as (balancer, worker):
        job.wait_started()
        for _ in gateways:
            before = balancer.connections
            fault(balancer)
            eventually(lambda before=before: balancer.connections > before)
            wait_state(worker, "ready")
        assert_runs_once(job, gateways[0])


@pytest.mark.parametrize("addresses", ["same", "new"])
def test_a_long_job_runs_once_through_a_rolling_deploy(rig, nats, orders, addresses):
    old = replicas(rig, nats, STRICT, 3)
    new = old if addresses == "same" else [rig.gateway(nats, STRICT) for _ in old]
    orders.publish()
    job = Job()
    with balanced([*old, *new], job.plain):
        job.wait_started()
        for leaving, coming in zip(old, new, strict=True):
            assert leaving.terminate() == 0
            coming.start().wait_status(workers=1, in_flight=1)
        assert_runs_once(job, new[0])


@pytest.mark.parametrize("route", [0, 1], ids=["owner", "forwarder"])
def test_a_long_job_runs_once_through_the_owners_crash(rig, nats, orders, route):
    owner, *others = gateways = replicas(rig, nats, STRICT, 3)
    orders.publish()
    job = Job()
    with balanced(gateways[route:], job.plain):
        job.wait_started()
        owner.kill()
        assert_runs_once(job, owner_first(others)[1])


def test_a_rolling_deploy_in_full_flow_repeats_nothing(rig, nats, orders):
    gateways = replicas(rig, nats, STRICT, 3)
    sequences, seen = [], []

    def handle(message) -> None:
        seen.append(message.sequence)
        time.sleep(0.01)

    with balanced(gateways, handle, concurrency=16):
        for gateway in gateways:
            sequences.extend(orders.fill(600))
            eventually(lambda: len(seen) > len(sequences) - 500)
            assert gateway.terminate() == 0
            gateway.start()
        gateways[0].wait_counts(succeeded=len(sequences), timeout=60)
    assert sorted(seen) == sequences


@pytest.mark.parametrize("seconds", [20, pytest.param(75, marks=LONG)])
def test_a_nats_outage_loses_no_running_work(rig, nats, orders, consumer, seconds):
    owner, forwarder = replicas(rig, nats, STRICT)
    orders.publish()
    job = Job()
    with balanced([forwarder, owner], job.plain, concurrency=1):
        job.wait_started()
        # These two cannot reattach, so their streams have to last.
        workers = [gateway.worker(slots=2, want_receipts=True) for gateway in (owner, forwarder)]
        orders.fill(4)
        during, after = zip(*(worker.take_many(2) for worker in workers), strict=True)

        nats.kill()
        owner.wait_status(state="blocked", blocked_by="nats")
        for worker, delivery in zip(workers, during, strict=True):
            worker.answer(delivery, ack())
        # The length of the outage is what is tested.
        time.sleep(seconds)
        assert [worker.recorded for worker in workers] == [[], []]
        nats.start()

        owner.wait_counts(succeeded=2, open=3)
        # By then a replica that held the outage against the owner would have taken over.
        time.sleep(6)
        for worker, delivery in zip(workers, after, strict=True):
            worker.answer(delivery, ack())
        job.finish()
        forwarder.wait_counts(succeeded=5, owner=owner.address)

    assert (len(job.started), job.cancelled) == (1, [])
    for worker in workers:
        worker.sync()
        assert (len(worker.deliveries), len(worker.recorded), worker.revoked) == (2, 2, [])
    consumer.wait_settled()
