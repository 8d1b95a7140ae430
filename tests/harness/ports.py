"""Ports that stay a test's own while the process that listens on them is down."""

import random
import socket

HOST = "127.0.0.1"
# Below the ranges from which systems hand out ports for port 0 and for outgoing connections.
RANGE = range(20_000, 32_000)


class Ports:
    """A TCP port is claimed by holding the UDP port of its number, which only one process can."""

    def __init__(self) -> None:
        self._claims: list[socket.socket] = []

    def claim(self) -> int:
        for port in random.SystemRandom().sample(RANGE, 200):
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((HOST, port))
                with socket.socket() as trial:
                    trial.bind((HOST, port))
            except OSError:
                claim.close()
                continue
            self._claims.append(claim)
            return port
        raise RuntimeError(f"no free port in {RANGE}")

    def close(self) -> None:
        for claim in self._claims:
            claim.close()
