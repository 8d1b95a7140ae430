"""For tests of commands that need no gateway, or that start servers of their own."""

import subprocess
from pathlib import Path

from .gateway import binary
from .process import environment
from .waiting import PATIENCE

REPOSITORY = Path(__file__).parents[2]


def ackgate(
    *words: object, code: int = 0, cwd: Path | None = None, **env: str
) -> subprocess.CompletedProcess:
    """Runs the binary to its end, and asserts its exit code. The output is text."""
    done = subprocess.run(
        [str(word) for word in (binary(), *words)],
        cwd=cwd,
        env=environment() | env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == code, done.stderr
    return done


def processes_naming(folder: Path) -> list[str]:
    """The command lines that have the folder's path in them."""
    listing = subprocess.check_output(["ps", "-A", "-ww", "-o", "args="], errors="replace")
    return [line for line in listing.splitlines() if str(folder) in line]
