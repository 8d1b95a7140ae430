"""A worker process that acks all messages but `poison`, which kills it. Takes address and slots."""

import os
import signal
import sys

import grpc
from harness import Worker, ack


def handle(delivery):
    if delivery.payload == b"poison":
        os.kill(os.getpid(), signal.SIGKILL)
    return ack()


if __name__ == "__main__":
    address, slots = sys.argv[1:]
    worker = Worker(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]), handle)
    worker.open(subscription="billing", max_in_flight=int(slots), worker_name="fragile")
    worker.end(timeout=120)
