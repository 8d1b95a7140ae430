"""What a large number of waiting messages costs, and how long a new owner takes to load them."""

import contextlib
import datetime
import time
from collections.abc import Callable
from statistics import median

from harness import Gateway, eventually

from ackgate.v1.admin_pb2 import GetStatusRequest

from .. import usage
from ..meter import StatusMeter
from ..pairs import NAME, interleave
from ..stage import PATIENCE, Service
from .bench import MILLION, Bench, stop

DAY = 86_400
CALLS = 200
# Messages a second while the owner is killed.
TRICKLE = 200


def million(bench: Bench) -> None:
    _measure(bench, "waiting", bench.scaled(MILLION))


def ten_million(bench: Bench) -> None:
    _measure(bench, "waiting-10m", bench.scaled(10 * MILLION))


def _measure(bench: Bench, row: str, size: int) -> None:
    """The failed and the deferred messages are the same ones, read by two services."""
    if row in bench.wanted:
        with bench.service(size) as service:
            meter = StatusMeter(bench.on, service, "waiting", size)
            bench.worker(service, meter.worker)
            publisher = bench.publisher(size, not_before=time.time() + DAY)
            meter.wait(size)
            bench.on.wait_filled(publisher)
            stop(meter.worker, calls=0)
            _compare(bench, row, size, {"never run": service}, most_bytes=100)

    verdicts = {"failed": "nak"} | ({"deferred": "defer"} if row in bench.wanted else {})
    start = bench.fill(size)
    with contextlib.ExitStack() as stack:
        services = {}
        for title, verdict in verdicts.items():
            services[title] = service = stack.enter_context(bench.service(size, start))
            meter = StatusMeter(bench.on, service, "waiting", size)
            bench.worker(service, meter.worker, verdict=verdict)
            meter.wait(size)
            stop(meter.worker, size)
        if row in bench.wanted:
            _compare(bench, row, size, services, most_bytes=300)
        if "takeover" in bench.wanted:
            seconds = [_take_over(bench, services["failed"], size) for _ in range(bench.rounds)]
            what = f"{size:,} failed: seconds from the takeover to the first call, at worst"
            bench.note("takeover", what, max(seconds), most=2)


def _compare(
    bench: Bench, row: str, size: int, services: dict[str, Service], most_bytes: int
) -> None:
    """Against a gateway that handles the same live messages, and has none waiting."""
    with bench.service(size) as empty:
        rates = bench.live_rates({"none": empty} | services)
        (without,) = empty.gateways
        for title, service in services.items():
            (gateway,), what = service.gateways, f"{size:,} {title}"
            gateway.wait_status(NAME, waiting=size, open=size)
            added = usage.resident_mib(gateway) - usage.resident_mib(without)
            bench.note(row, f"{what}: bytes each", added * 2**20 / size, under=most_bytes)
            ratio = rates[title] / rates["none"]
            bench.note(row, f"{what}: live rate, to that with none", ratio, least=0.9)
            pending = service.consumers[NAME].info()["num_ack_pending"]
            bench.note(row, f"{what}: pending acks", pending, most=11_000)
            for name, call in (("status", _status), ("a scrape", _scrape)):
                ratio = _time_ratio(call, gateway, without)
                bench.note(row, f"{what}: time of {name}, to that with none", ratio, most=1.25)


def _status(gateway: Gateway) -> None:
    gateway.admin.GetStatus(GetStatusRequest(), timeout=PATIENCE)


def _scrape(gateway: Gateway) -> None:
    code, _ = gateway.http("/metrics")
    if code != 200:
        raise RuntimeError(f"a scrape was answered with {code}")


def _time_ratio(call: Callable[[Gateway], None], gateway: Gateway, against: Gateway) -> float:
    seconds: dict[Gateway, list[float]] = {gateway: [], against: []}
    for one in interleave(list(seconds), CALLS):
        began = time.perf_counter()
        call(one)
        seconds[one].append(time.perf_counter() - began)
    return median(seconds[gateway]) / median(seconds[against])


def _take_over(bench: Bench, service: Service, size: int) -> float:
    """Kills the owner under a trickle of messages. The worker is on the replica that takes over."""
    owner, heir = service.gateways[0], bench.on.add_gateway(service)
    worker = bench.worker(service, trace=True)
    handled = owner.wait_status(NAME, workers=1, owner=owner.address)["succeeded"]
    publisher = bench.publisher(3 * TRICKLE, per_second=TRICKLE)
    eventually(lambda: owner.status(NAME)["succeeded"] > handled)
    former_claim = _claimed_at(bench, service)
    service.gateways.pop(0).kill()
    claim = eventually(lambda: _claimed_at(bench, service), lambda at: at > former_claim)
    bench.on.wait_published(publisher)
    heir.wait_status(NAME, PATIENCE, owner=heir.address, backlog=0, waiting=size, open=size)
    starts = (call["start"] for call in stop(worker)["calls"])
    return float(min(start for start in starts if start > claim) - claim)


def _claimed_at(bench: Bench, service: Service) -> float:
    """When the subscription's entry in the registry was last written, by the clock of NATS."""
    bucket = f"{service.prefix}_registry"
    subject = f"$KV.{bucket}.subscription.{NAME}"
    entry = bench.on.js.api(f"STREAM.MSG.GET.KV_{bucket}", last_by_subj=subject)["message"]
    # Python 3.10 reads neither nanoseconds nor a Z.
    whole, _, fraction = entry["time"].removesuffix("Z").partition(".")
    return datetime.datetime.fromisoformat(f"{whole}+00:00").timestamp() + float(f"0.{fraction}")
