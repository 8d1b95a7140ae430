"""One run: start all, publish and repair amid faults, heal, wait, and save the evidence."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .injector import SLOW_PACE, Injector
from .observer import Observer, persist
from .pauser import Pauser
from .records import Log
from .releaser import Releaser
from .repairer import OPERATORS, Repairer
from .schedule import plan
from .settings import SUBSCRIPTIONS, WITH_TENANTS, shares
from .system import Member, System
from .waves import BACKLOG, HEAD_START, waves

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
        contextlib.closing(Log(folder / "operators.jsonl")) as operations,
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
        pausers = [Pauser(observer, operations, name, waves(seconds)) for name in WITH_TENANTS]
        repairers = [Repairer(observer, operations, f"{seed} {n}") for n in range(OPERATORS)]
        for publisher in publishers:
            publisher.start()
        with observer.sampling():
            # Paused tenants and held keys need their operators to the end.
            with _operating(Releaser(observer, operations).run, *(each.run for each in pausers)):
                time.sleep(HEAD_START)
                with _operating(*(each.run for each in repairers)):
                    injector.run(faults, lambda: seconds * _admitted(observer, messages, seconds))
                trouble = _wait_for_the_end(observer, injector, publishers)
            # The releaser may have started one last redrive.
            if trouble := trouble or _wait_for_the_end(observer, injector, publishers):
                log.write("trouble", trouble)
        for name in SUBSCRIPTIONS:
            observer.save_end(name)

        for publisher in publishers:
            if publisher.running or publisher.wait() != 0:
                log.write("trouble", f"{publisher.folder.name} did not finish")
        for name in system.names["gateway"]:
            if "panicked" in system.members[name].output():
                log.write("trouble", f"{name} panicked")


@contextlib.contextmanager
def _operating(*operators: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs each in a thread, with an event that is set at the end of the block."""
    over = threading.Event()
    with ThreadPoolExecutor(len(operators)) as threads:
        running = [threads.submit(operator, over) for operator in operators]
        try:
            yield
        finally:
            over.set()
        for each in running:
            each.result()


def _admitted(observer: Observer, messages: int, seconds: float) -> float:
    """The part that has been admitted, of all messages after the first wave's backlogs."""
    backlogs = BACKLOG * len(SUBSCRIPTIONS)
    total = messages + backlogs * (len(waves(seconds)) - 1)
    return max(0, sum(observer.received.values()) - backlogs) / total


def _require_workers(observer: Observer, count: int) -> None:
    for name in SUBSCRIPTIONS:
        status = observer.status(name)
        # An interest stream drops what is published before it has a consumer.
        if status.workers < count or status.state != "running":
            raise OSError(f"it is not yet running with all workers: {status}")


def _wait_for_the_end(observer: Observer, injector: Injector, publishers: list[Member]) -> str:
    """Returns what is amiss if the end does not come."""
    healed = moved = time.monotonic()
    before = None
    while True:
        injector.revive()
        publishing = any(publisher.running for publisher in publishers)
        unsettled = [observer.unsettled(name) for name in SUBSCRIPTIONS]
        statuses = [persist(lambda name=name: observer.status(name)) for name in SUBSCRIPTIONS]
        busy = any(s.counts.open or s.holds or s.repairs or s.state != "running" for s in statuses)
        if not (publishing or any(unsettled) or busy):
            return ""
        now, progress = time.monotonic(), (unsettled, [(s.counts, s.demand) for s in statuses])
        if progress != before:
            moved, before = now, progress
        if now > min(moved + STALL_PATIENCE, healed + END_PATIENCE):
            states = "; ".join(f"{s.name} is {s.state} {s.blocked_by} {s.detail}" for s in statuses)
            return f"no end {now - healed:.0f} s after the healing: {states}"
        time.sleep(0.5)
