"""The schedule, and a short run of the whole."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .schedule import ACTIONS, PROCESSES, QUORUM_LOSS, plan

# Seconds. It takes about one minute.
PATIENCE = 540


def test_a_seed_always_gives_the_same_faults():
    assert plan(1, 50) == plan(1, 50) != plan(2, 50)


@pytest.mark.parametrize("seed", range(5))
def test_a_long_schedule_has_every_fault_and_never_loses_the_quorum_for_long(seed):
    faults = plan(seed, 200)
    assert {(f.role, f.action) for f in faults} == {(r, a) for r in PROCESSES for a in ACTIONS}
    assert len({fault.at for fault in faults}) < len(faults) == 200
    for index, fault in enumerate(faults):
        others = [f for f in faults[:index] if f.role == fault.role and f.until > fault.at]
        assert len(others) < 2 and fault.target not in [other.target for other in others]
        assert not (others and fault.role == "nats" and fault.lasts > QUORUM_LOSS)


def test_the_guarantees_hold_through_a_dozen_faults():
    command = [sys.executable, "-m", "chaos", "--seed=1", "--messages=15000", "--faults=12"]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as run:
        try:
            summary, _ = run.communicate(timeout=PATIENCE)
        finally:
            # Not kill: it has processes of its own to end.
            run.terminate()
    assert run.returncode == 0, summary
    assert "faults: 12\n" in summary and "orders: 10000 messages" in summary
    assert re.search(r"their rows: [1-9]\d* succeeded", summary), summary
