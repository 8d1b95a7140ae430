//! What the engine makes of the limits that it finds on a stream and its consumer.

use super::rig::{ACK, Rig};
use crate::engine::testing::SECOND;

/// Runs one message before a gap of three, and one after it.
fn missed_in_a_gap(skips_sequences: bool) -> u64 {
    let mut rig = Rig::new(|_| {});
    (rig.source.is_whole, rig.source.skips_sequences) = (true, skips_sequences);
    rig.join(0, 1);
    rig.wait(10 * SECOND);
    for lost in [0, 3] {
        rig.lose(lost);
        rig.publish("a");
        rig.reply(ACK);
    }
    rig.wait(10 * SECOND);
    let counts = rig.engine.base.ledger.state().counts;
    assert_eq!(counts.succeeded, 2);
    counts.missed
}

#[test]
fn a_gap_in_a_stream_that_is_read_whole_is_counted_once() {
    assert_eq!(missed_in_a_gap(false), 3);
}

#[test]
fn a_gap_in_a_mirror_is_not_counted() {
    assert_eq!(missed_in_a_gap(true), 0);
}
