"""What running processes have used, from Linux."""

import re
import time
from pathlib import Path

from harness.process import Process


def cpu_seconds(process: Process) -> float:
    """Of all its threads. The number is what clock_getcpuclockid(3) gives, which Python lacks."""
    return time.clock_gettime((~process.pid << 3) | 2)


def resident_mib(process: Process) -> float:
    return _status_mib(process, "VmRSS")


def peak_mib(process: Process) -> float:
    return _status_mib(process, "VmHWM")


def reset_peak(process: Process) -> None:
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _status_mib(process: Process, field: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"^{field}:\s*(\d+) kB", status, re.MULTILINE)[0]) / 1024
