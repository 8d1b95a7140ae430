"""One run: start all, publish and repair amid faults, heal, wait, and save the evidence."""

import contextlib
import time
from pathlib import Path

from .injector import SLOW_PACE, Injector
from .observer import Observer, persist
from .records import Log
from .repairer import repairing
from .schedule import plan
from .settings import SUBSCRIPTIONS, shares
from .system import Member, System

# Seconds after the healing. A lost ack is only made good after the consumer's 30 s ack wait.
STALL_PATIENCE = 75.0
END_PATIENCE = 600.0


def run(folder: Path, seed: int, messages: int, fault_count: int, nodes: int) -> None:
    faults = plan(seed, fault_count, nodes)
    seconds = max((fault.until for fault in faults), default=5.0)
    lifetime = seconds / SLOW_PACE + 2 * END_PATIENCE
    with (
        contextlib.closing(System(folder, messages, nodes, lifetime)) as system,
        contextlib.closing(Log(folder / "faults.jsonl")) as log,
        contextlib.closing(Log(folder / "repairs.jsonl")) as repairs,
    ):
        print(system.versions(), "alone" if nodes == 1 else f"on {nodes} nodes", flush=True)
        observer, injector = Observer(system), Injector(system, log)
        system.start("nats")
        observer.create_streams()
        system.start("gateway")
        system.start("worker")
        persist(lambda: _require_workers(observer, len(system.names["worker"])))

        publishers = [
            system.add_python(
                *(f"publisher-{name}", "publisher", name, "--ports", *system.nats_ports.values()),
                *("--seed", seed, "--count", count, "--seconds", seconds),
            )
            for name, count in shares(messages).items()
        ]
        for publisher in publishers:
            publisher.start()
        with observer.sampling():
            with repairing(observer, repairs, seed):
                injector.run(faults, lambda: seconds * sum(observer.received.values()) / messages)
            if trouble := _wait_for_the_end(observer, injector, publishers):
                log.write("trouble", trouble)
        for name in SUBSCRIPTIONS:
            observer.save_end(name)

        for publisher in publishers:
            if publisher.running or publisher.wait() != 0:
                log.write("trouble", f"{publisher.folder.name} did not finish")
        for name in system.names["gateway"]:
            if "panicked" in system.members[name].output():
                log.write("trouble", f"{name} panicked")


def _require_workers(observer: Observer, count: int) -> None:
    for name in SUBSCRIPTIONS:
        status = observer.status(name)
        if status.workers < count:
            raise OSError(f"the workers have not all attached: {status}")


def _wait_for_the_end(observer: Observer, injector: Injector, publishers: list[Member]) -> str:
    """Returns what is amiss if the end does not come."""
    healed = moved = time.monotonic()
    before = None
    while True:
        injector.revive()
        publishing = any(publisher.running for publisher in publishers)
        unsettled = [observer.unsettled(name) for name in SUBSCRIPTIONS]
        statuses = [persist(lambda name=name: observer.status(name)) for name in SUBSCRIPTIONS]
        busy = any(s.counts.open or s.repairs or s.state != "running" for s in statuses)
        if not (publishing or any(unsettled) or busy):
            return ""
        now, progress = time.monotonic(), (unsettled, [(s.counts, s.demand) for s in statuses])
        if progress != before:
            moved, before = now, progress
        if now > min(moved + STALL_PATIENCE, healed + END_PATIENCE):
            states = "; ".join(f"{s.name} is {s.state} {s.blocked_by} {s.detail}" for s in statuses)
            return f"no end {now - healed:.0f} s after the healing: {states}"
        time.sleep(0.5)
