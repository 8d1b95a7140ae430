"""A process that publishes one stream's messages by their timetable, each until it is confirmed.

Its log has a record for each batch of confirmations: [[sequence, number, id, key, version, first
sent, tenant, end of its embargo], ...].
"""

import argparse
import contextlib
import itertools
import json
import os
import time
from datetime import datetime, timezone
from pathlib import Path

from .connection import Connection
from .records import Log
from .workload import Event, timetable

BATCH = 1000
TICK = 0.1
PATIENCE = 1.5


class Publisher:
    def __init__(self, subscription: str, ports: list[int], log: Log) -> None:
        self._subject = f"{subscription}.new".encode()
        self._ports = itertools.cycle(ports)
        self._log = log
        self._connection: Connection | None = None
        # By number, with the time before which each cannot have been stored.
        self.unconfirmed: dict[int, tuple[float, Event]] = {}

    def flush(self) -> None:
        """Sends all that is unconfirmed, once. After any trouble it turns to the next server."""
        confirmed: list[tuple] = []
        with contextlib.suppress(OSError):
            self._exchange(confirmed)
        if confirmed:
            self._log.write(*confirmed)
        if self.unconfirmed:
            if self._connection:
                self._connection.close()
            self._connection = None
            time.sleep(2 * TICK)

    def _exchange(self, confirmed: list[tuple]) -> None:
        self._connection = self._connection or Connection(next(self._ports), PATIENCE)
        requests = {
            number: self._request(number, *each) for number, each in self.unconfirmed.items()
        }
        self._connection.send(requests)
        for frame in itertools.islice(self._connection.messages(), len(requests)):
            number = int(frame.subject.rpartition(".")[2])
            answer = json.loads(frame.payload or "{}")
            if answer.get("seq") and "error" not in answer and number in self.unconfirmed:
                sent, event = self.unconfirmed.pop(number)
                message = (*event[:3], sent, event.tenant, sent + event.embargo)
                confirmed.append((answer["seq"], number, *message))

    def _request(self, number: int, sent: float, event: Event) -> tuple[bytes, bytes, bytes]:
        # The stream's own dedupe absorbs a resend, and lets the planned duplicates through.
        headers = f"NATS/1.0\r\nNats-Msg-Id: {number}\r\n"
        if event.embargo:
            due = sent + event.embargo - time.monotonic() + time.time()
            headers += (
                f"Ackgate-Not-Before: {datetime.fromtimestamp(due, timezone.utc).isoformat()}\r\n"
            )
        payload = json.dumps({"number": number, **event._asdict()})
        return self._subject, f"{headers}\r\n".encode(), payload.encode()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("subscription")
    parser.add_argument("--ports", type=int, nargs="+")
    for name in ("--seed", "--count"):
        parser.add_argument(name, type=int)
    for name in ("--seconds", "--lifetime"):
        parser.add_argument(name, type=float)
    args = parser.parse_args()

    publisher = Publisher(args.subscription, args.ports, Log(Path("confirmed.jsonl")))
    source = timetable(args.subscription, args.seed, args.count, args.seconds)
    started, taken, parent = time.monotonic(), 0, os.getppid()
    upcoming = next(source, None)
    while upcoming or publisher.unconfirmed:
        now = time.monotonic()
        if now > started + args.lifetime or os.getppid() != parent:
            raise SystemExit(f"gave up after {taken} messages")
        while upcoming and started + upcoming[0] <= now and len(publisher.unconfirmed) < BATCH:
            publisher.unconfirmed[taken] = (now, upcoming[1])
            taken, upcoming = taken + 1, next(source, None)
        is_behind = len(publisher.unconfirmed) == BATCH
        if publisher.unconfirmed:
            publisher.flush()
        if not is_behind:
            time.sleep(TICK)


if __name__ == "__main__":
    main()
