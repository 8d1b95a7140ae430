"""The checker finds a breach of each guarantee, and allows what each one's limit allows."""

import pytest

from . import records
from .settings import BACKOFF, MAX_ATTEMPTS, TIMEOUT, TIMEOUT_REASON
from .story import Story, counts


@pytest.fixture(params=[True, False], ids=["ordered", "plain"])
def story(request) -> Story:
    return Story(ordered=request.param)


@pytest.fixture
def ordered() -> Story:
    return Story(ordered=True)


@pytest.fixture
def plain() -> Story:
    return Story(ordered=False)


def test_a_history_with_every_ending_passes(ordered):
    first = ordered.publish("a", 2)
    nak = ordered.lease(first, 1, "nak", delay=1)
    ordered.lease(first, 3, "ack", attempt=2, last_error=nak)
    ordered.publish("a", 3)
    ordered.publish("b", 2)
    terminated = ordered.publish("c", 4)
    ordered.dead_letter(terminated, "terminated", ordered.lease(terminated, 4, "terminate"))
    # A dead letter has marked neither its id nor its version.
    ordered.lease(ordered.publish("c", 4), 5, "ack")
    assert ordered.broken(succeeded=2, duplicate=1, stale=1, dead=1) == set()


def test_g1_a_message_that_never_ran(story):
    story.publish("a")
    assert story.broken(open=1) == {"G1"}


def test_g1_a_retry_that_never_came(story):
    story.lease(story.publish("a"), 1, "nak")
    assert story.broken(open=1) == {"G1"}


def test_g1_a_terminate_without_its_dead_letter(story):
    story.lease(story.publish("a"), 1, "terminate")
    assert story.broken(dead=1) == {"G1", "G7"}


def test_g1_two_endings(story):
    message = story.publish("a")
    story.dead_letter(message, "terminated", story.lease(message, 1, "terminate", then=""))
    story.lease(message, 2, "ack")
    assert "G1" in story.broken(dead=1)


def test_g1_a_message_that_expired_in_a_stream_without_limits(story):
    story.dead_letter(story.publish("a"), "expired")
    assert story.broken(expired=1) == {"G1"}


def test_g1_a_sound_message_is_blamed_for_a_worker_that_flaps(story):
    message = story.publish("a")
    for second in range(5):
        story.lease(message, second, then="", call_made=second)
    story.dead_letter(message, "worker_lost", attempts=0)
    assert story.broken(dead=1) == {"G1"}


def test_g1_a_message_that_jetstream_still_holds(story):
    story.lease(story.publish("a"), 1, "ack")
    story.history.unsettled = 1
    assert story.broken(succeeded=1) == {"G1"}


def test_an_ack_without_a_receipt_may_have_counted(story):
    story.lease(story.publish("a"), 1, "ack", then="not_held")
    story.publish("a", 2)
    assert story.broken(succeeded=1, duplicate=1) == set()


def test_an_ack_without_a_receipt_may_not_have_counted(story):
    message = story.publish("a")
    story.lease(message, 1, "ack", then="")
    story.lease(message, 9, "ack", in_doubt=True)
    assert story.broken(succeeded=1) == set()


def test_g1_an_ack_that_a_later_lease_disproves_is_no_ending(story):
    message = story.publish("a")
    story.lease(message, 1, "ack", then="")
    story.lease(message, 9, then="", call_made=8)
    assert story.broken(open=1) == {"G1"}


def test_g2_a_copy_runs_after_the_ack(story):
    story.lease(story.publish("a", 1), 1, "ack")
    story.lease(story.publish("a", 2), 2, "ack")
    assert story.broken(succeeded=1, duplicate=1) == {"G2"}


def test_g2_the_message_itself_is_leased_after_its_ack(story):
    message = story.publish("a")
    story.lease(message, 1, "ack")
    story.lease(message, 9, then="", call_made=8)
    assert "G2" in story.broken(succeeded=1)


def test_g2_two_copies_run_at_once(plain):
    first, second = plain.publish("a"), plain.publish("a")
    plain.lease(first, 1, "nak", until=3)
    plain.lease(second, 2, "ack", until=4)
    assert plain.broken(succeeded=1, duplicate=1) == {"G2"}


def test_a_frozen_worker_may_read_its_delivery_after_another_has_acked(story):
    message = story.publish("a")
    story.lease(message, 5, "ack", in_doubt=True)
    story.lease(message, 9, "ack", then="not_held")
    assert story.broken(succeeded=1) == set()


@pytest.mark.parametrize("version", [1, 2])
def test_g3_a_version_at_or_below_the_recorded_one_runs(ordered, version):
    ordered.lease(ordered.publish("a", 2), 1, "ack")
    ordered.lease(ordered.publish("b", version), 2, "ack")
    assert ordered.broken(succeeded=1, stale=1) == {"G3"}


def test_g4_two_messages_of_a_key_run_at_once(ordered):
    ordered.lease(ordered.publish("a", 1), 1, "ack", until=3)
    ordered.lease(ordered.publish("b", 2), 2, "ack")
    assert ordered.broken(succeeded=2) == {"G4"}


def test_g4_a_message_overtakes_a_retry(ordered):
    first, second = ordered.publish("a", 1), ordered.publish("b", 2)
    nak = ordered.lease(first, 1, "nak")
    ordered.lease(second, 2, "ack")
    ordered.lease(first, 3, "ack", attempt=2, last_error=nak)
    assert ordered.broken(succeeded=2) == {"G4"}


