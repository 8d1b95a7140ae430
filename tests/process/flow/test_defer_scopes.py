"""A worker's defer can hold back its message, its tenant or the whole subscription."""

import pytest
from harness import ack, defer

HOUR = 3600


@pytest.mark.parametrize(
    ("scope", "flowing", "state", "blocked_by"),
    [
        ("message", ["a2", "b1"], "running", None),
        ("tenant", ["b1"], "running", "tenant_deferred"),
        ("subscription", [], "blocked", "deferred"),
    ],
)
def test_a_defer_holds_its_scope_until_an_operator_retries_all(
    orders, serve, scope, flowing, state, blocked_by
):
    gateway = serve(tenant="subject:2")
    worker = gateway.worker(lambda d: None if d.id == "a1" and not d.defers else ack(), slots=10)
    orders.publish(id="a1", subject="orders.a")
    worker.answer(worker.take(), defer("429", HOUR, scope))
    worker.sync()

    orders.publish(id="a2", subject="orders.a")
    orders.publish(id="b1", subject="orders.b")

    done = len(flowing)
    gateway.wait_counts(succeeded=done, open=3 - done, state=state, blocked_by=blocked_by)
    assert sorted(d.id for d in worker.take_many(done)) == flowing
    worker.assert_nothing_new()
    gateway.cli("retry", "billing", "--all", "--yes")
    gateway.wait_counts(succeeded=3, failed_attempts=0, blocked_by=None)
    assert {delivery.attempt for delivery in worker.deliveries} == {1}


@pytest.mark.parametrize(
    ("scope", "tenant"), [("tenant", "subject:2"), ("tenant", None), ("subscription", "subject:2")]
)
def test_the_scope_waits_out_the_delay_and_goes_on(orders, serve, scope, tenant):
    gateway = serve(tenant=tenant)
    worker = gateway.worker()
    orders.fill(3)
    first = worker.take()

    worker.answer(first, defer("429", 0.7, scope))

    for _ in range(3):
        delivery = worker.take()
        assert delivery.arrived - first.answered >= 0.7
        worker.answer(delivery, ack())
    gateway.wait_counts(succeeded=3, failed_attempts=0)
