"""Owns all that a test starts, and ends it."""

import contextlib
import itertools
from pathlib import Path

from .gateway import Gateway
from .jetstream import JetStream
from .nats_server import NatsServer
from .ports import Ports
from .process import Process
from .proxy import Proxy

LINES_SHOWN = 60


class Rig:
    """Servers and gateways are returned unstarted. There may be any number of each."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ports = Ports()
        self._processes: list[Process] = []
        self._numbers = itertools.count(1)
        self._cleanup = contextlib.ExitStack()
        self._cleanup.callback(self.ports.close)

    def nats_server(self, config: str = "") -> NatsServer:
        return self._own(NatsServer(self._folder("nats"), self.ports.claim(), config))

    def gateway(self, nats: NatsServer | Proxy, config: dict | str, kind=Gateway) -> Gateway:
        ports = (self.ports.claim(), self.ports.claim())
        gateway = self._own(kind(self._folder("gateway"), ports, nats.url, config))
        self._cleanup.callback(lambda: [worker.close() for worker in gateway.workers])
        return gateway

    def process(self, name: str) -> Process:
        return self._own(Process(self._folder(name)))

    def proxy(self, server: NatsServer) -> Proxy:
        proxy = Proxy(self.ports.claim(), server.port)
        return self._cleanup.enter_context(contextlib.closing(proxy))

    def jetstream(self, server: NatsServer, **connect_options) -> JetStream:
        client = JetStream(server.port, **connect_options)
        return self._cleanup.enter_context(contextlib.closing(client))

    def check(self) -> None:
        for process in self._processes:
            if isinstance(process, Gateway):
                process.check()

    def close(self) -> None:
        self._cleanup.close()

    def evidence(self) -> list[tuple[str, str]]:
        """The end of each process's output, under a title."""
        return [
            (str(process.folder), "\n".join(process.output().splitlines()[-LINES_SHOWN:]))
            for process in self._processes
        ]

    def _folder(self, name: str) -> Path:
        return self.folder / f"{name}-{next(self._numbers)}"

    def _own(self, process):
        self._processes.append(process)
        self._cleanup.callback(process.close)
        return process
