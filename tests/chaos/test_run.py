"""The schedule, and short runs of the whole."""

import contextlib
import os
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator

import pytest
from harness.process import IMPORT_ROOT

from .schedule import ACTIONS, HARDEST_ON_NATS, QUORUM_LOSS, plan
from .waves import BACKLOG

# Seconds. It takes about one minute.
PATIENCE = 540
# By the number of NATS nodes: the seed, the faults and the messages of a short run. With an odd
# seed and an even one, each subscription with tenants has both kinds of backlog.
SHORT_RUNS = {3: (85, 12, 9_000), 1: (54, 10, 6_000)}


def test_a_seed_always_gives_the_same_faults():
    assert plan(1, 50, 3) == plan(1, 50, 3) != plan(2, 50, 3)


@pytest.mark.parametrize("nodes", [1, 3])
@pytest.mark.parametrize("seed", range(5))
def test_a_long_schedule_has_every_fault_and_never_loses_the_quorum_for_long(seed, nodes):
    faults = plan(seed, 200, nodes)
    kinds = Counter((fault.role, fault.action) for fault in faults)
    assert kinds.keys() == {(role, action) for role in ACTIONS for action in ACTIONS[role]}
    assert kinds["nats", HARDEST_ON_NATS[nodes]] >= 15
    assert len({fault.at for fault in faults}) < len(faults) == 200
    for index, fault in enumerate(faults):
        others = [f for f in faults[:index] if f.role == fault.role and f.until > fault.at]
        assert len(others) < 2 and fault.target not in [other.target for other in others]
        loses_quorum = fault.role == "nats" and (others or nodes == 1)
        assert not (loses_quorum and fault.lasts > QUORUM_LOSS)


@pytest.fixture(scope="module")
def runs() -> Iterator[dict[int, subprocess.Popen]]:
    """Side by side, since a run mostly waits."""
    environment = os.environ | {"PYTHONPATH": IMPORT_ROOT}
    with contextlib.ExitStack() as cleanup:
        runs = {}
        for nodes, (seed, faults, messages) in SHORT_RUNS.items():
            command = [sys.executable, "-m", "chaos", f"--nodes={nodes}", f"--seed={seed}"]
            command += [f"--faults={faults}", f"--messages={messages}"]
            run = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            runs[nodes] = cleanup.enter_context(run)
            # Not kill: it has processes of its own to end.
            cleanup.callback(run.terminate)
        yield runs


@pytest.mark.parametrize("nodes", SHORT_RUNS)
def test_the_guarantees_hold_through_a_short_run(runs, nodes):
    _, faults, messages = SHORT_RUNS[nodes]
    summary, _ = runs[nodes].communicate(timeout=PATIENCE)
    assert runs[nodes].returncode == 0, summary
    assert (
        f"faults: {faults}\n" in summary
        and f"orders: {messages // 2 + BACKLOG} messages" in summary
    )
    assert re.search(rf"nats: .*\b[1-9]\d* {HARDEST_ON_NATS[nodes]}", summary), summary
    assert re.search(r"dropped [1-9]\d* streams", summary), summary
    assert re.search(r"their rows: [1-9]\d* succeeded", summary), summary
    assert re.search(r"scoped defers: [1-9]\d* tenant", summary), summary
