"""Logs of JSON lines. A line is one unbuffered write, so it outlives kill -9 of its writer."""

import json
import os
from collections.abc import Iterator
from pathlib import Path


class Log:
    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)

    def write(self, *record: object) -> None:
        line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
        if os.write(self._file, line) != len(line):
            raise OSError("a record was cut short; is the disk full?")

    def close(self) -> None:
        os.close(self._file)


def read(path: Path) -> Iterator[list]:
    """Leaves out a last line that was cut short: its writer never acted on it."""
    with path.open("rb") as lines:
        yield from (json.loads(line) for line in lines if line.endswith(b"\n"))
