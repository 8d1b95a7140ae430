"""A synchronous JetStream client. Unlike the real ones, it publishes any bytes that it is given."""

import base64
import contextlib
import itertools
import json
import select
import socket
import threading
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .ports import HOST
from .waiting import PATIENCE, assert_has, eventually
from .wire import publish_frame, read_frame

# Subject, header block and payload.
Request = tuple[bytes, bytes, bytes]
PIPELINE = 256
# How a stored record of format 1 begins.
FORMAT_1 = b"\x08\x01"


class JetStreamError(AssertionError):
    """A refusal. It is an assertion, so that `eventually` waits for what does not exist yet."""


class JetStream:
    """Connects when it is used, so it outlives restarts of its server. Threads may share it."""

    def __init__(self, port: int, **connect_options: Any) -> None:
        self._port = port
        self._options = {"verbose": False, "headers": True, "no_responders": True} | connect_options
        self._inbox = f"_INBOX.{uuid.uuid4().hex}"
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def stream(self, name: str) -> "Stream":
        return Stream(self, name)

    def streams(self, prefix: str = "") -> list["Stream"]:
        names = self.api("STREAM.NAMES")["streams"] or []
        return [self.stream(name) for name in names if name.startswith(prefix)]

    def api(self, path: str, **body: Any) -> dict:
        payload = json.dumps(body).encode() if body else b""
        return self.requests([(f"$JS.API.{path}".encode(), b"", payload)])[0]

    def send(self, subject: str, payload: bytes) -> None:
        """Publishes, and asks for no answer."""
        with self._lock:
            self._connect()
            self._socket.sendall(publish_frame(subject.encode(), b"", b"", payload))

    def requests(self, requests: Iterable[Request]) -> list[dict]:
        """Sends the requests in order, many at a time, and returns their JSON answers."""
        answers, rest = [], iter(requests)
        with self._lock:
            while batch := list(itertools.islice(rest, PIPELINE)):
                answers += self._exchange(batch)
        for answer in answers:
            if "error" in answer:
                raise JetStreamError(answer["error"])
        return answers

    def _exchange(self, batch: list[Request]) -> list[dict]:
        self._connect()
        replies = [f"{self._inbox}.{next(self._numbers)}" for _ in batch]
        self._socket.sendall(
            b"".join(
                publish_frame(subject, reply.encode(), headers, payload)
                for (subject, headers, payload), reply in zip(batch, replies, strict=True)
            )
        )
        answers = {}
        while len(answers) < len(replies):
            frame = read_frame(self._reader)
            if frame.verb == "PING":
                self._socket.sendall(b"PONG\r\n")
            elif frame.verb == "-ERR":
                raise ConnectionError(frame.raw)
            elif frame.subject in replies:
                answers[frame.subject] = json.loads(frame.payload or '{"error": "no responders"}')
        return [answers[reply] for reply in replies]

    def _connect(self) -> None:
        if self._socket and self._is_open():
            return
        self.close()
        self._socket = socket.create_connection((HOST, self._port), PATIENCE)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        read_frame(self._reader)
        hello = f"CONNECT {json.dumps(self._options)}\r\nSUB {self._inbox}.* 1\r\n"
        self._socket.sendall(hello.encode())

    def _is_open(self) -> bool:
        """Between requests a server has nothing to say but a ping or goodbye."""
        with contextlib.suppress(OSError):
            while select.select([self._socket], [], [], 0)[0]:
                if read_frame(self._reader).verb != "PING":
                    return False
                self._socket.sendall(b"PONG\r\n")
            return True
        return False

    def close(self) -> None:
        if self._socket:
            self._reader.close()
            self._socket.close()
            self._socket = None


def _bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


@dataclass(frozen=True)
class Stored:
    subject: str
    headers: bytes
    payload: bytes
    time: str


