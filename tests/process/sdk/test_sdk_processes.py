"""Workers as programs: the examples, and what a signal does to one."""

import signal
import sys

import pytest
from harness import eventually
from harness.commands import REPOSITORY
from harness.sdk import KINDS

# The handler of "quick" ends as soon as the drain has begun, and that of "slow" never does.
DRAINING = """
import asyncio, sys, time
from ackgate import Worker

worker = Worker(sys.argv[1], drain_timeout=2)

def goes_on(message):
    return message.id == "slow" or worker.state["billing"] != "draining"

def plain(message):
    sys.stderr.write(f"started {message.id}\\n")
    while goes_on(message):
        time.sleep(0.01)

async def asynchronous(message):
    sys.stderr.write(f"started {message.id}\\n")
    while goes_on(message):
        await asyncio.sleep(0.01)

worker.handler("billing", concurrency=2)(plain if sys.argv[2] == "plain" else asynchronous)
worker.run()
"""


@pytest.mark.parametrize("kind", KINDS)
def test_sigterm_finishes_what_it_can_and_hands_back_the_rest(rig, orders, serve, kind):
    gateway = serve(max_attempts=1, max_losses=1)
    for id in ("quick", "slow", "later"):
        orders.publish(id=id)
    process = rig.process("worker")
    process.spawn(sys.executable, "-c", DRAINING, gateway.address, kind)
    eventually(lambda: process.output().count("started") == 2)

    assert process.terminate() == 0
    assert "started later" not in process.output()
    gateway.wait_status(succeeded=1, dead=0, in_flight=0, workers=0)
    rest = gateway.worker(slots=2).take_many(2)
    assert {(d.id, d.attempt, d.defers) for d in rest} == {("slow", 1, 0), ("later", 1, 0)}
    assert gateway.logged("lost a worker") == []


def test_the_worker_on_plain_stubs(rig, orders, serve):
    gateway = serve()
    ids = [f"order-{n}" for n in range(25)]
    orders.publish_all(orders.message(id=id) for id in ids)
    process = rig.process("worker")
    example = REPOSITORY / "clients/python/examples/plain_stubs.py"
    process.spawn(sys.executable, example, gateway.address, "billing")

    gateway.wait_counts(succeeded=25)
    assert process.output().split() == ids


def test_the_billing_example(rig, orders, serve):
    gateway = serve(backoff=["1h"])
    for order in ({"amount": 5, "account": "a"}, {"amount": 5}, {}):
        orders.publish(order)
    process = rig.process("worker")
    process.env["ACKGATE_SERVER"] = gateway.address
    process.spawn(sys.executable, REPOSITORY / "clients/python/examples/billing.py")

    gateway.wait_status(succeeded=1, waiting=1, dead=1)
    process.signal(signal.SIGINT)
    assert process.wait() == 0
    assert "Traceback" not in process.output()
