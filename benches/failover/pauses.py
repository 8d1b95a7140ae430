"""The longest time in which no worker handles a message, through deploys and crashes."""

import contextlib
import itertools
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from harness import SUBSCRIPTION, Rig, Stream, eventually
from harness.cluster import Cluster
from harness.sdk import Network

from . import worker

WORKERS = 2
# Messages a second, in batches of BATCH.
RATE = 500
BATCH = 5
# Seconds.
BETWEEN_STEPS = 3.0
LONGEST_ROUND = 120.0
PAYLOAD = b"x" * 256


class Bench:
    def __init__(self, rig: Rig, ids: int) -> None:
        cluster = Cluster(rig).start()
        self.stream: Stream = cluster.stream()
        settings = {"stream": self.stream.name, "dedupe_max_ids": max(ids, 1_000_000)}
        config = {"subscriptions": {SUBSCRIPTION: settings}}
        self.gateways = [rig.gateway(node, config) for node in cluster.nodes]
        for gateway in self.gateways:
            gateway.nats_url = cluster.url
            gateway.start()
        self.workers = [rig.process("worker") for _ in range(WORKERS)]
        self._ids = itertools.count()

    def publish(self, count: int) -> None:
        ids = itertools.islice(self._ids, count)
        self.stream.publish_all(self.stream.message(PAYLOAD, id=f"id-{id}") for id in ids)

    def fill(self, ids: int) -> None:
        self.publish(ids)
        self.gateways[0].wait_status(timeout=60 + ids / 1000, succeeded=ids, dedupe_ids=ids)

    @contextlib.contextmanager
    def traffic(self, at_most: float) -> Iterator[None]:
        over = threading.Event()

        def publish() -> None:
            started = time.monotonic()
            for batch in range(int(at_most * RATE / BATCH)):
                if over.wait(max(0, started + batch * BATCH / RATE - time.monotonic())):
                    return
                self.publish(BATCH)
            raise TimeoutError("the rounds have outlasted their traffic")

        with ThreadPoolExecutor(1) as pool:
            publishing = pool.submit(publish)
            try:
                yield
            finally:
                over.set()
            publishing.result()

    def longest_pause(self, disturb: Callable[[], None]) -> float:
        self._wait_for_work()
        began = time.monotonic()
        disturb()
        self._wait_for_work()
        gaps = itertools.pairwise(self._handled())
        return max(after - before for before, after in gaps if after > began)

    def rest(self) -> None:
        time.sleep(BETWEEN_STEPS)

    def deploy(self) -> None:
        for gateway in self.gateways:
            if code := gateway.terminate():
                raise RuntimeError(f"a replica exited with {code} on SIGTERM")
            gateway.start()
            self.rest()

    def crash(self) -> None:
        """The owner stays away until another has taken over. Its restart would be quicker."""
        address = self.gateways[0].status()["owner"]
        (owner,) = (gateway for gateway in self.gateways if gateway.address == address)
        owner.kill()
        # Workers may still be at what they were given before.
        time.sleep(1)
        self._wait_for_work()
        owner.start()
        self.rest()

    def _handled(self) -> list[float]:
        logs = ((process.folder / worker.HANDLED).read_text() for process in self.workers)
        return sorted(float(line) for log in logs for line in log.split("\n")[:-1])

    def _wait_for_work(self) -> None:
        now = time.time()
        logs = [process.folder / worker.HANDLED for process in self.workers]
        eventually(lambda: any(log.stat().st_mtime > now for log in logs), timeout=LONGEST_ROUND)


def measure(rig: Rig, ids: int, rounds: int) -> None:
    bench = Bench(rig, ids)
    with contextlib.closing(Network(*bench.gateways)) as balancer:
        for process in bench.workers:
            process.spawn(sys.executable, worker.__file__, balancer.address, SUBSCRIPTION)
        bench.gateways[0].wait_status(workers=WORKERS)
        bench.fill(ids)
        print(
            f"The longest pause in each of {rounds} rounds, in seconds: {ids:,} done ids, {RATE}"
            f" messages a second, 3 replicas, {WORKERS} workers, 3 NATS nodes"
        )
        cases = {
            "undisturbed": bench.rest,
            "rolling deploy": bench.deploy,
            "kill -9 of the owner": bench.crash,
        }
        with bench.traffic(at_most=len(cases) * rounds * LONGEST_ROUND):
            for name, disturb in cases.items():
                pauses = [bench.longest_pause(disturb) for _ in range(rounds)]
                median, each = statistics.median(pauses), " ".join(f"{p:.2f}" for p in pauses)
                print(f"  {name:22}median {median:.2f}  worst {max(pauses):.2f}  ({each})")
