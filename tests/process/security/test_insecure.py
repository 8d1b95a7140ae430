"""Listening beyond loopback. The tests themselves connect over loopback alone."""

import pytest
from harness import eventually
from harness.gateway import binary, to_toml
from harness.ports import HOST
from harness.security import BILLING, ROOT, assert_flows, secure_gateway, token


@pytest.fixture(params=["listen", "http_listen"])
def key(request) -> str:
    return request.param


@pytest.fixture
def gateway(rig, nats, orders, key):
    """Unstarted. In its file, `key` is an address of every interface."""
    gateway = secure_gateway(rig, nats, {"subscriptions": BILLING, "nats": {"url": nats.url}})
    gateway.config |= {"listen": gateway.address, "http_listen": gateway.http_address}
    gateway.config["advertise"] = gateway.address
    gateway.config[key] = gateway.config[key].replace(HOST, "0.0.0.0")
    return gateway


def spawn(gateway, *flags: str) -> None:
    (gateway.folder / "my.toml").write_text(to_toml(gateway.config))
    gateway.spawn(binary(), "serve", "--config", "my.toml", "--log-format", "json", *flags)


def start(gateway, *flags: str) -> None:
    spawn(gateway, *flags)
    eventually(lambda: gateway.check_alive() or gateway.logged("listening"))
    eventually(gateway.is_ready)


def test_it_is_refused_with_no_tokens(js, gateway, key):
    spawn(gateway)
    assert gateway.wait() == 1
    assert all(word in gateway.output() for word in (f"`{key}`", "token", "--insecure"))
    assert [stream.name for stream in js.streams()] == ["ORDERS"]


def test_it_is_refused_when_a_flag_asks_for_it(gateway, key):
    wide = gateway.config[key]
    gateway.config[key] = wide.replace("0.0.0.0", HOST)
    spawn(gateway, f"--{key.replace('_', '-')}", wide)
    assert gateway.wait() == 1
    assert "--insecure" in gateway.output()


def test_an_empty_table_of_tokens_is_no_token(gateway):
    gateway.config["tokens"] = {}
    spawn(gateway)
    assert gateway.wait() == 1


def test_insecure_allows_it(gateway):
    start(gateway, "--insecure")
    assert_flows(gateway)


@pytest.mark.parametrize("flags", [(), ("--insecure",)], ids=["plain", "insecure"])
def test_a_token_allows_it_and_is_always_asked_for(gateway, flags):
    gateway.config["tokens"], gateway.client = {"root": token("root")}, {"token": ROOT}
    start(gateway, *flags)
    assert "token" in gateway.seen_by(token=None).refusal("status")
    assert_flows(gateway)
