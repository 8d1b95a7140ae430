//! Commits, attempts, timeouts and lost workers.

use std::time::Duration;

use super::rig::{ACK, Rig, defer, nak, terms};
use crate::{
    engine::{testing::SECOND, *},
    ledger,
    model::Backoff,
    proto::store::Cause,
};

#[test]
fn nothing_is_sent_or_acked_before_its_commit() {
    let mut rig = Rig::new(|_| {});
    rig.join(0, 1);
    rig.held_append = Some(false);
    rig.publish("a");
    assert_eq!((rig.held_append, rig.deliveries.len()), (Some(true), 0));
    rig.handle(Event::Ledger(ledger::Reply::Stored));
    rig.reply(ACK);
    assert_eq!(rig.replies, []);
    rig.handle(Event::Ledger(ledger::Reply::Stored));
    assert_eq!(rig.replies, [(1, Reply::Ack)]);
}

#[test]
fn backoff_is_exact_and_defers_have_their_own_count() {
    let mut rig = Rig::new(|policy| {
        policy.backoff = Backoff::List([1, 3, 9].map(Duration::from_secs).into());
        policy.max_attempts = Some(4);
    });
    rig.join(0, 1);
    rig.publish("a");
    let verdicts = [nak(None), nak(None), defer(None), nak(None)];
    assert_eq!(
        verdicts.map(|verdict| rig.gap_after(verdict).as_millis()),
        [1000, 3000, 1000, 9000]
    );
    rig.reply(nak(None));
    assert_eq!(rig.dead, [(1, Cause::AttemptsExhausted)]);
    let naks = [1, 3, 1, 9].map(|seconds| (1, Reply::Nak(seconds * SECOND)));
    assert_eq!(rig.replies, [&naks[..], &[(1, Reply::Term)]].concat());
}

