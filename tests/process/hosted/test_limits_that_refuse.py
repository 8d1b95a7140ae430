"""Where a limit leaves no way, status has the server's reason and the setting to change."""

import pytest
from harness import eventually, terminate
from harness.cluster import Cluster
from harness.nats_server import account
from hosting import (
    MIB,
    gateway_on,
    wait_refusal,
    with_tiers,
)

TOO_MANY_STREAMS = ("maximum number of streams reached", "max_streams")
TOO_MANY_CONSUMERS = ("maximum consumers limit reached", "max_consumers")

# The server's configuration, the stream's, the server's reason, and the setting.
REFUSALS = {
    "no stream for the registry": (account("max_streams: 1"), {}, *TOO_MANY_STREAMS),
    "no stream for the ledger": (account("max_streams: 4"), {}, *TOO_MANY_STREAMS),
    "no stream for dead letters": (account("max_streams: 5"), {}, *TOO_MANY_STREAMS),
    "the account's consumers": (account("max_consumers: 1"), {}, *TOO_MANY_CONSUMERS),
    "the source has reserved the account's quota": (
        account("max_file: 8MB"),
        {"max_bytes": 8 * MIB},
        "insufficient storage resources available",
        "max_bytes",
    ),
    "the source has reserved the server's store": (
        "jetstream { max_file_store: 8MB }\n" + account(),
        {"max_bytes": 8 * MIB},
        "insufficient storage resources available",
        "max_file_store",
    ),
    "memory alone": (
        account("max_file: 0, max_mem: 8MB"),
        {"storage": "memory"},
        "insufficient storage resources available",
        "max_file",
    ),
    "the server's connections": (
        "max_connections: 1\n" + account(),
        {},
        "maximum connections exceeded",
        "max_connections",
    ),
    "the account's connections": (
        account(limits="max_connections: 1"),
        {},
        "maximum account active connections exceeded",
        "max_connections",
    ),
    "subscriptions": (
        "max_subscriptions: 1\n" + account(),
        {},
        "maximum subscriptions exceeded",
        "max_subscriptions",
    ),
}


def add_other_consumer(orders) -> None:
    config = {"durable_name": "other", "ack_policy": "explicit"}
    orders.js.api("CONSUMER.CREATE.ORDERS.other", stream_name="ORDERS", config=config)


def assert_goes_on(gateway, orders) -> None:
    eventually(gateway.is_ready)
    gateway.wait_status(state="running", blocked_by=None, detail="")
    orders.publish(id="after")
    worker = gateway.worker(lambda _: terminate())
    gateway.wait_counts(dead=1, dead_letters=1)
    assert worker.ids == ["after"]


@pytest.mark.parametrize(("config", "stream", "reason", "setting"), REFUSALS.values(), ids=REFUSALS)
def test_status_names_the_limit_until_it_is_raised(rig, config, stream, reason, setting):
    server = rig.nats_server(config).start()
    js = rig.jetstream(server)
    add_other_consumer(js.stream("ORDERS").create(**stream))
    gateway = gateway_on(rig, server).start(ready=False)

    wait_refusal(gateway, reason, setting)

    server.reconfigure(account())
    assert_goes_on(gateway, js.stream("ORDERS").create(**stream))


def test_a_streams_consumers_are_taken(rig, nats, js):
    orders = js.stream("ORDERS").create(max_consumers=1)
    add_other_consumer(orders)
    gateway = gateway_on(rig, nats).start()

    assert wait_refusal(gateway, *TOO_MANY_CONSUMERS)["blocked_by"] == "consumer"

    orders.consumer("other").delete()
    assert_goes_on(gateway, orders)


def test_an_account_without_jetstream(rig):
    config = account().replace("accounts {", "accounts { OTHER { jetstream: enabled }\n")
    server = rig.nats_server(config.replace("jetstream {  }", "")).start()

    gateway = gateway_on(rig, server).start(ready=False)

    wait_refusal(gateway, "JetStream not enabled for account", "jetstream")


def test_replicas_that_are_set_to_a_tier_that_the_account_lacks(rig):
    cluster, js, login = with_tiers(rig, 3, R1={})
    orders = cluster.stream(num_replicas=1)
    gateway = gateway_on(rig, cluster, login | {"replicas": 3}).start(ready=False)

    wait_refusal(gateway, "no JetStream default or applicable tiered limit present", "replicas")

    assert js.streams() == [orders]


def test_max_ha_assets(rig):
    cluster = Cluster(rig, "jetstream { limits { max_ha_assets: 1 } }").start()
    orders = cluster.stream()
    # The leader learns how many assets a node has from that node's next report.
    eventually(lambda: not fits_another_stream(cluster))
    gateway = gateway_on(rig, cluster).start(ready=False)

    wait_refusal(gateway, "no suitable peers for placement", "max_ha_assets")

    assert cluster.js.streams() == [orders]


def fits_another_stream(cluster: Cluster) -> bool:
    try:
        cluster.js.stream("TRIAL").create(num_replicas=3).delete()
    except AssertionError:
        return False
    return True
