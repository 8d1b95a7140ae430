"""For tests in which JetStream's streams are lost, purged, or restored with the nats CLI."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from .gateway import Gateway
from .jetstream import JetStream, Stream
from .nats_server import NatsServer
from .process import environment
from .waiting import PATIENCE, eventually
from .worker import Worker, ack

REGISTRY = "KV_ackgate_registry"


def cli_environment(server: NatsServer) -> dict[str, str]:
    """Keeps a developer's own servers, logins and contexts away from the nats CLI."""
    ours = {name: value for name, value in environment().items() if not name.startswith("NATS_")}
    return ours | {"XDG_CONFIG_HOME": str(server.folder), "XDG_DATA_HOME": str(server.folder)}


def nats_cli(server: NatsServer, *words: object) -> None:
    done = subprocess.run(
        ["nats", "--no-context", "--server", server.url, *map(str, words)],
        env=cli_environment(server),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def back_up(server: NatsServer, stream: Stream, *, consumers: bool = True) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="backup-", dir=server.folder))
    flag = "--consumers" if consumers else "--no-consumers"
    nats_cli(server, "backup", "stream", stream.name, folder, flag, "--no-progress")
    return folder


def restore(server: NatsServer, backup: Path) -> None:
    nats_cli(server, "backup", "restore", "stream", backup, "--no-progress")


def come_back_empty(server: NatsServer) -> None:
    server.kill()
    shutil.rmtree(server.folder / "data")
    server.start()


def ledger_of(js: JetStream) -> Stream:
    (ledger,) = js.streams("ackgate_ledger_billing_")
    return ledger


def named(prefix: str, count: int) -> list[str]:
    return [f"{prefix}-{n:04}" for n in range(1, count + 1)]


def publish(stream: Stream, ids: Iterable[str], **message: Any) -> None:
    """Each message has its id as its payload."""
    stream.publish_all(stream.message(id, id=id, **message) for id in ids)


def publish_again(stream: Stream, id: str) -> None:
    """Waits out the stream's own duplicate window, so that the gateway sees the id again."""
    stream.publish(id, id=id)


def wait_logged(gateway: Gateway, words: str, timeout: float = PATIENCE) -> list[dict]:
    """Returns the log's lines whose message or detail has these words."""
    __tracebackhide__ = True

    def lines() -> list[dict]:
        return [
            line for line in gateway.log() if words in f"{line.get('message')} {line.get('detail')}"
        ]

    return eventually(lines, timeout=timeout)


class Crew:
    """A worker that opens a new call, while a test waits on it, whenever its call has ended."""

    def __init__(self, gateway: Gateway, handler=lambda _: ack(), **fields: Any) -> None:
        self._open = lambda: gateway.worker(handler, **{"slots": 50} | fields)
        self._gateway = gateway
        self._workers: list[Worker] = []

    @property
    def ids(self) -> list[str]:
        """Sorted, with an id as often as it was delivered."""
        return sorted(id for worker in self._workers for id in worker.ids)

    def until(self, holds: Callable[[], Any], timeout: float = PATIENCE) -> None:
        __tracebackhide__ = True

        def work() -> bool:
            if not self._workers or self._workers[-1].call.done():
                self._workers.append(self._open())
            return holds()

        eventually(work, timeout=timeout)

    def run(self, ids: Iterable[str], *, open: int = 0, timeout: float = PATIENCE) -> None:
        """Works until it has had these, and the gateway has only `open` messages left."""
        __tracebackhide__ = True
        wanted = set(ids)

        def finished() -> bool:
            missing, status = sorted(wanted - set(self.ids)), self._gateway.status()
            assert not missing, f"{len(missing)} have not run, from {missing[0]} on: {status}"
            assert (status["open"], status["backlog"]) == (open, 0), status
            return True

        self.until(finished, timeout)

    def leave(self) -> None:
        self._workers[-1].leave()