@dataclass(frozen=True)
class Stream:
    js: JetStream
    name: str

    def create(self, **config: Any) -> "Stream":
        """A stream named ORDERS takes `orders.>` unless told otherwise.

        Its own duplicate window is as short as can be, so that repeated ids reach the gateway.
        """
        defaults = {"subjects": [f"{self.name.lower()}.>"], "duplicate_window": 100_000_000}
        self.js.api(f"STREAM.CREATE.{self.name}", name=self.name, **defaults | config)
        return self

    def delete(self) -> None:
        self.js.api(f"STREAM.DELETE.{self.name}")

    def info(self) -> dict:
        return self.js.api(f"STREAM.INFO.{self.name}")

    def state(self) -> dict:
        return self.info()["state"]

    def subjects(self) -> list[str]:
        """Those on which it holds a message."""
        state = self.js.api(f"STREAM.INFO.{self.name}", subjects_filter=">")["state"]
        return sorted(state.get("subjects", {}))

    def live_subjects(self) -> list[str]:
        """Of a dead-letter stream: those that hold a letter or a part, and not its tombstone."""
        requests = [
            (f"$JS.API.STREAM.MSG.GET.{self.name}".encode(), b"", json.dumps(body).encode())
            for body in ({"last_by_subj": subject} for subject in self.subjects())
        ]
        found = (answer["message"] for answer in self.js.requests(requests))
        return [
            one["subject"] for one in found if base64.b64decode(one["data"]).startswith(FORMAT_1)
        ]

    def consumer_names(self) -> list[str]:
        return sorted(self.js.api(f"CONSUMER.NAMES.{self.name}")["consumers"] or [])

    def purge(self, **request: Any) -> None:
        self.js.api(f"STREAM.PURGE.{self.name}", **request)

    def wait_state(self, timeout: float = PATIENCE, **expected: Any) -> dict:
        __tracebackhide__ = True
        return eventually(lambda: assert_has(self.state(), expected), timeout=timeout)

    def wait_live(self, count: int) -> None:
        __tracebackhide__ = True
        eventually(self.live_subjects, lambda live: len(live) == count)

    def get(self, sequence: int) -> Stored:
        found = self.js.api(f"STREAM.MSG.GET.{self.name}", seq=sequence)["message"]
        headers, payload = (base64.b64decode(found.get(part, "")) for part in ("hdrs", "data"))
        return Stored(found["subject"], headers, payload, found["time"])

    def consumer(self, name: str) -> "Consumer":
        return Consumer(self, name)

    def publish(self, payload: Any = b"", **message: Any) -> int:
        """Takes the arguments of `message`, and returns the sequence.

        While the stream takes the message for a duplicate, it is sent again.
        """
        request = self.message(payload, **message)
        stored = eventually(lambda: self.js.requests([request])[0], lambda a: "duplicate" not in a)
        return stored["seq"]

    def publish_all(self, messages: Iterable[Request]) -> list[int]:
        answers = self.js.requests(messages)
        assert not any("duplicate" in answer for answer in answers)
        return [answer["seq"] for answer in answers]

    def fill(self, count: int, payload: Any = b"", **message: Any) -> list[int]:
        return self.publish_all([self.message(payload, **message)] * count)

    def message(
        self,
        payload: Any = b"",
        *,
        subject: str | bytes | None = None,
        id: str | None = None,
        headers: dict[str, str] | bytes = b"",
    ) -> Request:
        """A payload that is not bytes or text goes as JSON. Headers in bytes are raw lines."""
        if not isinstance(payload, bytes | str):
            payload = json.dumps(payload)
        if isinstance(headers, dict):
            headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()
        if id is not None:
            headers = f"Nats-Msg-Id: {id}\r\n".encode() + headers
        block = b"NATS/1.0\r\n%s\r\n" % headers if headers else b""
        return _bytes(subject or f"{self.name.lower()}.new"), block, _bytes(payload)


@dataclass(frozen=True)
class Consumer:
    stream: Stream
    name: str

    def info(self) -> dict:
        return self.stream.js.api(f"CONSUMER.INFO.{self.stream.name}.{self.name}")

    def delete(self) -> None:
        self.stream.js.api(f"CONSUMER.DELETE.{self.stream.name}.{self.name}")

    def wait_info(self, timeout: float = PATIENCE, **expected: Any) -> dict:
        __tracebackhide__ = True
        return eventually(lambda: assert_has(self.info(), expected), timeout=timeout)

    def wait_settled(self, timeout: float = PATIENCE) -> dict:
        """Waits until JetStream has nothing to deliver, and has an ack or a term for the rest."""
        __tracebackhide__ = True
        return self.wait_info(timeout, num_pending=0, num_ack_pending=0)
