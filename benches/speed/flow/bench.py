"""What the rows share: the Go programs of benches/go/flow, timed runs, and the findings."""

import contextlib
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from harness.process import Process

from .. import programs, tables
from ..meter import StatusMeter, check_counts
from ..pairs import NAME, interleave, tell
from ..rows import SLOTS
from ..stage import Service, Stage

MILLION = 1_000_000
# Messages in a timed run of live traffic.
LIVE = 200_000
WARM_UP = 0.2
BY_TENANT = {"tenant": "header:Tenant"}


@dataclass(frozen=True)
class Bench:
    on: Stage
    wanted: Collection[str]
    rounds: int
    scale: float
    found: dict[str, list[dict[str, Any]]]

    def scaled(self, number: int) -> int:
        return max(1, int(number * self.scale))

    def note(self, row: str, what: str, value: float, **aim: float) -> None:
        """`aim` is `least`, `most` or `under`, or nothing for a figure that only informs."""
        if row in self.wanted:
            finding = {"what": what, "value": value} | aim
            self.found.setdefault(row, []).append(finding)
            print(*tables.flow_cells(row, finding), sep="  ", file=sys.stderr)

    def publisher(self, count: int, subject: str = "bench.new", **more: Any) -> Process:
        on, process = self.on, self.on.rig.process("publisher")
        first, on.published = on.published + 1, on.published + count
        more |= {"url": on.nats.url, "subject": subject, "bytes": on.setup.payload_bytes}
        process.spawn(*programs.flow("publisher", first=first, count=count, **more))
        return process

    def fill(self, count: int, **more: Any) -> int:
        """Publishes so many more messages, and returns the sequence of the first."""
        first = self.on.published + 1
        self.on.wait_filled(self.publisher(count, **more))
        return first

    @contextlib.contextmanager
    def service(self, size: int, start: int | None = None, **table: Any) -> Iterator[Service]:
        """With room for twice `size` to wait. By default it starts at the next message."""
        table |= {"max_waiting": 2 * size, "start": start or self.on.published + 1}
        with self.on.service({NAME: table}) as service:
            yield service

    def worker(self, service: Service, process: Process | None = None, **more: Any) -> Process:
        process = process or self.on.rig.process("worker")
        fields = {"address": service.gateways[-1].address, "name": NAME, "slots": SLOTS} | more
        process.spawn(*programs.flow("worker", **fields))
        return process

    def work(self, title: str, service: Service, count: int, warm_up: float = WARM_UP) -> float:
        """Messages a second, while a new worker handles all `count` that are there to be run."""
        before = service.gateways[0].status(NAME)["succeeded"]
        meter = StatusMeter(self.on, service, "succeeded", count)
        self.worker(service, meter.worker)
        run = meter.time(count, warm_up)
        stop(meter.worker, count)
        check_counts(service, before + count)
        tell(title, run)
        return run["per_second"]

    def live_rates(self, services: dict[str, Service]) -> dict[str, float]:
        """The median of each. In each round they take turns at the same new messages."""
        rates: dict[str, list[float]] = {title: [] for title in services}
        for turn, title in enumerate(interleave(list(services), self.rounds)):
            if turn % len(services) == 0:
                self.fill(self.scaled(LIVE))
            rates[title].append(self.work(title, services[title], self.scaled(LIVE)))
        return {title: median(found) for title, found in rates.items()}


def stop(worker: Process, calls: int | None = None) -> dict[str, Any]:
    """Drains the worker and returns its report. Its handler must have run `calls` times."""
    if code := worker.terminate():
        raise RuntimeError(f"the worker exited with {code}")
    report = programs.last_report(worker)
    if calls is not None and report["handled"] != calls:
        raise RuntimeError(f"the handler ran {report['handled']} times for {calls} messages")
    return report
