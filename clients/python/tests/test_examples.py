from pathlib import Path

from scripted import PATIENCE

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_plain_stubs(gateway, python):
    process = python(EXAMPLES / "plain_stubs.py", gateway.address, "billing")
    call = gateway.accept().ready()
    call.deliver("a")
    assert call.open.subscription == "billing"
    assert call.outcome("a").HasField("ack")
    assert process.stdout.readline() == "a\n"


def test_billing(gateway, python):
    process = python(EXAMPLES / "billing.py")
    call = gateway.accept().ready()
    orders = {
        "ack": b'{"amount": 5, "account": "a"}',
        "defer": b'{"amount": 5}',
        "terminate": b"{}",
        "nak": b"not JSON",
    }
    for verdict, payload in orders.items():
        call.deliver(verdict, payload=payload)
        assert call.outcome(verdict).WhichOneof("verdict") == verdict
    process.terminate()
    assert process.wait(PATIENCE) == 0
