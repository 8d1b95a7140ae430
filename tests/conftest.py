"""Fixtures for every suite: the real binary against a real nats-server. Tests share nothing."""

from collections.abc import Callable, Iterator

import pytest

pytest.register_assert_rewrite("harness")

from harness import (  # noqa: E402 (it must be registered before it is imported)
    SUBSCRIPTION,
    Consumer,
    Gateway,
    JetStream,
    NatsServer,
    Proxy,
    Rig,
    Stream,
)

RIG = pytest.StashKey[Rig]()


@pytest.fixture
def rig(request, tmp_path) -> Iterator[Rig]:
    rig = request.node.stash[RIG] = Rig(tmp_path)
    try:
        yield rig
        rig.check()
    finally:
        rig.close()


@pytest.fixture
def nats(rig) -> NatsServer:
    return rig.nats_server().start()


@pytest.fixture
def js(rig, nats) -> JetStream:
    return rig.jetstream(nats)


@pytest.fixture
def orders(js) -> Stream:
    """The stream ORDERS, on `orders.>`."""
    return js.stream("ORDERS").create()


@pytest.fixture
def consumer(js) -> Consumer:
    """The consumer that the gateway makes for the subscription of `serve`."""
    return js.stream("ORDERS").consumer(f"ackgate_{SUBSCRIPTION}")


@pytest.fixture
def proxy(rig, nats) -> Proxy:
    """In a test that asks for this, the gateways of `serve` reach NATS through it."""
    return rig.proxy(nats)


@pytest.fixture
def serve(request, rig, nats) -> Callable[..., Gateway]:
    """Starts a gateway with one subscription to ORDERS. Its settings are the keywords."""

    def serve(**settings) -> Gateway:
        via = request.getfixturevalue("proxy") if "proxy" in request.fixturenames else nats
        subscriptions = {SUBSCRIPTION: {"stream": "ORDERS", **settings}}
        return rig.gateway(via, {"subscriptions": subscriptions}).start()

    return serve


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and RIG in item.stash:
        report.sections.extend(item.stash[RIG].evidence())
    return report
