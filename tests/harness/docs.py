"""Finds the code blocks of the pages under docs/, and runs them as a reader would."""

import os
import re
import sys
from pathlib import Path

from .commands import REPOSITORY
from .gateway import binary
from .process import environment


def block(page: str, containing: str, gateway=None) -> str:
    text = (REPOSITORY / "docs" / page).read_text()
    blocks = re.findall(r"^```\w+\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    (found,) = (block for block in blocks if containing in block)
    return found.replace("localhost:7420", gateway.address) if gateway else found


def shell(script: str, folder: Path) -> dict:
    """The arguments of `subprocess.run` or `Popen`, with our `ackgate` and `python` on the PATH."""
    path = [str(binary().parent), str(Path(sys.executable).parent), os.environ["PATH"]]
    env = environment() | {"PATH": os.pathsep.join(path)}
    return {"args": ["sh", "-ec", script], "cwd": folder, "env": env}
