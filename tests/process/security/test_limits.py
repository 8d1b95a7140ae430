"""The limits on frames, on a token's streams and on silent connections."""

import contextlib
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import PATIENCE, ack, eventually, nak
from harness.certificates import Authority
from harness.ports import HOST
from harness.security import (
    BILLING,
    Code,
    assert_flows,
    forwarder,
    invoke,
    refused,
    secure_gateway,
    token,
    with_tokens,
)

from ackgate.v1.publisher_pb2 import Publication, PublishRequest
from ackgate.v1.publisher_pb2_grpc import PublisherServiceStub
from ackgate.v1.worker_pb2 import Outcome, WorkRequest

MIB = 1 << 20
# What an HTTP/2 client opens with: the preface, and empty settings.
HELLO = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\0\0\0\4\0\0\0\0\0"


@pytest.fixture(params=["owner", "forwarder"])
def gateway(request, rig, nats, orders):
    gateway = with_tokens(rig, nats, few=token("few", max_workers=2))
    return forwarder(rig, nats, gateway) if request.param == "forwarder" else gateway


def open_and_leave(gateway, subscription: str = "billing") -> tuple[Code, str]:
    request = {"open": {"subscription": subscription}}
    return invoke(gateway, "ackgate.v1.WorkerService/Work", request)


def test_a_frame_holds_exactly_4_mib(orders, gateway):
    def send_nak(size: int) -> None:
        lease = worker.take().lease

        def frame(padding: int) -> WorkRequest:
            return WorkRequest(outcomes=[Outcome(lease=lease, **nak("x" * padding, delay=0))])

        overhead = frame(size).ByteSize() - size
        worker.send(outcomes=frame(size - overhead).outcomes)

    orders.publish()
    worker = gateway.worker()
    send_nak(4 * MIB)
    send_nak(4 * MIB + 1)

    assert worker.end()[0] == Code.OUT_OF_RANGE
    assert gateway.worker().take().attempt == 2


def test_a_publish_call_holds_16_mib(rig, nats, orders):
    publish = PublisherServiceStub(with_tokens(rig, nats).channel).Publish
    message = Publication(subject="orders.new", payload=bytes(MIB - 100))
    assert refused(lambda: publish(PublishRequest(messages=[message] * 17)))[0] == Code.OUT_OF_RANGE
    results = publish(PublishRequest(messages=[message] * 16), timeout=PATIENCE).results
    assert [result.sequence for result in results] == list(range(1, 17))


def test_a_token_has_at_most_max_workers(gateway):
    few = gateway.holding("few")
    first, second = few.worker(), few.worker()

    code, text = open_and_leave(few)
    assert (code, "max_workers" in text) == (Code.RESOURCE_EXHAUSTED, True)
    assert few.status()["workers"] == 2
    assert open_and_leave(gateway)[0] == Code.OK

    for end in (first.leave, second.close):
        end()
        eventually(lambda: open_and_leave(few), lambda status: status[0] == Code.OK)
        eventually(few.worker)


def test_a_stream_that_was_refused_takes_up_no_room(gateway):
    few = gateway.holding("few")
    for _ in range(3):
        eventually(lambda: open_and_leave(few, "missing"), lambda end: end[0] == Code.NOT_FOUND)
    for _ in range(2):
        eventually(few.worker)
    assert gateway.status()["workers"] == 2


def connect(address: str) -> socket.socket:
    return socket.create_connection((HOST, int(address.rpartition(":")[2])), 30 + PATIENCE)


def seconds_until_closed(address: str, first_bytes: bytes, tls: ssl.SSLContext | None = None):
    began, connection = time.monotonic(), connect(address)
    if tls:
        connection = tls.wrap_socket(connection, server_hostname=HOST)
    with connection, contextlib.suppress(ConnectionError, ssl.SSLError):
        connection.sendall(first_bytes)
        while connection.recv(1 << 16):
            pass
    return time.monotonic() - began


def test_silent_connections_are_closed_and_an_idle_worker_is_not(rig, nats, orders, tmp_path):
    """One test for all kinds, since each takes up to half a minute."""
    authority = Authority(tmp_path, "ca")
    plain = with_tokens(rig, nats)
    config = {"tls": authority.issue().files, "nats": {"prefix": "other"}, "subscriptions": BILLING}
    secure = secure_gateway(rig, nats, config, ca_file=authority.ca_file).start()
    idle = [gateway.worker(lambda _: ack()) for gateway in (plain, secure)]
    h2, http = (ssl.create_default_context(cafile=authority.ca_file) for _ in range(2))
    h2.set_alpn_protocols(["h2"])
    half_a_handshake, half_a_request = b"\x16\x03\x01\x02\x00", b"GET /healthz HTTP/1.1\r\n"

    # The limit in seconds, the address, and all that is sent.
    cases = {
        "gRPC, nothing": (10, plain.address, b""),
        "gRPC, half a preface": (30, plain.address, HELLO[:9]),
        "gRPC, a preface": (30, plain.address, HELLO),
        "HTTP, nothing": (10, plain.http_address, b""),
        "HTTP, half a request": (30, plain.http_address, half_a_request),
        "HTTP, a request": (30, plain.http_address, half_a_request + b"Host: a\r\n\r\n"),
        "gRPC, no handshake": (10, secure.address, b""),
        "gRPC, half a handshake": (10, secure.address, half_a_handshake),
        "gRPC, a handshake": (30, secure.address, b"", h2),
        "HTTP, half a handshake": (10, secure.http_address, half_a_handshake),
        "HTTP, a handshake": (30, secure.http_address, b"", http),
    }
    with ThreadPoolExecutor(len(cases)) as pool:
        ends = {name: pool.submit(seconds_until_closed, *c[1:]) for name, c in cases.items()}
    for name, end in ends.items():
        assert not end.exception(), f"{name}: {end.exception()}"
        assert 9 < end.result() < cases[name][0] + 15, name

    orders.publish()
    assert [worker.take().sequence for worker in idle] == [1, 1]


def test_stalled_handshakes_hold_up_nobody(rig, nats, orders, tmp_path):
    authority = Authority(tmp_path, "ca")
    config = {"tls": authority.issue().files, "subscriptions": BILLING}
    gateway = secure_gateway(rig, nats, config, ca_file=authority.ca_file).start()
    with contextlib.ExitStack() as stalled:
        for address in (gateway.address, gateway.http_address) * 20:
            stalled.enter_context(connect(address))
        assert gateway.is_ready()
        assert_flows(gateway)
