"""The framing of the NATS protocol, in either direction."""

from dataclasses import dataclass
from typing import BinaryIO


@dataclass(frozen=True)
class Frame:
    verb: str
    raw: bytes
    # Only of PUB, HPUB, MSG and HMSG. A subject's bad bytes are kept as surrogates.
    subject: str = ""
    headers: bytes = b""
    payload: bytes = b""

    @property
    def words(self) -> list[bytes]:
        """Those of its first line, without the sizes of a message."""
        words = self.raw.partition(b"\r\n")[0].split()
        return words[: -2 if self.verb.startswith("H") else -1] if self.subject else words

    def with_payload(self, payload: bytes) -> "Frame":
        sizes = [len(self.headers)] * self.verb.startswith("H") + [len(self.headers + payload)]
        line = b" ".join([*self.words, *(b"%d" % size for size in sizes)])
        raw = b"%s\r\n%s%s\r\n" % (line, self.headers, payload)
        return Frame(self.verb, raw, self.subject, self.headers, payload)


def read_frame(source: BinaryIO) -> Frame:
    line = source.readline()
    if not line.endswith(b"\n"):
        raise ConnectionError("the connection has ended")
    words = line.split()
    verb = words[0].decode().upper()
    if verb not in ("PUB", "HPUB", "MSG", "HMSG"):
        return Frame(verb, line)
    size = int(words[-1])
    body = source.read(size + 2)
    if len(body) < size + 2:
        raise ConnectionError("the connection has ended inside a message")
    split = int(words[-2]) if verb.startswith("H") else 0
    subject = words[1].decode(errors="surrogateescape")
    return Frame(verb, line + body, subject, body[:split], body[split:size])


def publish_frame(subject: bytes, reply: bytes, headers: bytes, payload: bytes) -> bytes:
    if not headers:
        return b"PUB %s %s %d\r\n%s\r\n" % (subject, reply, len(payload), payload)
    sizes = (len(headers), len(headers) + len(payload))
    return b"HPUB %s %s %d %d\r\n%s%s\r\n" % (subject, reply, *sizes, headers, payload)


def matches(pattern: str, subject: str) -> bool:
    wanted, tokens = pattern.split("."), subject.split(".")
    if wanted[-1] == ">" and len(tokens) >= len(wanted):
        wanted[-1:] = ["*"] * (len(tokens) - len(wanted) + 1)
    return len(wanted) == len(tokens) and all(
        want in ("*", token) for want, token in zip(wanted, tokens, strict=True)
    )
