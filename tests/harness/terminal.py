"""Runs a command on a pseudo-terminal, where it draws."""

import contextlib
import os
import pty
import select
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from .gateway import Gateway, binary
from .waiting import eventually


@dataclass
class Screen:
    process: subprocess.Popen
    descriptor: int
    written: bytes = b""

    def wait_for(self, text: str) -> None:
        __tracebackhide__ = True
        eventually(self._read, lambda written: text.encode() in written)

    def _read(self) -> bytes:
        while select.select([self.descriptor], [], [], 0)[0]:
            self.written += os.read(self.descriptor, 1 << 16)
        return self.written


@contextlib.contextmanager
def on_terminal(gateway: Gateway, *words: str) -> Iterator[Screen]:
    ours, theirs = pty.openpty()
    command = [binary(), *words, "--server", gateway.address]
    process = subprocess.Popen(command, env=gateway.env, stdin=theirs, stdout=theirs, stderr=theirs)
    try:
        yield Screen(process, ours)
    finally:
        process.kill()
        process.wait()
        os.close(theirs)
        os.close(ours)
