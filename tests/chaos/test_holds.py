"""The checker finds a message that passes a hold, and allows each way in which a hold ends."""

import pytest

from .repairs import STALE_READS
from .story import Story


@pytest.fixture
def story() -> Story:
    """The message 1 has died at second 1, and the message 2 of its key waits."""
    story = Story(holds=True)
    dead = story.publish("a", 1)
    story.dead_letter(dead, "terminated", story.lease(dead, 1, "terminate"))
    story.publish("b", 2)
    return story


def test_g4_a_message_passes_a_hold_that_nobody_ends(story):
    story.lease(2, 5, "ack")
    assert story.broken(dead=1, succeeded=1) == {"G4"}


def test_g4_a_message_passes_a_hold_from_behind_a_duplicate(story):
    story.lease(story.publish("c", 3), 5, "ack")
    assert "G4" in story.broken(dead=1, succeeded=1, duplicate=1)


@pytest.mark.parametrize(("got", "broken"), [(4, {"G4"}), (6, set())])
def test_a_discard_ends_a_hold_and_other_keys_do_not_wait(story, got, broken):
    story.lease(story.publish("c", key="other"), 2, "ack")
    story.discard(1, asked=5)
    story.lease(2, got, "ack")
    assert story.broken(dead=1, succeeded=2) == broken


@pytest.mark.parametrize(("got", "broken"), [(4, {"G4"}), (6, set())])
def test_a_redrive_ends_a_hold_with_its_ack_and_not_with_its_start(story, got, broken):
    redrive = story.repair("redrive", 1, asked=3, include_stale=True)
    story.lease(1, 5, "ack", repair=redrive)
    story.row(redrive, 1, "succeeded")
    story.history.kept_letters.clear()
    story.lease(2, got, "ack")
    assert story.broken(dead=1, succeeded=1) == broken


def test_g4_a_redrive_that_fails_frees_the_key(story):
    redrive = story.repair("redrive", 1, asked=3)
    reason = story.lease(1, 4, "terminate", repair=redrive)
    story.row(redrive, 1, "failed_differently", cause="terminated", reason=reason, attempts=1)
    story.lease(2, 6, "ack")
    assert story.broken(dead=1, succeeded=1) == {"G4"}


def test_g1_a_key_stays_held_after_the_discard(story):
    story.discard(1, asked=5)
    assert story.broken(dead=1, open=1) == {"G1"}


@pytest.mark.parametrize("where", ["at the end", "in a listing"])
def test_a_discarded_letter_is_back(story, where):
    story.discard(1, asked=5)
    story.lease(2, 6, "ack")
    if where == "at the end":
        story.history.kept_letters += story.history.dead_letters
    else:
        story.history.listings.append((6 + STALE_READS, story.history.dead_letters))
    assert story.broken(dead=1, succeeded=1) == {"repair"}


def test_a_redrive_may_miss_a_letter_that_is_discarded(story):
    story.repair("redrive", 1, asked=5)
    story.discard(1, asked=5)
    story.lease(2, 6, "ack")
    assert story.broken(dead=1, succeeded=1) == set()
