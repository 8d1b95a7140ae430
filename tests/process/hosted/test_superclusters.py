"""Two clusters that are joined by gateways. Ackgate is connected to the west."""

import pytest
from harness import eventually
from harness.cluster import Cluster
from harness.ports import HOST
from hosting import as_in_the_manual, assert_works, gateway_on, own_streams, wait_refusal

OF_THE_SUBSCRIPTION = ("ledger", "dead")


@pytest.fixture
def clusters(rig) -> tuple[Cluster, Cluster]:
    both = Cluster(rig, name="east"), Cluster(rig, name="west")
    addresses = {node: f"{HOST}:{rig.ports.claim()}" for one in both for node in one.nodes}
    remotes = ", ".join(
        f'{{ name: {one.name}, url: "nats://{addresses[one.nodes[0]]}" }}' for one in both
    )
    for one in both:
        for node in one.nodes:
            node.config += (
                f'gateway {{ name: {one.name}, listen: "{addresses[node]}"\n'
                f"gateways: [{remotes}] }}\nserver_tags: [ssd, in-{one.name}]"
            )
    both[0].start(both[1])
    return both


def places(cluster: Cluster) -> dict[str, str]:
    return {kind: info["cluster"]["name"] for kind, info in own_streams(cluster.js).items()}


@pytest.mark.parametrize("placement", [None, {"tags": ["in-east"]}], ids=["none", "by a tag"])
def test_a_subscriptions_streams_lie_with_their_source(rig, clusters, placement):
    east, west = clusters
    orders = east.stream(placement=placement)

    assert_works(gateway_on(rig, west).start(), orders)

    assert [places(east)[kind] for kind in OF_THE_SUBSCRIPTION] == ["east", "east"]
    if placement:
        assert own_streams(east.js)["ledger"]["config"]["placement"]["tags"] == ["in-east"]


def test_the_placement_can_be_set_and_one_that_fits_no_server_is_named(rig, clusters):
    east, west = clusters
    orders = west.stream()
    gateway = gateway_on(rig, west, {"placement": {"tags": ["tape"]}}).start(ready=False)

    wait_refusal(gateway, "tags not matched", "placement")

    gateway.config = as_in_the_manual("placement =")
    assert_works(gateway.restart(), orders)
    found = eventually(lambda: places(east), lambda found: "reserve" in found)
    assert set(found.values()) == {"east"}
