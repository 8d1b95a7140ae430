"""A child process that can be started again, and whose output is kept."""

import os
import signal
import subprocess
from pathlib import Path

from .waiting import PATIENCE

# The PYTHONPATH of a child process that imports the harness.
IMPORT_ROOT = str(Path(__file__).resolve().parents[1])


def environment() -> dict[str, str]:
    """Ours, without the variables by which a developer's shell could redirect a test."""
    return {k: v for k, v in os.environ.items() if not k.startswith("ACKGATE_") and k != "RUST_LOG"}


class Process:
    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self.folder = folder
        self.env = environment()
        self._output = folder / "output.log"
        self._output.touch()
        self._child: subprocess.Popen | None = None

    def spawn(self, *command: object) -> None:
        assert self._child is None, f"{self.folder.name} has been started already"
        with self._output.open("ab") as output:
            self._child = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def check_alive(self) -> None:
        """Raises if it has exited without the test having ended it or waited for it."""
        if self._child is not None and not self.running:
            raise RuntimeError(f"{self.folder.name} exited with {self._child.returncode}")

    def output(self) -> str:
        """Standard output and error of all its runs."""
        return self._output.read_text(errors="replace")

    def signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = PATIENCE) -> int:
        code = self._child.wait(timeout)
        self._child = None
        return code

    def terminate(self, timeout: float = PATIENCE) -> int:
        """Sends SIGTERM, and returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self) -> None:
        """As kill -9."""
        self.check_alive()
        self.close()

    def close(self) -> None:
        if self._child is not None:
            self._child.kill()
            self.wait()