def test_other_keys_may_overtake(ordered):
    ordered.lease(ordered.publish("a", key="x"), 1, "ack", until=3)
    ordered.lease(ordered.publish("b", key="y"), 2, "ack")
    assert ordered.broken(succeeded=2) == set()


def test_a_worker_whose_lease_was_revoked_may_still_be_running(ordered):
    first, second = ordered.publish("a", 1), ordered.publish("b", 2)
    ordered.lease(first, 1, "ack", until=20, then="timed_out")
    ordered.lease(first, 6, "ack", attempt=2, in_doubt=True, last_error=TIMEOUT_REASON)
    ordered.lease(second, 7, "ack")
    assert ordered.broken(succeeded=2) == set()


@pytest.mark.parametrize("then", ["recorded", ""])
@pytest.mark.parametrize(
    ("verdict", "step"), [("nak", {"attempt": 2}), ("defer", {"defers": 1})], ids=["nak", "defer"]
)
@pytest.mark.parametrize(("got", "broken"), [(3.9, {"G5"}), (4, set())])
def test_g5_a_retry_waits_for_its_delay(story, then, verdict, step, got, broken):
    message = story.publish("a")
    cause = story.lease(message, 1, verdict, until=2, delay=2, then=then)
    story.lease(message, got, "ack", last_error=cause, **step)
    assert story.broken(succeeded=1) == broken


def test_a_nak_without_a_receipt_may_have_been_lost_with_its_delay(story):
    message = story.publish("a")
    story.lease(message, 1, "nak", delay=60, then="")
    story.lease(message, 2, "ack", in_doubt=True)
    assert story.broken(succeeded=1) == set()


def test_g5_a_recorded_nak_is_forgotten(story):
    message = story.publish("a")
    story.lease(message, 1, "nak")
    story.lease(message, 9, "ack")
    assert story.broken(succeeded=1) == {"G5"}


def test_g5_a_defer_spends_an_attempt(story):
    message = story.publish("a")
    defer = story.lease(message, 1, "defer")
    story.lease(message, 9, "ack", attempt=2, defers=1, last_error=defer)
    assert story.broken(succeeded=1) == {"G5"}


def test_g5_a_lost_lease_spends_an_attempt(story):
    message = story.publish("a")
    story.lease(message, 1, then="not_held")
    story.lease(message, 9, "ack", attempt=2, in_doubt=True)
    assert story.broken(succeeded=1) == {"G5"}


@pytest.mark.parametrize(("got", "broken"), [(TIMEOUT, {"G5"}), (TIMEOUT + BACKOFF, set())])
def test_g5_a_delivery_that_nobody_saw_may_time_out_but_no_sooner(story, got, broken):
    story.lease(story.publish("a"), got, "ack", attempt=2, in_doubt=True, last_error=TIMEOUT_REASON)
    assert story.broken(succeeded=1) == broken


@pytest.mark.parametrize(("naks", "broken"), [(MAX_ATTEMPTS - 1, {"G5"}), (MAX_ATTEMPTS, set())])
def test_g5_a_message_dies_only_of_all_its_attempts(story, naks, broken):
    message, nak = story.publish("a"), ""
    for attempt in range(1, naks + 1):
        nak = story.lease(message, attempt, "nak", attempt=attempt, last_error=nak)
    story.dead_letter(message, "attempts_exhausted", nak, MAX_ATTEMPTS)
    assert story.broken(dead=1) == broken


@pytest.mark.parametrize("then", ["timed_out recorded", "not_held recorded", "recorded recorded"])
def test_g6_an_outcome_counts_under_a_lease_that_is_over(story, then):
    story.lease(story.publish("a"), 1, "ack", then=then)
    assert "G6" in story.broken(succeeded=1)


def test_g6_a_late_terminate_makes_a_dead_letter(story):
    message = story.publish("a")
    story.dead_letter(message, "terminated", story.lease(message, 1, "terminate", then="timed_out"))
    assert story.broken(dead=1) == {"G6"}


def test_g6_an_outcome_counts_after_the_next_lease_was_granted(story):
    message = story.publish("a")
    story.lease(message, 1, "ack", until=9)
    story.lease(message, 5, then="", call_made=4)
    assert "G6" in story.broken(succeeded=1)


def test_g6_a_lease_is_used_twice(story):
    story.lease(story.publish("a", 1), 1, "ack", token="same")
    story.lease(story.publish("b", 2), 2, "ack", token="same")
    assert story.broken(succeeded=2) == {"G6"}


@pytest.mark.parametrize(
    "final", [{"succeeded": 2}, {"succeeded": 1, "duplicate": 1}, {"stale": 1}]
)
def test_g7_the_final_counts_differ_from_the_checkers(story, final):
    story.lease(story.publish("a"), 1, "ack")
    assert story.broken(**final) == {"G7"}


@pytest.mark.parametrize(
    ("samples", "broken"),
    [
        ([("one", counts(open=1) | {"received": 0})], {"G7"}),
        ([("one", counts(duplicate=1))], {"G7"}),
        ([("one", counts(succeeded=1)), ("one", counts(open=1))], {"G7"}),
        ([("new owner", counts(succeeded=1)), ("old owner", counts(open=1))], set()),
    ],
)
def test_g7_counts_on_the_way_balance_and_never_fall(story, samples, broken):
    story.lease(story.publish("a"), 1, "ack")
    story.history.samples = samples
    assert story.broken(succeeded=1) == broken


def test_a_log_is_read_up_to_where_its_writer_was_killed(tmp_path):
    path = tmp_path / "log"
    path.write_bytes(b'["open",1,[]]\n["got",2,[["L')
    assert list(records.read(path)) == [["open", 1, []]]
