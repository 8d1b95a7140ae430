"""The gateway's own TLS files change while it runs."""

import shutil
import ssl
from pathlib import Path

import pytest
from harness import ack, eventually
from harness.certificates import Authority
from harness.security import BILLING, assert_flows, forwarder, https_get, secure_gateway

USED = "the TLS files have changed, and new connections use them"
KEPT = "the TLS files have changed and cannot be used; keeping the earlier ones"


@pytest.fixture
def files(tmp_path) -> dict[str, str]:
    keys = ("cert_file", "key_file", "ca_file", "client_ca_file")
    return {key: str(tmp_path / key) for key in keys}


def install(files: dict, authority: Authority) -> dict:
    """Writes the gateway's files, and returns those of a client."""
    trust = {"ca_file": authority.ca_file}
    for key, path in (
        authority.issue().files | trust | {"client_ca_file": authority.ca_file}
    ).items():
        shutil.copy(path, files[key])
    return authority.issue().files | trust


def test_new_files_are_used_by_both_servers_and_between_replicas(
    rig, nats, orders, tmp_path, files
):
    old = install(files, Authority(tmp_path, "old"))
    owner = secure_gateway(rig, nats, {"tls": files, "subscriptions": BILLING}, **old).start()
    other = forwarder(rig, nats, owner)
    worker = other.worker(lambda _: ack())
    other.wait_status(workers=1)

    new = install(files, Authority(tmp_path, "new"))
    eventually(lambda: owner.logged(USED) and other.logged(USED))

    orders.publish()
    worker.take()
    other.wait_counts(succeeded=1)
    worker.leave()
    assert_flows(other.seen_by(**new))
    context = ssl.create_default_context(cafile=new["ca_file"])
    assert https_get(other.http_address, "/healthz", context)[0] == 200
    assert "certificate" in other.refusal("status").lower()
    assert other.seen_by(ca_file=new["ca_file"]).refusal("status")


def test_a_pair_that_is_half_written_keeps_the_old_one(rig, nats, orders, tmp_path, files):
    authority = Authority(tmp_path, "ours")
    client = install(files, authority)
    gateway = secure_gateway(rig, nats, {"tls": files, "subscriptions": BILLING}, **client).start()
    renewed = authority.issue()
    key = Path(renewed.key_file).read_text()

    shutil.copy(renewed.cert_file, files["cert_file"])
    assert "does not go with" in eventually(lambda: gateway.logged(KEPT))[0]["error"]
    Path(files["key_file"]).write_text(key[:100])
    eventually(lambda: len(gateway.logged(KEPT)) == 2)
    assert_flows(gateway)
    assert key.splitlines()[1] not in gateway.output()

    Path(files["key_file"]).write_text(key)
    eventually(lambda: gateway.logged(USED))
    host, port = gateway.http_address.split(":")
    assert ssl.get_server_certificate((host, int(port))) == Path(renewed.cert_file).read_text()
