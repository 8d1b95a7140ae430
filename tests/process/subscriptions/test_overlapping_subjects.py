"""`subjects` that overlap in part are the server's to take or to refuse."""

import pytest
from harness import ack, eventually
from harness.commands import ackgate
from harness.gateway import to_toml
from harness.jetstream import JetStreamError

PARTLY = ["orders.*.acme", "orders.acme.*"]


def test_the_server_decides_and_a_message_on_both_runs_once(js, orders, serve):
    for subject in ("orders.x.acme", "orders.acme.acme", "orders.x.x", "orders.acme.x"):
        orders.publish(subject=subject)
    gateway = serve(subjects=PARTLY)
    try:
        js.api("CONSUMER.CREATE.ORDERS", stream_name="ORDERS", config={"filter_subjects": PARTLY})
    except JetStreamError:
        status = eventually(gateway.status, lambda status: "overlap" in status["detail"])
        assert status["blocked_by"] == "consumer"
    else:
        worker = gateway.worker(lambda _: ack())
        gateway.wait_counts(succeeded=3)
        ran = sorted(delivery.subject for delivery in worker.deliveries)
        assert ran == ["orders.acme.acme", "orders.acme.x", "orders.x.acme"]


@pytest.mark.parametrize(
    "table",
    [
        {"subscriptions": {"a": {"stream": "A", "subjects": ["a.*.x", "a.>"]}}},
        {"streams": {"A": {"subjects": PARTLY}}},
    ],
    ids=["one filter covers another", "a stream's subjects"],
)
def test_what_every_server_refuses_is_a_mistake_of_the_file(tmp_path, table):
    (tmp_path / "a.toml").write_text(to_toml(table))
    assert "overlapping" in ackgate("check", "-c", tmp_path / "a.toml", code=1).stderr
