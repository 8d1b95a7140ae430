"""A publisher and workers on the Python SDK, and a record of what should run and what did."""

import contextlib
import itertools
import json
import random
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import PATIENCE, Stream, eventually
from harness.sdk import Network
from service import Replica

from ackgate import Defer, Message, Terminate, Worker

NAMES = ("billing", "mail", "search", "shipping")
SUBSCRIPTIONS = {
    name: {"stream": "ORDERS", "subjects": [f"orders.{name}"], "id": "json:/id"} for name in NAMES
}
# More than one part of a dead letter holds.
LARGE = 700_000
# Seconds between live messages.
GAP = 0.025


class Traffic:
    """A handler terminates a live message whose id starts with `bad`, and acks all else."""

    def __init__(self, orders: Stream) -> None:
        self._orders = orders
        self._numbers = itertools.count(1)
        self._quiet = threading.Event()
        # By id: the subscription and the payload.
        self._published: dict[str, tuple[str, bytes]] = {}
        self._copies: Counter[str] = Counter()
        self._redriven: list[str] = []
        # Each call of a handler that did its work: the id, and whether a repair asked for it.
        self._runs: list[tuple[str, bool]] = []
        self._damaged: list[str] = []
        # A repair's message with one of these ids is deferred, which keeps its repair running.
        self.held: set[str] = set()

    def payload(self, id: str) -> bytes:
        return self._published[id][1]

    def publish(self, name: str, kind: str, size: int = 0) -> str:
        """Returns the id."""
        id = f"{kind}-{next(self._numbers)}"
        payload = json.dumps({"id": id, "filler": random.randbytes(size // 2).hex()}).encode()
        self._published[id] = (name, payload)
        self._orders.publish(payload, subject=f"orders.{name}")
        return id

    def dead_letters(self, via: Replica, name: str, count: int = 1, size: int = 0) -> list[str]:
        """Makes new ones, and returns their ids."""
        ids = [self.publish(name, "bad", size) for _ in range(count)]
        eventually(lambda: via.dead_ids(name) >= set(ids))
        return ids

    def redrive(self, via: Replica, name: str, ids: list[str], *flags: object) -> str:
        """Returns the repair's id."""
        self._redriven += ids
        chosen = [word for id in ids for word in ("--id", id)]
        return via.cli_json("dead", "redrive", name, *chosen, *flags, "--yes")[0]["id"]

    def wait_flowing(self) -> None:
        """Waits until each subscription has run a message that is published from now on."""
        runs = {(self.publish(name, "good"), False) for name in NAMES}
        eventually(lambda: runs - set(self._runs), lambda missing: not missing)

    def finish(self, via: Replica) -> None:
        """Stops publishing, and asserts that each message has run exactly once, and was whole."""
        self._quiet.set()
        self._publisher.result()
        for name in NAMES:
            ids = [id for id, (to, _) in self._published.items() if to == name]
            dead = sum(id.startswith("bad") for id in ids)
            via.wait_counts(
                name, succeeded=len(ids) - dead, dead=dead, duplicate=self._copies[name]
            )
            # An ack that was lost with its replica is made good after the consumer's ack wait.
            self._orders.consumer(f"ackgate_{name}").wait_settled(timeout=30 + PATIENCE)
            assert via.status(name)["state"] == "running"
        due = Counter([(id, False) for id in self._published] + [(x, True) for x in self._redriven])
        ran = Counter(self._runs)
        assert not due - ran, "these never ran"
        assert not ran - due, "these ran twice"
        assert self._damaged == []

    @contextlib.contextmanager
    def running(self, *replicas: Replica) -> Iterator["Traffic"]:
        """The workers reach whichever of these replicas listen, as through a load balancer."""
        with contextlib.closing(Network(*replicas)) as network, ThreadPoolExecutor(3) as threads:
            workers = [self._worker(network.address) for _ in range(2)]
            working = [threads.submit(worker.run) for worker in workers]
            self._publisher = threads.submit(self._publish_steadily)
            try:
                yield self
            finally:
                self._quiet.set()
                for worker in workers:
                    worker.stop()
            for each in working:
                each.result()

    def _publish_steadily(self) -> None:
        """One in ten is a copy of an id of any age, which must not run."""
        good: list[str] = []
        for name in itertools.cycle(NAMES):
            if self._quiet.wait(GAP):
                return
            good.append(self.publish(name, "good"))
            if len(good) % 10 == 0:
                to, payload = self._published[random.choice(good)]
                self._orders.publish(payload, subject=f"orders.{to}")
                self._copies[to] += 1

    def _worker(self, address: str) -> Worker:
        plain = {"token": "", "ca_file": "", "cert_file": "", "key_file": ""}
        worker = Worker(address, **plain, heartbeat_interval=1, reattach_grace=60, drain_timeout=2)
        for name in NAMES:
            worker.handler(name, concurrency=8)(self._handle)
        return worker

    def _handle(self, message: Message) -> None:
        if message.repair_id and message.id in self.held:
            raise Defer(0.5)
        self._runs.append((message.id, bool(message.repair_id)))
        if message.payload != self.payload(message.id):
            self._damaged.append(message.id)
        # So that every change of owner meets running work.
        time.sleep(random.uniform(0, 0.3))
        if message.id.startswith("bad") and not message.repair_id:
            raise Terminate("it is bad")
