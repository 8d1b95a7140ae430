"""Addresses, tokens and TLS."""

import subprocess

import grpc
import pytest
from scripted import Gateway

from ackgate import Publisher, PublishError, Worker
from ackgate._endpoint import Endpoint


@pytest.mark.parametrize(
    ("server", "address", "tls"),
    [
        (None, "127.0.0.1:7420", False),
        ("localhost", "localhost:7420", False),
        ("localhost:1", "localhost:1", False),
        ("http://[::1]:1/", "[::1]:1", False),
        ("https://localhost", "localhost:443", True),
    ],
)
def test_addresses(server, address, tls):
    endpoint = Endpoint(server, None, None, None, None)
    assert (endpoint.address, endpoint.tls) == (address, tls)


@pytest.mark.parametrize(
    "settings",
    [
        {"server": "nats://localhost:1"},
        {"server": "https://user:secret@localhost"},
        {"server": "localhost:secret"},
        {"token": "secret\nsecret"},
        {"cert_file": "only-this.pem"},
    ],
)
def test_mistakes_are_refused_without_showing_secrets(settings):
    with pytest.raises(ValueError) as raised:
        Worker(**settings)
    assert "secret" not in str(raised.value)


def test_the_environment_gives_the_defaults(gateway, monkeypatch):
    monkeypatch.setenv("ACKGATE_SERVER", f"http://{gateway.address}")
    monkeypatch.setenv("ACKGATE_TOKEN", "from-the-environment\n")
    with Publisher() as publisher:
        publisher.publish("x")
    assert gateway.publish_metadata["authorization"] == "Bearer from-the-environment"
    with Publisher(token="") as publisher:
        publisher.publish("x")
    assert "authorization" not in gateway.publish_metadata


def test_mutual_tls(start, tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command.split(), *extension, "-out", cert, "-keyout", key], check=True)
    credentials = grpc.ssl_server_credentials(
        [(key.read_bytes(), cert.read_bytes())], cert.read_bytes(), require_client_auth=True
    )
    gateway = Gateway(credentials=credentials)
    try:
        monkeypatch.setenv("ACKGATE_CA_FILE", str(cert))
        with Publisher(gateway.address, timeout=0.3) as anonymous, pytest.raises(PublishError):
            anonymous.publish("x")
        with Publisher(gateway.address, cert_file=cert, key_file=key) as publisher:
            assert publisher.publish("x").sequence == 1

        monkeypatch.setenv("ACKGATE_CERT_FILE", str(cert))
        monkeypatch.setenv("ACKGATE_KEY_FILE", str(key))
        start(lambda message: None, server=f"https://{gateway.address}")
        call = gateway.accept().ready()
        call.deliver("a")
        assert call.outcome("a").HasField("ack")
    finally:
        gateway.stop()
