"""A process that publishes one stream's messages at an even pace, each until it is confirmed.

Its log has a record for each batch of confirmations: [[sequence, number, first sent, id, key,
version], ...].
"""

import argparse
import contextlib
import itertools
import json
import os
import time
from pathlib import Path

from .connection import Connection
from .records import Log
from .workload import Event, events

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
        requests = {number: self._request(number, e) for number, (_, e) in self.unconfirmed.items()}
        self._connection.send(requests)
        for frame in itertools.islice(self._connection.messages(), len(requests)):
            number = int(frame.subject.rpartition(".")[2])
            answer = json.loads(frame.payload or "{}")
            if answer.get("seq") and "error" not in answer and number in self.unconfirmed:
                sent, event = self.unconfirmed.pop(number)
                confirmed.append((answer["seq"], number, sent, event.id, event.key, event.version))

    def _request(self, number: int, event: Event) -> tuple[bytes, bytes, bytes]:
        # The stream's own dedupe absorbs a resend, and lets the planned duplicates through.
        headers = b"NATS/1.0\r\nNats-Msg-Id: %d\r\n\r\n" % number
        return self._subject, headers, json.dumps({"number": number, **event._asdict()}).encode()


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
    source = enumerate(events(args.subscription, args.seed))
    started, taken, parent = time.monotonic(), 0, os.getppid()
    while taken < args.count or publisher.unconfirmed:
        now = time.monotonic()
        if now > started + args.lifetime or os.getppid() != parent:
            raise SystemExit(f"gave up after {taken} messages")
        due = min(args.count, int(args.count * (now - started) / args.seconds)) - taken
        room = BATCH - len(publisher.unconfirmed)
        for number, event in itertools.islice(source, min(due, room)):
            publisher.unconfirmed[number] = (now, event)
            taken += 1
        if publisher.unconfirmed:
            publisher.flush()
        if due <= room:
            time.sleep(TICK)


if __name__ == "__main__":
    main()
