"""A worker on the SDK's defaults, which notes when it handles messages: SERVER SUBSCRIPTION..."""

import sys
import time
from pathlib import Path

from ackgate import Message, Worker

# In the working directory: a line of monotonic seconds for a message, at most once in RESOLUTION.
HANDLED = "handled.txt"
RESOLUTION = 0.005
CONCURRENCY = 250


def main(server: str, *subscriptions: str) -> None:
    noted = 0.0

    async def handle(_: Message) -> None:
        nonlocal noted
        if (now := time.monotonic()) > noted + RESOLUTION:
            noted = now
            print(now, file=handled)

    worker = Worker(server)
    for subscription in subscriptions:
        worker.handler(subscription, concurrency=CONCURRENCY)(handle)
    with Path(HANDLED).open("w", buffering=1) as handled:
        worker.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
