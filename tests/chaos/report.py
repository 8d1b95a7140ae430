"""Judges the logs of a run, and sums it up."""

import gc
import itertools
from collections import Counter
from pathlib import Path

from . import records
from .checker import Violation, check
from .coverage import Coverage
from .history import ENDINGS, RESULTS, History, load
from .schedule import ACTIONS
from .settings import SUBSCRIPTIONS

SHOWN = 5


def report(folder: Path) -> bool:
    """Prints the summary, and returns whether all held."""
    # Millions of objects and no cycles: collecting would double the time.
    gc.disable()
    events = list(records.read(folder / "faults.jsonl"))
    faults = [event for event in events if event[0] == "begin"]
    kinds = Counter((target.partition("-")[0], action) for *_, action, target, _ in faults)
    print(f"faults: {len(faults)}")
    for role, actions in ACTIONS.items():
        print(f"  {role}: " + ", ".join(f"{kinds[role, action]} {action}" for action in actions))
    exits = [event[2] for event in events if event[0] == "exit" and event[1].startswith("nats")]
    print(f"  NATS exited by itself after {sum(exits)} of {len(exits)} SIGTERMs")
    logs = (records.read(path) for path in folder.glob("worker-*/*.jsonl"))
    drops = sum(record[0] == "dropped" for log in logs for record in log)
    print(f"  workers that flapped dropped {drops} streams")

    violations = [Violation("run", event[1]) for event in events if event[0] == "trouble"]
    for name in SUBSCRIPTIONS:
        history = load(folder, name)
        verdict = check(history)
        violations += verdict.violations
        print(f"{name}: {len(history.messages)} messages")
        endings = "".join(f"{verdict.endings[each]} {each}, " for each in ENDINGS)
        print(f"  endings: {endings}{len(history.messages) - verdict.endings.total()} undecided")
        coverage = Coverage(history)
        violations += [Violation("run", gap) for gap in coverage.gaps()]
        for line in coverage.lines():
            print(f"  {line}")
        _describe_repairs(history)
        _describe(history, [fault[1] for fault in faults])

    print(f"violations: {len(violations)}")
    lines = [f"{guarantee} {text}" for guarantee, text in violations]
    (folder / "violations.txt").write_text("".join(f"{line}\n" for line in lines))
    for guarantee, count in sorted(Counter(each.guarantee for each in violations).items()):
        for line in itertools.islice((x for x in lines if x.startswith(guarantee)), SHOWN):
            print(f"  {line}")
        if count > SHOWN:
            print(f"  {guarantee} and {count - SHOWN} more")
    return not violations


def _describe_repairs(history: History) -> None:
    repairs = history.repairs
    kinds = Counter(repair.kind for repair in repairs)
    forced = sum(repair.force for repair in repairs)
    cancelled = sum(repair.state == "cancelled" for repair in repairs)
    print(
        f"  repairs: {kinds['redrive']} redrives, {kinds['replay']} replays; "
        f"{forced} forced, {cancelled} cancelled"
    )
    results = Counter(row.result for repair in repairs for row in repair.rows)
    print("  their rows: " + ", ".join(f"{results[each]} {each}" for each in RESULTS))


def _describe(history: History, fault_times: list[float]) -> None:
    """Shows how much the run has put to the test."""
    leases = history.leases
    proven = Counter(lease.verdict for lease in leases if lease.receipts)
    timeouts = sum(lease.timed_out for lease in leases)
    print(
        f"  deliveries: {len(leases)}: "
        + "".join(f"{proven[each]} {each}, " for each in ("ack", "nak", "defer", "terminate"))
        + f"{timeouts} timed out, {len(leases) - proven.total() - timeouts} without a receipt"
    )
    times = sorted({lease.received for lease in leases})
    pause = max((b - a for a, b in itertools.pairwise(times)), default=0)
    tenths = {int(time * 10) for time in times}
    hits = sum(any(int(at * 10) - back in tenths for back in range(10)) for at in fault_times)
    print(f"  flow: {hits} faults came within 1 s of a delivery; longest pause {pause:.1f} s")
    for note in history.notes:
        print(f"  note: {note}")
