"""While the gateway or the network is away."""

import pytest
from driver import Gate
from harness import SUBSCRIPTION, ack
from harness.sdk import Network

# So that a lease that is lost, or an attempt that is spent, shows as a dead letter.
STRICT = {"max_attempts": 1, "max_losses": 1}


def test_a_worker_waits_for_the_gateway_and_resumes(rig, nats, orders, launch):
    gateway = rig.gateway(nats, {"subscriptions": {SUBSCRIPTION: {"stream": "ORDERS"}}})
    worker = launch(gateway).wait_state("connecting")
    orders.publish(id="first")
    gateway.start().wait_counts(succeeded=1)
    worker.wait_state("ready")
    assert gateway.terminate() == 0
    worker.wait_state("connecting")
    orders.publish(id="second")
    gateway.start().wait_counts(succeeded=2)
    worker.wait_state("ready")
    assert worker.ids() == ["first", "second"]


def test_a_worker_waits_for_its_subscription(orders, serve, launch, network_to):
    gateway = serve()
    network = network_to(gateway)
    orders.publish()
    worker = launch(network, subscription="email").wait_state("connecting")
    worker.until(lambda: network.connections)
    file = gateway.folder / "email.toml"
    file.write_text('[subscriptions.email]\nstream = "ORDERS"\n')
    gateway.cli("apply", file, "--yes")
    assert worker.wait("start")[0]["subscription"] == "email"
    gateway.wait_counts("email", succeeded=1)


def test_a_worker_backs_off_and_can_be_stopped_meanwhile(orders, serve, launch, network_to):
    network = network_to(serve())
    network.refusing = True
    worker = launch(network)
    times = worker.until(lambda: network.refused_at[:], lambda times: len(times) >= 8)
    assert times[7] - times[0] >= 0.1
    worker.stop()
    assert "ready" not in [event["state"] for event in worker.events("state")]


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_long_jobs_run_once_through_a_restart(orders, serve, launch, gate, tmp_path, end):
    gateway = serve(**STRICT)
    meanwhile = Gate(tmp_path / "meanwhile")
    orders.publish(id="ends after", headers=gate.headers())
    orders.publish(id="ends meanwhile", headers=meanwhile.headers())
    worker = launch(gateway, concurrency=3)
    worker.wait("start", 2)
    worker.wait_state("ready")
    getattr(gateway, end)()
    worker.wait_state("connecting")
    meanwhile.open()
    worker.wait("end")

    gateway.start().wait_status(workers=1, in_flight=1, succeeded=1)
    gate.open()
    gateway.wait_counts(succeeded=2)
    assert worker.endings() == [("ends after", False), ("ends meanwhile", False)]
    assert len(worker.ids()) == 2


@pytest.mark.parametrize("fault", [Network.cut, Network.vanish])
def test_long_jobs_run_once_through_a_broken_connection(
    orders, serve, launch, network_to, gate, tmp_path, fault
):
    gateway = serve(**STRICT)
    meanwhile = Gate(tmp_path / "meanwhile")
    orders.publish(id="ends after", headers=gate.headers())
    orders.publish(id="ends meanwhile", headers=meanwhile.headers())
    network = network_to(gateway)
    worker = launch(network, concurrency=2, heartbeat_ms=500, reattach_ms=30_000)
    worker.wait("start", 2)
    rival = gateway.worker(lambda delivery: ack())
    fault(network)
    # Where the network has vanished, this outcome is sent and lost.
    meanwhile.open()

    gateway.wait_status(in_flight=1, succeeded=1)
    gate.open()
    gateway.wait_counts(succeeded=2)
    assert worker.endings() == [("ends after", False), ("ends meanwhile", False)]
    assert (len(worker.ids()), rival.deliveries) == (2, [])


@pytest.mark.parametrize("grace", [0, 200])
def test_a_job_whose_lease_has_moved_on_is_cancelled(
    orders, serve, launch, network_to, gate, grace
):
    gateway = serve()
    orders.publish(id="a", headers=gate.headers())
    network = network_to(gateway)
    worker = launch(network, reattach_ms=grace)
    worker.wait("start")
    rival = gateway.worker()
    network.refusing = True
    network.cut()
    delivery = rival.take()
    if not grace:
        worker.wait("end")  # It needs no gateway to tell it.
    network.refusing = False
    worker.wait("end")
    assert (worker.endings(), delivery.attempt, delivery.in_doubt) == ([("a", True)], 1, True)

    # The rival's one slot is taken, and the worker's is free again.
    orders.publish(id="b")
    gateway.wait_status(succeeded=1, in_flight=1)
    assert worker.ids() == ["a", "b"]


def test_connections_cut_in_full_flow_repeat_nothing(orders, serve, launch, network_to):
    gateway = serve(max_attempts=1)
    network = network_to(gateway)
    worker = launch(network, concurrency=16).wait_state("ready")
    sequences = []
    for _ in range(4):
        sequences += orders.fill(400)
        worker.wait("start", len(sequences) - 399)
        network.cut()
    gateway.wait_counts(succeeded=1600)
    assert sorted(int(start["sequence"]) for start in worker.events("start")) == sequences
    assert worker.peak() <= 16
