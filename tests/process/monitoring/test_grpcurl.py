"""Health and reflection, by a client that has no stubs and no proto files."""

import base64
import json
import subprocess

from harness import PATIENCE, eventually


def grpcurl(gateway, *words: str) -> str:
    command = ["grpcurl", "-plaintext", gateway.address, *words]
    return subprocess.check_output(command, text=True, timeout=PATIENCE)


def test_reflection_lists_the_services(orders, serve):
    services = set(grpcurl(serve(), "list").split())
    assert services >= {
        "ackgate.v1.AdminService",
        "ackgate.v1.PublisherService",
        "ackgate.v1.WorkerService",
        "grpc.health.v1.Health",
    }


def test_health_follows_the_connection_to_nats(nats, orders, serve):
    gateway = serve()

    def health() -> tuple[str, int, int]:
        status = json.loads(grpcurl(gateway, "grpc.health.v1.Health/Check"))["status"]
        return status, gateway.http("/readyz")[0], gateway.http("/healthz")[0]

    eventually(health, lambda found: found == ("SERVING", 200, 200))
    nats.kill()
    eventually(health, lambda found: found == ("NOT_SERVING", 503, 200))


def test_grpcurl_alone_is_a_worker(orders, serve):
    gateway = serve()
    orders.publish("hello")
    command = ["grpcurl", "-plaintext", "-max-time", str(PATIENCE), "-d", "@", gateway.address]
    command.append("ackgate.v1.WorkerService/Work")

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:

        def send(frame: dict) -> None:
            client.stdin.write(json.dumps(frame).encode() + b"\n")
            client.stdin.flush()

        def receive() -> dict:
            text = b""
            for line in client.stdout:
                text += line
                if line.rstrip() in (b"}", b"{}"):
                    break
            return json.loads(text)

        send({"open": {"subscription": "billing"}})
        while "deliveries" not in (frame := receive()):
            pass
        (delivery,) = frame["deliveries"]
        send({"outcomes": [{"lease": delivery["lease"], "ack": {}}]})
        client.communicate()

    assert client.returncode == 0
    assert base64.b64decode(delivery["payload"]) == b"hello"
    gateway.wait_counts(succeeded=1)
