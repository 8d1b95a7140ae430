"""The checker finds a lease that flow control should have held back."""

import pytest

from .history import Pause
from .settings import NARROW, max_in_flight
from .story import Story

LIMIT = max_in_flight(NARROW)


@pytest.fixture
def story() -> Story:
    return Story(ordered=False, has_tenants=True)


@pytest.mark.parametrize(
    ("tenant", "got", "then", "broken"),
    [
        (NARROW, 2, "recorded", {"flow"}),
        (NARROW, 3, "recorded", set()),
        (NARROW, 2, "not_held", set()),
        ("other", 2, "recorded", set()),
    ],
    ids=["one too many", "after the others", "the others were revoked", "another tenant"],
)
def test_a_tenant_keeps_to_its_max_in_flight(story, tenant, got, then, broken):
    for number in range(LIMIT):
        story.lease(story.publish(f"a{number}", tenant=NARROW), 1, "ack", until=3, then=then)
    story.lease(story.publish("b", tenant=tenant), got, "ack")
    assert story.broken(succeeded=LIMIT + 1) == broken


def test_a_delivery_names_another_tenant(story):
    story.lease(story.publish("a", tenant="x"), 1, "ack")
    story.history.leases[0].tenant = ""
    assert story.broken(succeeded=1) == {"flow"}


@pytest.mark.parametrize(
    ("tenant", "published", "got", "broken"),
    [("x", 3, 4, {"flow"}), ("x", 3, 6, set()), ("x", 1, 4, set()), ("y", 3, 4, set())],
    ids=["paused", "resumed", "perhaps granted before", "another tenant"],
)
def test_a_paused_tenant_gets_no_lease(story, tenant, published, got, broken):
    story.history.pauses.append(Pause("x", since=2, until=5))
    story.lease(story.publish("a", tenant=tenant, published=published), got, "ack")
    assert story.broken(succeeded=1) == broken


@pytest.mark.parametrize(
    ("scope", "tenant", "got", "call_made", "broken"),
    [
        ("tenant", "x", 3, 0, {"flow"}),
        ("subscription", "y", 3, 0, {"flow"}),
        ("tenant", "y", 3, 0, set()),
        ("", "x", 3, 0, set()),
        ("tenant", "x", 2, 0, set()),
        ("tenant", "x", 4, 0, set()),
        # Another call may be to a new owner.
        ("tenant", "x", 3, 2.5, set()),
    ],
)
def test_a_defer_holds_back_its_scope_for_its_delay(story, scope, tenant, got, call_made, broken):
    first = story.publish("a", tenant="x")
    defer = story.lease(first, 1, "defer", until=2, delay=2, scope=scope)
    story.lease(story.publish("b", tenant=tenant), got, "ack", call_made=call_made)
    story.lease(first, 5, "ack", defers=1, last_error=defer)
    assert story.broken(succeeded=2) == broken
