"""Real processes under load and seeded faults, and a checker of what they saw. See `make chaos`."""

import sys
from pathlib import Path

# The harness of the process tests.
sys.path.append(str(Path(__file__).resolve().parents[1] / "process"))
