"""A NATS connection for bulk work on a cluster that may be failing: it never waits for long."""

import json
import socket
import uuid
from collections.abc import Iterator

from harness.ports import HOST
from harness.wire import Frame, publish_frame, read_frame

HELLO = json.dumps({"verbose": False, "headers": True, "no_responders": True})


class Connection:
    """Raises OSError after `patience` seconds of silence, and is of no use from then on."""

    def __init__(self, port: int, patience: float) -> None:
        self._inbox = b"_INBOX." + uuid.uuid4().hex.encode()
        self._socket = socket.create_connection((HOST, port), patience)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self._socket.makefile("rb")
        self._socket.sendall(b"CONNECT %s\r\nSUB %s.* 1\r\n" % (HELLO.encode(), self._inbox))

    def send(self, requests: dict[int, tuple[bytes, bytes, bytes]]) -> None:
        """Each is a subject, a header block and a payload, under a number for its answer."""
        self._socket.sendall(
            b"".join(
                publish_frame(subject, b"%s.%d" % (self._inbox, number), headers, payload)
                for number, (subject, headers, payload) in requests.items()
            )
        )

    def messages(self) -> Iterator[Frame]:
        while True:
            frame = read_frame(self._reader)
            if frame.verb == "PING":
                self._socket.sendall(b"PONG\r\n")
            elif frame.subject:
                yield frame

    def api(self, path: str, **body: object) -> dict:
        """Raises OSError for a refusal too."""
        self.send({0: (f"$JS.API.{path}".encode(), b"", json.dumps(body).encode())})
        answer = json.loads(next(self.messages()).payload or '{"error": "no responders"}')
        if "error" in answer:
            raise OSError(f"{path}: {answer['error']}")
        return answer

    def close(self) -> None:
        self._reader.close()
        self._socket.close()
