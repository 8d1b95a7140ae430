"""A run fails if it never parked, never had several tenants, or never held a key."""

import pytest

from .coverage import Coverage
from .history import Gauges
from .story import Story


def gaps(tenant: str = "y", published: float = 2, **gauges: int) -> list[str]:
    story = Story(holds=True, has_tenants=True)
    dead = story.publish("a", 1, tenant="x")
    story.dead_letter(dead, "terminated", story.lease(dead, 1, "terminate"))
    story.discard(dead, asked=5)
    story.lease(story.publish("b", 2, tenant="x", published=published), 7, "ack")
    story.lease(story.publish("c", key="other", tenant=tenant), 8, "ack")
    sample = Gauges(3, "one", settled=2, ended=1, parked=1, holds=1)
    story.history.gauges.append(sample._replace(**gauges))
    return list(Coverage(story.history).gaps())


def test_a_run_with_all_three_has_no_gap():
    assert gaps() == []


@pytest.mark.parametrize(
    ("change", "gap"),
    [
        ({"parked": 0}, "never parked a message"),
        ({"settled": 1}, "never parked a message"),
        ({"tenant": "x"}, "never had several tenants"),
        ({"holds": 0}, "never held a key"),
        ({"published": 6}, "never held a key"),
    ],
)
def test_a_run_that_missed_one_says_which(change, gap):
    assert gaps(**change) == [f"test {gap}"]
