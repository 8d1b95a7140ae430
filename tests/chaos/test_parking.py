"""The checker finds a parked message that is acked too soon, lost, mixed up or early."""

import pytest

from .history import Gauges
from .story import Story


@pytest.fixture(params=[True, False], ids=["ordered", "plain"])
def story(request) -> Story:
    """The message 1 has succeeded, and the message 2 has an embargo until second 30."""
    story = Story(ordered=request.param)
    story.lease(story.publish("a", 1), 1, "ack")
    story.publish("b", 2, due=30)
    return story


@pytest.mark.parametrize(
    ("settled", "parked", "next_owner", "broken"),
    [(2, 0, "one", {"G1"}), (2, 1, "one", set()), (1, 0, "one", set()), (2, 0, "two", set())],
    ids=["not parked", "parked", "not acked", "by an owner that has been replaced"],
)
def test_g1_an_open_message_is_acked_only_if_parked(story, settled, parked, next_owner, broken):
    story.history.gauges = [
        Gauges(5, "one", settled, ended=1, parked=parked, holds=0),
        Gauges(6, next_owner, settled=1, ended=1, parked=0, holds=0),
    ]
    story.lease(2, 30, "ack")
    assert story.broken(succeeded=2) == broken


def test_g1_an_ending_that_is_counted_later_does_not_excuse_an_ack(story):
    story.history.gauges = [
        Gauges(5, "one", settled=2, ended=1, parked=0, holds=0),
        Gauges(6, "one", settled=2, ended=2, parked=0, holds=0),
    ]
    story.lease(2, 30, "ack")
    assert story.broken(succeeded=2) == {"G1"}


@pytest.mark.parametrize("final", [{"succeeded": 1}, {"succeeded": 1, "duplicate": 1}])
def test_g1_a_parked_message_is_lost_whatever_the_gateway_counts(story, final):
    story.history.gauges = [Gauges(5, "one", settled=2, ended=1, parked=1, holds=0)]
    assert story.broken(**final) == {"G1", "G7"}


def test_g1_a_message_stays_parked_after_its_ending(story):
    story.lease(2, 30, "ack")
    story.history.parked = 1
    assert story.broken(succeeded=2) == {"G1"}


def test_g1_a_message_comes_back_with_the_payload_of_another(story):
    story.lease(2, 30, "ack")
    story.history.leases[-1].body_id = "a"
    assert story.broken(succeeded=2) == {"G1"}


def test_g5_a_message_runs_before_its_embargo_ends(story):
    story.lease(2, 29.9, "ack")
    assert story.broken(succeeded=2) == {"G5"}
