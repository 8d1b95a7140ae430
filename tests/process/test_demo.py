"""The program that `make demo` runs."""

import re
import shutil
import signal
import sys

import pytest
from commands import REPOSITORY, processes_naming
from harness import eventually
from harness.gateway import binary


@pytest.fixture
def demo(rig):
    """A copy, so that the command line of each process that it starts names its folder."""
    demo = rig.process("demo")
    shutil.copytree(REPOSITORY / "examples/demo", demo.folder / "copy")
    (demo.folder / "tmp").mkdir()
    demo.env |= {"ACKGATE_BIN": str(binary()), "TMPDIR": str(demo.folder / "tmp")}
    yield demo
    if demo.running:
        demo.terminate()
    assert processes_naming(demo.folder) == []
    assert list((demo.folder / "tmp").iterdir()) == []


def start(demo):
    demo.spawn(sys.executable, "copy/demo.py")
    return demo


def test_it_shows_each_ending(demo):
    demo.env |= {"ACKGATE_SERVER": "not an address", "ACKGATE_LOG_LEVEL": "error"}
    assert start(demo).wait() == 0
    output = demo.output()

    assert re.findall(r" s  (?:worker|gateway) +(.*)", output) == [
        "evt-1, attempt 1: ack, charged $40 for order A",
        "evt-2, attempt 1: nak, the bank did not answer",
        "evt-2, attempt 2: nak, the bank did not answer",
        "evt-2, attempt 3: ack, charged $15 for order B",
        "evt-1 is done already: a duplicate, so no worker gets it",
        "evt-0 has version 1, after 2: stale, so no worker gets it",
        "evt-3, attempt 1: terminate, the order has no amount",
        "evt-3 is kept as a dead letter, with the cause `terminated`",
    ]
    assert re.search(r"^billing +running .* 5 +2 +1 +1 +1 +0 +0$", output, re.MULTILINE)
    assert re.search(r"^evt-3 .* terminated .* the order has no amount$", output, re.MULTILINE)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_behind(demo, number):
    start(demo)
    eventually(lambda: "nak," in demo.output())
    assert len(processes_naming(demo.folder)) >= 3
    demo.signal(number)
    assert demo.wait() == 128 + number
    assert "Traceback" not in demo.output()


def test_ctrl_c_during_the_start_leaves_nothing_behind(demo):
    start(demo)
    eventually(lambda: list((demo.folder / "tmp").glob("ackgate-demo-*")))
    demo.signal(signal.SIGINT)
    assert demo.wait() == 128 + signal.SIGINT


def test_it_says_why_the_gateway_did_not_start(demo):
    demo.env["PATH"] = str(demo.folder)
    assert start(demo).wait() == 1
    assert "cannot run nats-server" in demo.output()
    assert "Traceback" not in demo.output()
