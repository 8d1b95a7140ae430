"""A TCP proxy before NATS that watches, drops, holds and rewrites messages by subject."""

import contextlib
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from .ports import HOST
from .waiting import PATIENCE, eventually
from .wire import Frame, matches, read_frame

ACKS = "$JS.ACK.>"
PULLS = "$JS.API.CONSUMER.MSG.NEXT.>"
LEDGER = "ackgate.ledger.>"
DEAD_LETTERS = "ackgate.dead.>"


class _Pipe:
    """One direction of a connection."""

    def __init__(self, source: socket.socket, sink: socket.socket, inbound: bool) -> None:
        self.source, self.sink, self.inbound = source, sink, inbound
        self._writing = threading.Lock()

    def write(self, frame: Frame) -> None:
        with self._writing, contextlib.suppress(OSError):
            self.sink.sendall(frame.raw)

    def cut(self) -> None:
        for end in (self.source, self.sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


@dataclass(eq=False)
class Rule:
    action: str
    subject: str
    # Only messages whose payload holds this.
    containing: bytes = b""
    # Messages from the server, instead of those to it.
    inbound: bool = False
    # Only the first so many.
    times: int | None = None
    # Only messages of which this is true.
    where: Callable[[Frame], bool] | None = None
    # What `rewrite` puts in place of the payload.
    payload: bytes = b""
    caught: list[Frame] = field(default_factory=list)
    lifted: bool = False
    held: list[tuple[_Pipe, Frame]] = field(default_factory=list)

    def catches(self, pipe: _Pipe, frame: Frame) -> bool:
        return (
            not self.lifted
            and len(self.caught) != self.times
            and self.inbound == pipe.inbound
            and matches(self.subject, frame.subject)
            # The reserve's filler travels among the ledgers' subjects, at any time.
            and not (self.subject == LEDGER and "~reserve" in frame.subject)
            and self.containing in frame.payload
            and (self.where is None or self.where(frame))
        )

    def wait(self, count: int = 1, timeout: float = PATIENCE) -> list[Frame]:
        """Returns all that it has caught, once that is `count` or more."""
        __tracebackhide__ = True
        return eventually(lambda: self.caught[:], lambda all: len(all) >= count, timeout=timeout)


class Proxy:
    """`watch`, `drop`, `hold` and `rewrite` take a subject pattern, and fields of a `Rule`."""

    def __init__(self, port: int, server_port: int) -> None:
        self.port = port
        self.url = f"nats://{HOST}:{port}"
        self._server_port = server_port
        self._rules: list[Rule] = []
        self._pipes: list[_Pipe] = []
        self._lock = threading.Lock()
        self._thawed = threading.Event()
        self._thawed.set()
        self._open, self._closed = True, False
        self._listener = socket.create_server((HOST, port))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def watch(self, subject: str, **options) -> Rule:
        return self._add(Rule("watch", subject, **options))

    def drop(self, subject: str, **options) -> Rule:
        return self._add(Rule("drop", subject, **options))

    def hold(self, subject: str, **options) -> Rule:
        """Other messages overtake those that are held."""
        return self._add(Rule("hold", subject, **options))

    def rewrite(self, subject: str, payload: bytes, **options) -> Rule:
        return self._add(Rule("rewrite", subject, payload=payload, **options))

    def lift(self, rule: Rule) -> None:
        """Ends a rule, and passes on what it held."""
        with self._lock:
            rule.lifted = True
            while rule.held:
                pipe, frame = rule.held.pop(0)
                pipe.write(frame)

    def freeze(self) -> None:
        """Passes nothing on until `restore`, and closes nothing."""
        self._thawed.clear()

    def cut(self, *, stay_down: bool = False) -> None:
        """Ends every connection, and with `stay_down` every new one until `restore`."""
        with self._lock:
            self._open = not stay_down
            for pipe in self._pipes:
                pipe.cut()

    def restore(self) -> None:
        self._open = True
        self._thawed.set()

    def close(self) -> None:
        self._closed = True
        self.cut(stay_down=True)
        self._thawed.set()
        # Closing a listener does not wake the thread that waits on it.
        socket.create_connection((HOST, self.port)).close()
        self._acceptor.join()
        self._listener.close()
        for pipe in self._pipes:
            pipe.source.close()

    def _add(self, rule: Rule) -> Rule:
        with self._lock:
            self._rules.append(rule)
        return rule

    def _accept(self) -> None:
        while not self._closed:
            client, _ = self._listener.accept()
            with self._lock:
                if not (self._open and self._join(client)):
                    client.close()

    def _join(self, client: socket.socket) -> bool:
        try:
            server = socket.create_connection((HOST, self._server_port))
        except OSError:
            return False
        for pipe in (_Pipe(client, server, inbound=False), _Pipe(server, client, inbound=True)):
            with contextlib.suppress(OSError):
                pipe.sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pipes.append(pipe)
            threading.Thread(target=self._pump, args=(pipe,), daemon=True).start()
        return True

    def _pump(self, pipe: _Pipe) -> None:
        with contextlib.suppress(OSError), pipe.source.makefile("rb") as source:
            while True:
                frame = read_frame(source)
                self._thawed.wait()
                if not frame.subject or self._passes(pipe, frame):
                    pipe.write(frame)
        self._thawed.wait()
        pipe.cut()

    def _passes(self, pipe: _Pipe, frame: Frame) -> bool:
        with self._lock:
            rules = [rule for rule in self._rules if rule.catches(pipe, frame)]
            for rule in rules:
                rule.caught.append(frame)
                if rule.action == "hold":
                    rule.held.append((pipe, frame))
                elif rule.action == "rewrite":
                    pipe.write(frame.with_payload(rule.payload))
            return all(rule.action == "watch" for rule in rules)
