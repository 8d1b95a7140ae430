"""What `make bench-growth` measures: each thing at its usual size, and at ten times that."""

import contextlib
import signal
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from harness import eventually

from . import programs, usage
from .meter import Meter, Run, StatusMeter, check_counts
from .pairs import NAME, interleave, tell
from .programs import Program
from .rows import SLOTS, WORKER
from .stage import PATIENCE, Service, Setup, Stage, stage

# The usual sizes.
SIZES = {
    "ids": 1_000_000,
    "keys": 1_000_000,
    "waiting": 2_000,
    "workers": 100,
    "subscriptions": 20,
    "backlog": 100_000,
}
# Messages in a timed run.
COUNT = 300_000
WARM_UP = 0.2
WORKER_SLOTS = 10
SUBSCRIPTION_SLOTS = 100
STALL_SECONDS = 15

# By size: `runs`, and what else a measure finds.
Measure = dict[int, dict[str, Any]]


@dataclass(frozen=True)
class Growth:
    on: Stage
    rounds: int
    scale: float

    @property
    def count(self) -> int:
        return self.scaled(COUNT)

    def scaled(self, number: int) -> int:
        return max(1, int(number * self.scale))

    def sizes(self, name: str) -> tuple[int, int]:
        return self.scaled(SIZES[name]), 10 * self.scaled(SIZES[name])

    def fill(self, total: int) -> None:
        """The fields `cycle0` and `cycle1` go round the two numbers of keys."""
        self.on.fill(total, cycles=self.sizes("keys"))

    def compare(self, name: str, run: Callable[[int], Run]) -> Measure:
        found: Measure = {size: {"runs": []} for size in self.sizes(name)}
        for size in interleave(self.sizes(name), self.rounds):
            found[size]["runs"].append(run(size))
            tell(f"{name} {size:,}", found[size]["runs"][-1])
        return found

    def ids(self) -> Measure:
        return self._ledgers("ids", [{"dedupe_max_ids": size} for size in self.sizes("ids")])

    def keys(self) -> Measure:
        """With few ids, so that the memory is that of the keys."""
        table = {"version": "json:/version", "dedupe_max_ids": 1000, "max_keys": 20_000_000}
        return self._ledgers("keys", [table | {"key": f"json:/cycle{n}"} for n in range(2)])

    def _ledgers(self, name: str, tables: list[dict[str, Any]]) -> Measure:
        with contextlib.ExitStack() as stack:
            ledgers = {}
            for size, table in zip(self.sizes(name), tables, strict=True):
                service = stack.enter_context(self.on.service({NAME: table}))
                ledgers[size] = Ledger(self, service, "dedupe_ids" if name == "ids" else "keys")
                ledgers[size].grow(size)
            found = self.compare(name, lambda size: ledgers[size].work(self.count))
            for size, ledger in ledgers.items():
                found[size] |= ledger.examine()
            return found

    def waiting(self) -> Measure:
        """The worker defers so many messages for an hour, and handles those behind them."""

        def run(size: int) -> Run:
            table = {"max_waiting": 25_000, "start": self._last(size + self.count)}
            with self.on.service({NAME: table}) as service:
                result = self._work(service, WORKER, [NAME], self.count, defer=size)
                service.gateways[0].wait_status(NAME, waiting=size, open=size)
                return result

        return self.compare("waiting", run)

    def workers(self) -> Measure:
        def run(size: int) -> Run:
            table = {"max_in_flight": 10_000, "start": self._last(self.count)}
            with self.on.service({NAME: table}) as service:
                worker = Program("rust", "worker", WORKER_SLOTS)
                return self._work(service, worker, [NAME] * size, self.count)

        return self.compare("workers", run)

    def subscriptions(self) -> Measure:
        """All are busy, and share the same number of messages."""

        def run(size: int) -> Run:
            each = 2 * self.count // size
            tables = {f"s{number}": {"start": self._last(each)} for number in range(size)}
            with self.on.service(tables) as service:
                worker = Program("rust", "worker", SUBSCRIPTION_SLOTS)
                return self._work(service, worker, list(tables), each * size)

        return self.compare("subscriptions", run)

    def backlog(self) -> Measure:
        """A worker takes what it may and answers nothing. Afterwards another handles it all."""
        found: Measure = {}
        for size in self.sizes("backlog"):
            with self.on.service({NAME: {"start": self._last(size)}}) as service:
                (gateway,) = service.gateways
                stalled = self.on.rig.process("stalled")
                stalled.spawn(*WORKER.command(gateway.address, [NAME], size, stall=True))
                gateway.wait_status(NAME, in_flight=SLOTS)
                resident = []
                for _ in range(max(2, self.scaled(STALL_SECONDS))):
                    time.sleep(1)
                    resident.append(usage.resident_mib(gateway))
                stalled.kill()
                self._work(service, WORKER, [NAME], size)
                found[size] = {"resident_mib": resident}
        return found

    def _last(self, count: int) -> int:
        """The sequence that leaves `count` messages to read."""
        self.fill(count)
        return self.on.published - count + 1

    def _work(
        self, service: Service, worker: Program, names: list[str], count: int, **more: Any
    ) -> Run:
        meter = (
            StatusMeter(self.on, service, "succeeded", count)
            if "defer" in more
            else Meter(self.on, list(service.consumers.values()), count, service)
        )
        meter.worker.spawn(*worker.command(service.gateways[0].address, names, count, **more))
        result = meter.time(count, WARM_UP)
        meter.finish(count)
        check_counts(service, count)
        return result


