"""A team's own durable consumer, and the program that pulled from it before Ackgate."""

import json
import socket
import uuid

from harness import PATIENCE, Consumer, Stream
from harness.ports import HOST
from harness.wire import publish_frame, read_frame


def create_consumer(stream: Stream, name: str = "legacy", /, **config) -> Consumer:
    config = {"durable_name": name, "ack_policy": "explicit"} | config
    stream.js.api(f"CONSUMER.CREATE.{stream.name}.{name}", stream_name=stream.name, config=config)
    return stream.consumer(name)


class Puller:
    """Has a connection of its own, so that its pulls end when it is closed."""

    def __init__(self, port: int, consumer: Consumer) -> None:
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{consumer.stream.name}.{consumer.name}".encode()
        self._inbox = f"_INBOX.{uuid.uuid4().hex}".encode()
        self._ack_subjects: dict[int, bytes] = {}
        self._socket = socket.create_connection((HOST, port), PATIENCE)
        self._reader = self._socket.makefile("rb")
        hello = b'CONNECT {"verbose": false, "headers": true}\r\nSUB %s 1\r\n' % self._inbox
        self._socket.sendall(hello)

    def pull(self, batch: int = 1, **options) -> None:
        """Asks, and does not wait."""
        body = json.dumps({"batch": batch} | options).encode()
        self._socket.sendall(publish_frame(self._subject, self._inbox, b"", body))

    def fetch(self, batch: int, **options) -> list[int]:
        """Returns the sequences, once it has them all or the pull has ended."""
        self.pull(batch, **options)
        sequences = []
        while len(sequences) < batch:
            frame = read_frame(self._reader)
            if frame.verb == "PING":
                self._socket.sendall(b"PONG\r\n")
            elif frame.subject == self._inbox.decode():
                break
            elif frame.subject:
                reply = frame.raw.split(maxsplit=4)[3]
                tokens = reply.split(b".")
                # The longer form of an ack subject has a domain and an account in front.
                sequences.append(int(tokens[5 if len(tokens) == 9 else 7]))
                self._ack_subjects[sequences[-1]] = reply
        return sequences

    def answer(self, verdict: bytes, *sequences: int) -> None:
        for sequence in sequences:
            self._socket.sendall(publish_frame(self._ack_subjects[sequence], b"", b"", verdict))

    def __enter__(self) -> "Puller":
        return self

    def __exit__(self, *_) -> None:
        # The answer to a ping shows that the server has read all that came before.
        self._socket.sendall(b"PING\r\n")
        while read_frame(self._reader).verb != "PONG":
            pass
        self._reader.close()
        self._socket.close()
