//! Parking on a limits stream. The simulator tries copies, and every crash.

use super::rig::{ACK, Rig, nak};
use crate::engine::{testing::SECOND, *};

fn acked(rig: &Rig) -> Vec<u64> {
    let acks = rig.replies.iter().filter(|(_, reply)| *reply == Reply::Ack);
    acks.map(|&(sequence, _)| sequence).collect()
}

#[test]
fn those_that_run_last_are_parked_once_the_floor_is_in_place_and_none_runs_early() {
    let mut rig = Rig::new(|policy| policy.park_after = Some(2));
    rig.join(0, 1);
    for seconds in [40, 10, 30] {
        rig.publish("a");
        rig.reply(nak(Some(seconds * SECOND)));
    }
    assert_eq!((acked(&rig), rig.floor), (vec![], Some(1)));
    rig.wait(SECOND / 2);
    rig.publish("a");
    rig.reply(nak(Some(20 * SECOND)));
    rig.deliveries.clear();
    rig.wait(SECOND / 2);
    assert_eq!((acked(&rig), rig.floor), (vec![1, 3], Some(1)));

    let calls = rig.work(60 * SECOND, |_, _| ACK);
    let due: Vec<_> = calls
        .iter()
        .map(|&(time, sequence)| (1 + time.as_secs(), sequence))
        .collect();
    assert_eq!(due, [(10, 2), (20, 4), (30, 3), (40, 1)]);
    assert_eq!((acked(&rig), rig.floor), (vec![1, 3, 2, 4], None));
}

#[test]
fn the_parked_followers_of_a_failing_key_keep_their_order_and_stop_no_other_key() {
    let mut rig = Rig::new(|policy| {
        (policy.key, policy.ordered, policy.park_after) = ("json:".parse().ok(), true, Some(2));
    });
    rig.join(0, 5);
    rig.publish("7");
    rig.reply(nak(Some(60 * SECOND)));
    for _ in 0..30 {
        rig.publish("7");
        rig.wait(SECOND);
    }
    rig.publish("8");
    assert_eq!((rig.sequences(), acked(&rig).len()), (vec![1, 32], 29));
    rig.deliveries.clear();
    let calls = rig.work(60 * SECOND, |_, _| ACK);
    assert!(
        calls.iter().map(|&(_, sequence)| sequence).eq(1..=31),
        "{calls:?}"
    );
}

#[test]
fn a_full_max_waiting_names_the_largest_tenant() {
    let mut rig = Rig::new(|policy| {
        (policy.tenant, policy.max_waiting, policy.park_after) =
            ("json:".parse().ok(), 10, Some(2));
        policy.paused_tenants = ["1".into(), "2".into()].into();
    });
    rig.join(0, 1);
    for n in 0..10 {
        rig.publish(if n < 3 { "1" } else { "2" });
        rig.wait(SECOND);
    }
    assert_eq!(
        rig.obstacle(),
        Some(Obstacle::MaxWaiting(Some((Hog::Tenant("2".into()), 7))))
    );
}