@dataclass
class Ledger:
    """A subscription that reads the stream in parts, and keeps an entry for each message."""

    growth: Growth
    service: Service
    # The field of its status that counts the entries.
    counted_in: str
    size: int = 0
    handled: int = 0
    # The gateway's memory and its entries when it had only just got going.
    _empty: tuple[float, int] = (0, 0)
    _found: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        (self._gateway,) = self.service.gateways
        (self._stream,) = self.growth.on.js.streams(f"{self.service.prefix}_ledger")

    def grow(self, size: int) -> None:
        self.size = size
        self.work(min(size // 2, 50_000))
        self._empty = usage.resident_mib(self._gateway), self.handled
        meter, count = self._start(size - self.handled), size - self.handled
        meter.wait(count)
        self._found["growing_pause_ms"] = _longest(self._finish(meter, count))
        self._check_size()

    def work(self, count: int) -> Run:
        meter = self._start(count)
        result = meter.time(count, WARM_UP)
        self._finish(meter, count)
        return result

    def examine(self) -> dict[str, Any]:
        resident = usage.resident_mib(self._gateway)
        self._found["ledger_mib"] = self._stream.state()["bytes"] / 2**20
        self._found["takeover_seconds"] = [self._take_over() for _ in range(self.growth.rounds)]
        self._found["compaction_pause_ms"] = eventually(self._compact, timeout=10 * PATIENCE)[0]
        self._check_size()
        resident = max(resident, usage.resident_mib(self._gateway))
        added = (resident - self._empty[0]) * 2**20 / (self.size - self._empty[1])
        return self._found | {"bytes_each": added, "resident_mib": resident}

    def _take_over(self) -> float:
        """From the start of a new process, which does not wait for the old one's claim to lapse."""
        loads = len(self._gateway.logged("took ownership"))
        self._gateway.kill()
        began = time.monotonic()
        self._gateway.start(ready=False)
        while len(self._gateway.logged("took ownership")) == loads:
            if time.monotonic() - began > PATIENCE:
                raise RuntimeError("the ledger was not loaded")
            time.sleep(0.01)
        took = time.monotonic() - began
        self._check_size()
        return took

    def _compact(self) -> list[float]:
        """Works until a compaction has begun and ended. Returns the longest pause, if one has."""
        most = max(self.size // 2, 2 * self.growth.count)
        meter, last = self._start(most), self._stream.state()["last_seq"]
        compacted = False
        while not compacted and not programs.last_report(meter.worker):
            time.sleep(0.1)
            compacted = self._stream.state()["first_seq"] > last
        # The purge that ends it takes the server a while.
        time.sleep(0.5)
        meter.worker.signal(signal.SIGUSR1)
        count = eventually(lambda: programs.last_report(meter.worker))["handled"]
        meter.wait(count)
        pause = _longest(self._finish(meter, count))
        return [pause] if compacted else []

    def _start(self, count: int) -> Meter:
        self.growth.fill(self.handled + count)
        on, consumer = self.growth.on, self.service.consumers[NAME]
        meter = Meter(on, [consumer], on.published - self.handled, self.service)
        more = {"leave_the_rest": True, "gaps": True}
        meter.worker.spawn(*WORKER.command(self._gateway.address, [NAME], count, **more))
        return meter

    def _finish(self, meter: Meter, count: int) -> dict[str, Any]:
        report = meter.finish(count)
        self.handled += count
        check_counts(self.service, self.handled)
        return report

    def _check_size(self) -> None:
        self._gateway.wait_status(NAME, PATIENCE, **{self.counted_in: self.size})


def _longest(report: dict[str, Any]) -> float:
    """In milliseconds. The worker leaves out pauses under 2 ms."""
    return float(max((end - start for start, end in report["gaps"]), default=2000)) / 1000


def measure(names: Collection[str], rounds: int, scale: float) -> dict[str, Measure]:
    with stage(Setup()) as on:
        growth = Growth(on, rounds, scale)
        return {name: getattr(growth, name)() for name in SIZES if name in names}
