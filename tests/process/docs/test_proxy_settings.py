"""The settings for nginx and HAProxy in docs/hosted.md, in front of two replicas."""

import socket

import grpc
import pytest
from harness import PATIENCE, SUBSCRIPTION, Gateway, ack, eventually, nak
from harness.docs import block
from harness.ports import HOST
from harness.replicas import billing, replicas

from ackgate import Publisher

# One process, which stays in the foreground and writes only to its own folder.
NGINX = "daemon off; master_process off; pid pid; events {}\nhttp { access_log off; %s %s }"
TEMPORARY = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def start_proxy(rig, program: str, gateways: list[Gateway]) -> Gateway:
    """Returns what a client takes for a gateway."""
    port = rig.ports.claim()
    settings = block("hosted.md", {"nginx": "grpc_pass", "haproxy": "proto h2"}[program])
    for number, gateway in enumerate(gateways, 1):
        line = f"ackgate-{number}:7420"
        assert line in settings
        settings = settings.replace(line, gateway.address)
    settings = settings.replace("0.0.0.0:7420", f"{HOST}:{port}")
    assert ":7420" not in settings
    proxy = rig.process(program)
    file = proxy.folder / "settings"
    if program == "nginx":
        paths = " ".join(f"{kind}_temp_path {kind};" for kind in TEMPORARY)
        file.write_text(NGINX % (paths, settings))
        proxy.spawn("nginx", "-p", proxy.folder, "-c", file, "-e", "stderr")
    else:
        file.write_text(settings)
        proxy.spawn("haproxy", "-db", "-f", file)

    def listens() -> bool:
        proxy.check_alive()
        with socket.socket() as trial:
            return trial.connect_ex((HOST, port)) == 0

    eventually(listens)
    return Gateway(proxy.folder / "client", (port, 0), "", {})


@pytest.mark.parametrize("program", ["nginx", "haproxy"])
def test_workers_publishers_and_commands_get_through(rig, nats, orders, program):
    gateways = replicas(rig, nats, billing(max_attempts=3000, max_in_flight=2000))
    front = start_proxy(rig, program, gateways)
    assert front.cli_json("status")[0]["name"] == SUBSCRIPTION
    with Publisher(front.address, timeout=PATIENCE) as publisher:
        large = publisher.publish("orders.new", bytes(1_000_000)).sequence

    # Each message is refused once, with a reason, so a stream carries well over 1 MiB each way.
    def handle(delivery):
        return ack() if delivery.attempt > 1 else nak("x" * 1000, delay=0.001)

    orders.fill(1500)
    worker = front.worker(handle, slots=500)
    try:
        gateways[0].wait_counts(succeeded=1501)
        assert worker.sequences.count(large) == 2
        assert worker.leave()[0] == grpc.StatusCode.OK
    finally:
        worker.close()

    gateways[0].terminate()
    eventually(lambda: front.cli_json("status")[0]["owner"] == gateways[1].address)