#[test]
fn no_delay_does_not_spin_and_a_long_one_is_capped() {
    let mut rig = Rig::new(|policy| policy.max_delay = 60 * SECOND);
    rig.join(0, 1);
    rig.publish("a");
    let gaps = [(); 12].map(|()| rig.gap_after(defer(Some(Duration::ZERO))).as_millis());
    assert_eq!(gaps, [0, 0, 0, 10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
    assert_eq!(rig.gap_after(nak(Some(Duration::MAX))), 60 * SECOND);
    let (.., last) = rig.deliveries.last().unwrap();
    assert_eq!((last.attempt, last.defers), (2, 0));
}

#[test]
fn progress_and_a_pause_of_the_gateway_restart_the_timeout() {
    let mut rig = Rig::new(|policy| (policy.timeout, policy.max_attempts) = (10 * SECOND, Some(1)));
    rig.join(0, 1);
    rig.publish("a");
    rig.wait(9 * SECOND);
    let progress = vec![rig.deliveries[0].2.lease.clone()];
    rig.handle(Event::Frame(
        0,
        Frame {
            progress,
            ..Frame::default()
        },
    ));
    rig.wait(9 * SECOND);
    rig.now = rig.now + 60 * SECOND;
    rig.settle();
    rig.wait(9 * SECOND);
    assert_eq!(rig.dead, []);
    rig.wait(SECOND);
    assert_eq!(rig.dead, [(1, Cause::AttemptsExhausted)]);
}

#[test]
fn an_owner_that_was_paused_tests_the_fence_before_it_acts() {
    let mut rig = Rig::new(|_| {});
    rig.join(0, 1);
    rig.held_append = Some(false);
    rig.publish("a");
    rig.now = rig.now + 10 * SECOND;
    rig.handle(Event::Ledger(ledger::Reply::Stored));
    assert_eq!(rig.deliveries, []);
    rig.handle(Event::Ledger(ledger::Reply::Stored));
    assert_eq!(rig.sequences(), [1]);
}

#[test]
fn workers_share_in_proportion_to_their_limits() {
    let mut rig = Rig::new(|_| {});
    rig.join(0, 10);
    rig.join(1, 30);
    (0..20).for_each(|_| rig.publish("a"));
    let held = |worker| {
        rig.deliveries
            .iter()
            .filter(|(session, ..)| *session == worker)
            .count()
    };
    assert_eq!([held(0), held(1)], [5, 15]);
}

#[test]
fn a_message_that_kills_its_worker_is_found_in_shrinking_groups() {
    let mut rig = Rig::new(|policy| policy.max_losses = 2);
    (0..100).for_each(|_| rig.publish("a"));
    let mut groups = Vec::new();
    for session in 0.. {
        rig.join(session, 100);
        rig.wait(30 * SECOND);
        // The worker takes all that it has as one batch, and dies if the culprit is in it.
        while !rig.deliveries.is_empty() && !rig.sequences().contains(&37) {
            let outcomes = rig
                .deliveries
                .drain(..)
                .map(|(.., it)| (it.lease, ACK))
                .collect();
            rig.handle(Event::Frame(
                session,
                Frame {
                    outcomes,
                    ..Frame::default()
                },
            ));
        }
        if rig.deliveries.is_empty() {
            break;
        }
        groups.push(std::mem::take(&mut rig.deliveries).len());
        rig.handle(Event::Left(session, Fault::Worker));
    }
    assert_eq!(groups, [100, 100, 25, 6, 1, 1]);
    assert_eq!(rig.dead, [(37, Cause::WorkerLost)]);
    assert_eq!(rig.engine.tally().1.succeeded, 99);
}

#[test]
fn ids_and_versions_are_forgotten_on_time() {
    let mut rig = Rig::new(|policy| {
        testing::keyed(policy);
        policy.dedupe_window = Some(60 * SECOND);
        policy.version_retention = Some(120 * SECOND);
    });
    rig.join(0, 1);
    rig.publish(r#"["a", "k", 5]"#);
    rig.reply(ACK);
    for wait in [60, 2, 58, 2] {
        rig.wait(wait * SECOND);
        rig.publish(r#"["a", "k", 5]"#);
    }
    let counts = rig.engine.tally().1;
    assert_eq!(
        (counts.duplicate, counts.stale, rig.sequences()),
        (1, 2, vec![1, 5])
    );
}

#[test]
fn order_can_be_switched_on_and_off_under_running_work() {
    let mut rig = Rig::new(|policy| (policy.key, policy.ordered) = ("json:".parse().ok(), true));
    rig.join(0, 5);
    (0..3).for_each(|_| rig.publish("7"));
    rig.reply(nak(Some(60 * SECOND)));
    assert_eq!(rig.sequences(), [1]);
    let ordered = rig.engine.policy().clone();
    rig.engine.configure(Policy {
        ordered: false,
        ..ordered.clone()
    });
    rig.settle();
    assert_eq!(rig.sequences(), [1, 2]);
    rig.engine.configure(ordered);
    rig.reply(ACK);
    assert_eq!(rig.sequences(), [1, 2]);
    rig.wait(60 * SECOND);
    assert_eq!(rig.sequences(), [1, 2, 1]);
}

#[test]
fn a_timeout_while_the_worker_is_away_is_a_loss_among_all_that_it_held() {
    let mut rig = Rig::new(|policy| {
        (policy.timeout, policy.max_attempts, policy.max_losses) = (4 * SECOND, Some(1), 1);
    });
    let terms = Terms {
        worker_id: "w".into(),
        grace: 10 * SECOND,
        ..terms(2)
    };
    rig.handle(Event::Joined(0, Box::new(terms)));
    rig.publish("a");
    rig.wait(SECOND);
    rig.publish("b");
    rig.handle(Event::Left(0, Fault::Worker));
    rig.wait(5 * SECOND);
    rig.join(1, 2);

    let again = rig.deliveries[2..]
        .iter()
        .map(|(.., d)| (d.attempt, d.in_doubt));
    assert_eq!((again.collect(), rig.dead), (vec![(1, true); 2], vec![]));
}

#[test]
fn a_worker_that_drops_at_each_delivery_condemns_nothing_that_another_could_try() {
    let mut rig = Rig::new(|policy| policy.max_losses = 1);
    // The broken worker is there first, and the healthy one is busy.
    rig.join(0, 1);
    rig.join(1, 1);
    (0..2).for_each(|_| rig.publish("a"));
    let mut broken = 0;
    for session in 2..20 {
        rig.handle(Event::Left(broken, Fault::Worker));
        rig.join(session, 1);
        rig.wait(SECOND);
        broken = session;
    }
    assert_eq!((rig.sequences(), &rig.dead[..]), (vec![1, 2, 1], &[][..]));
    rig.say(1, rig.deliveries[1].2.lease.clone(), ACK);
    let (session, _, last) = rig.deliveries.last().unwrap();
    assert_eq!((*session, last.sequence), (1, 1));
}

#[test]
fn losses_back_off() {
    let mut rig = Rig::new(|policy| policy.max_losses = 100);
    rig.join(0, 1);
    rig.publish("a");
    let gaps = std::array::from_fn(|session| {
        let (start, seen) = (rig.now, rig.deliveries.len());
        rig.handle(Event::Left(session as u64, Fault::Worker));
        rig.join(session as u64 + 1, 1);
        rig.wait(40 * SECOND);
        rig.deliveries[seen].1.since(start).as_millis()
    });
    assert_eq!(gaps, [0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000]);
}
