"""How exact a `rate` is over three workers, and what a breaker spares a provider that is down."""

import math
import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from harness import eventually
from harness.process import Process

from ..stage import PATIENCE, Service
from .bench import Bench, stop

WORKERS = 3
# A bound holds for deliveries as they are sent. Their time in transit varies by up to so much.
TRANSIT_MS = 10


@dataclass(frozen=True)
class Rate:
    count: int
    unit: str = "s"

    def __str__(self) -> str:
        return f"{self.count}/{self.unit}"

    @property
    def name(self) -> str:
        """Of its subscription."""
        return f"rate-{self.count}{self.unit}"

    @property
    def per_second(self) -> float:
        return self.count / {"s": 1, "m": 60}[self.unit]

    @property
    def burst(self) -> int:
        """The default."""
        return max(1, int(self.per_second / 10))

    def ms_ahead(self, starts: list[float]) -> float:
        """The most by which any run of these sorted calls was shorter than the bound allows."""
        most, lowest = 0.0, math.inf
        for number, start in enumerate(starts):
            lead = number / self.per_second - (start - starts[0])
            lowest = min(lowest, lead)
            most = max(most, lead - lowest - (self.burst - 1) / self.per_second)
        return 1000 * most


# These run one at a time, for so many seconds.
FAST, FAST_SECONDS = (Rate(20_000), Rate(1000)), 10
# These leave the machine nearly idle, so they run at the same time as each other and the outage.
SLOW, SLOW_SECONDS = (Rate(100), Rate(10), Rate(1), Rate(1, "m")), 180

OUTAGE = "outage"
OUTAGE_SECONDS = 180
# Seconds of orders before the outage, and after it.
MARGIN = 5
ORDERS_PER_SECOND = 20
PROVIDER = Rate(100)
PROVIDER_MS = 20


def measure(bench: Bench) -> None:
    slow = {}
    if "rate" in bench.wanted:
        for rate in FAST:
            counts = _counts((rate,), FAST_SECONDS * bench.scale)
            with bench.on.service(_fill(bench, counts)) as service:
                workers = _start(bench, service, counts)[rate]
                _judge_rate(bench, service, rate, counts[rate], workers)
        slow = _counts(SLOW, SLOW_SECONDS * bench.scale)
    tables = _fill(bench, slow)
    if OUTAGE in bench.wanted:
        limits = {"rate": str(PROVIDER), "breaker": True, "max_attempts": 5}
        tables[OUTAGE] = {"subjects": [f"bench.{OUTAGE}"]} | limits
    with bench.on.service(tables) as service:
        running = _start(bench, service, slow)
        if OUTAGE in bench.wanted:
            _outage(bench, service)
        for rate, workers in running.items():
            _judge_rate(bench, service, rate, slow[rate], workers)


def _counts(rates: tuple[Rate, ...], seconds: float) -> dict[Rate, int]:
    """The messages that take so long. A rate that is too slow to be timed in that is left out."""
    counts = {rate: round(seconds * rate.per_second) for rate in rates}
    return {rate: count for rate, count in counts.items() if count >= rate.burst + 1}


def _fill(bench: Bench, counts: dict[Rate, int]) -> dict[str, dict[str, Any]]:
    """Publishes the messages of each rate, and returns the subscriptions that read them."""
    tables: dict[str, dict[str, Any]] = {}
    for rate, count in counts.items():
        subject = f"bench.{rate.name}"
        bench.fill(count, subject=subject)
        tables[rate.name] = {"subjects": [subject], "rate": str(rate)}
    return tables


def _workers(bench: Bench, service: Service, name: str, **more: Any) -> list[Process]:
    return [bench.worker(service, name=name, trace=True, **more) for _ in range(WORKERS)]


def _start(bench: Bench, service: Service, rates: Collection[Rate]) -> dict[Rate, list[Process]]:
    """Paused until all workers are there, since one that is starting is late with its calls."""
    (gateway,), workers = service.gateways, {}
    for rate in rates:
        gateway.cli("pause", rate.name)
        gateway.wait_status(rate.name, state="paused")
        workers[rate] = _workers(bench, service, rate.name)
        gateway.wait_status(rate.name, workers=WORKERS)
    for rate in rates:
        gateway.cli("resume", rate.name)
    return workers


def _call_times(workers: list[Process]) -> list[float]:
    return sorted(call["start"] for worker in workers for call in stop(worker)["calls"])


def _judge_rate(
    bench: Bench, service: Service, rate: Rate, count: int, workers: list[Process]
) -> None:
    patience = PATIENCE + 2 * count / rate.per_second
    service.gateways[0].wait_counts(rate.name, patience, succeeded=count)
    starts = _call_times(workers)
    if len(starts) != count:
        raise RuntimeError(f"the handlers ran {len(starts)} times for {count} messages")
    bench.note("rate", f"`{rate}`: ms ahead of the bound", rate.ms_ahead(starts), most=TRANSIT_MS)
    # Less a burst, since the bucket may have filled before the workers came.
    reached = (count - rate.burst) / (starts[-1] - starts[0])
    bench.note("rate", f"`{rate}`: rate, to the limit", reached / rate.per_second, least=0.97)


def _outage(bench: Bench, service: Service) -> None:
    (gateway,), seconds = service.gateways, OUTAGE_SECONDS * bench.scale
    count = int((seconds + 2 * MARGIN) * ORDERS_PER_SECOND)
    down = time.time() + MARGIN
    back = down + seconds
    workers = _workers(bench, service, OUTAGE, outage=[down, back], handler_ms=PROVIDER_MS)
    publisher = bench.publisher(count, f"bench.{OUTAGE}", per_second=ORDERS_PER_SECOND)
    # Looking at the gateway meanwhile would disturb the slow rates.
    time.sleep(back - time.time())
    bench.on.wait_published(publisher)
    status = eventually(
        lambda: gateway.status(OUTAGE),
        lambda found: found["succeeded"] + found["dead"] == count,
        timeout=PATIENCE + 2 * count / PROVIDER.per_second,
    )
    starts, what = _call_times(workers), f"Down for {seconds:g} s"
    in_vain = sum(down <= start < back for start in starts)
    if len(starts) - in_vain != status["succeeded"]:
        raise RuntimeError(f"{len(starts) - in_vain} calls have succeeded, but status has {status}")
    bench.note(OUTAGE, f"{what}: calls to the dead provider", in_vain, under=150)
    bench.note(OUTAGE, f"{what}: dead letters", status["dead"], most=0)
    ahead = PROVIDER.ms_ahead(starts)
    bench.note(OUTAGE, f"{what}: ms ahead of the bound of `rate`", ahead, most=TRANSIT_MS)
    bench.note(OUTAGE, f"{what}: seconds from its return to the last order", starts[-1] - back)
