"""Three nats-servers as one JetStream cluster."""

import contextlib
import http.client
import json

from .jetstream import Consumer, JetStream, Stream
from .nats_server import NatsServer
from .ports import HOST
from .rig import Rig
from .waiting import PATIENCE, eventually

# Seconds. An election can take several rounds of up to nine seconds.
ELECTION = 60.0


class Cluster:
    """The rig owns its `nodes`. `config` is added to the configuration file of each.

    It stands in for a server in `Rig.gateway`. `js` is a client of the first node.
    """

    def __init__(self, rig: Rig, config: str = "", size: int = 3, name: str = "test") -> None:
        self.name = name
        route_ports = [rig.ports.claim() for _ in range(size)]
        routes = ", ".join(f'"nats://{HOST}:{port}"' for port in route_ports)
        self._monitors: dict[NatsServer, str] = {}
        for port in route_ports:
            monitor = f"{HOST}:{rig.ports.claim()}"
            node = rig.nats_server(
                f'http: "{monitor}"\n'
                f'cluster {{ name: "{name}", listen: "{HOST}:{port}", routes: [{routes}] }}\n'
                + config
            )
            self._monitors[node] = monitor
        self.nodes = list(self._monitors)
        self.urls = [node.url for node in self.nodes]
        self.url = ",".join(self.urls)
        self.js: JetStream = rig.jetstream(self.nodes[0])

    def start(self, *joined: "Cluster") -> "Cluster":
        """Starts the nodes that are down, and returns once a stream can be placed on all.

        `joined` are the other clusters of a supercluster, which start with it.
        """
        for node in (node for cluster in (self, *joined) for node in cluster.nodes):
            if not node.running:
                node.start()
        eventually(lambda: self.is_whole(*joined), timeout=ELECTION)
        return self

    def is_whole(self, *joined: "Cluster") -> bool:
        """Asks the monitoring ports, because JetStream's API is silent while it has no leader."""
        nodes = {node: cluster for cluster in (self, *joined) for node in cluster.nodes}
        views = [of.monitor(node, "/jsz").get("meta_cluster", {}) for node, of in nodes.items()]
        leaders = {view.get("leader") for view in views}
        followers = [peer for view in views for peer in view.get("replicas", [])]
        current = {peer["name"] for peer in followers if peer["current"]}
        return len(leaders) == 1 and leaders | current == {node.folder.name for node in nodes}

    def monitor(self, node: NatsServer, path: str) -> dict:
        connection = http.client.HTTPConnection(self._monitors[node], timeout=PATIENCE)
        with contextlib.closing(connection):
            connection.request("GET", path)
            return json.load(connection.getresponse())

    def stream(self, name: str = "ORDERS", **config) -> Stream:
        """Creates a stream with a replica on every node."""
        config = {"num_replicas": len(self.nodes)} | config
        # The leader hears of a node's free space a moment after it has joined.
        return eventually(lambda: self.js.stream(name).create(**config))

    def leader(self, of: Stream | Consumer) -> NatsServer:
        """Waits until one of the running nodes leads it, and says so itself."""
        stream = of.stream if isinstance(of, Consumer) else of

        def leads(node: NatsServer) -> bool:
            accounts = self.monitor(node, "/jsz?consumers=true").get("account_details", [])
            found = [s for a in accounts for s in a.get("stream_detail", [])]
            found = [s for s in found if s["name"] == stream.name]
            if isinstance(of, Consumer):
                found = [c for s in found for c in s.get("consumer_detail", [])]
                found = [c for c in found if c["name"] == of.name]
            return any(f.get("cluster", {}).get("leader") == node.folder.name for f in found)

        def leaders() -> list[NatsServer]:
            return [node for node in self.nodes if node.running and leads(node)]

        return eventually(leaders, lambda found: len(found) == 1, timeout=ELECTION)[0]

    def step_down(self, of: Stream | Consumer) -> NatsServer:
        """Moves its leadership to another node, which is returned."""
        if isinstance(of, Consumer):
            path = f"CONSUMER.LEADER.STEPDOWN.{of.stream.name}.{of.name}"
        else:
            path = f"STREAM.LEADER.STEPDOWN.{of.name}"
        before = self.leader(of)

        def moved() -> NatsServer | None:
            if (now := self.leader(of)) is not before:
                return now
            self.js.api(path)
            return eventually(lambda: self.leader(of), lambda now: now is not before, timeout=10)

        return eventually(moved, timeout=ELECTION)
