//! Which subscriptions one replica claims, and which it hands over.

use super::scene::{Scene, entry, listing};
use crate::{cluster::claims::Step, ledger::Level, proto::store::ReplicaEntry, store::Listing};

fn claim(name: &str) -> Step {
    Step::Claim { name: name.into() }
}

fn hand_over(name: &str, to: &str) -> Step {
    let (name, to) = (name.into(), to.into());
    Step::HandOver { name, to }
}

/// Replica `a` owns three subscriptions, and `b` has just come.
fn unbalanced() -> Scene {
    let mut scene = Scene::with_others("a", &["b"]);
    for name in ["x", "y", "z"] {
        scene.set_owner(name, "a");
    }
    scene
}

#[test]
fn a_replica_claims_its_share_at_once_and_the_rest_if_nobody_else_does() {
    let mut scene = Scene::with_others("a", &["b"]);
    scene.set_owner("x", "");
    scene.set_owner("y", "");
    assert_eq!(scene.plan(), [claim("x")]);
    scene.set_owner("x", "a");
    scene.read_after(750);
    assert_eq!(scene.plan(), []);
    scene.read_after(1);
    assert_eq!(scene.plan(), [claim("y")]);
}

#[test]
fn the_wait_for_another_replicas_claim_starts_anew_each_time() {
    let mut scene = Scene::with_others("b", &["a"]);
    for owner in ["", "a", ""] {
        scene.set_owner("x", owner);
        assert_eq!(scene.plan(), []);
        scene.read_after(700);
    }
}

#[test]
fn a_subscription_is_claimed_only_once_its_owner_is_dead() {
    let mut scene = Scene::with_others("a", &["b"]);
    scene.set_owner("x", "b");
    scene.read_after(4_999);
    assert_eq!(scene.plan(), []);
    scene.read_after(1);
    assert_eq!(scene.plan(), [claim("x")]);
}

#[test]
fn a_leaving_replica_keeps_what_it_has_and_gets_no_more() {
    let mut scene = Scene::with_others("b", &[]);
    scene.write_entry(
        "a",
        ReplicaEntry {
            leaving: true,
            ..entry("a")
        },
    );
    scene.set_owner("x", "a");
    scene.set_owner("y", "b");
    scene.set_owner("z", "");
    assert_eq!(scene.plan(), [claim("z")]);
}

#[test]
fn a_subscription_is_taken_from_a_replica_that_is_too_old_for_it() {
    let mut scene = Scene::with_others("b", &[]);
    let level = Level::FIRST.0;
    scene.write_entry(
        "a",
        ReplicaEntry {
            level,
            ..entry("a")
        },
    );
    scene.set_owner("new", "a");
    let mut old = listing("a");
    old.entry.format = level;
    scene.write_listing("old", Some(old));
    assert_eq!(scene.plan(), [claim("new")]);
}

#[test]
fn a_subscription_that_cannot_be_read_is_left_alone() {
    let mut scene = Scene::with_others("a", &[]);
    let policy = Err("a newer release wrote it".into());
    scene.write_listing(
        "x",
        Some(Listing {
            policy,
            ..listing("")
        }),
    );
    assert_eq!(scene.plan(), []);
}

#[test]
fn work_moves_to_a_new_replica_once_it_has_lasted_two_seconds() {
    let mut scene = unbalanced();
    scene.read_after(2_000);
    scene.renew("b");
    assert_eq!(scene.plan(), []);
    scene.read_after(1);
    assert_eq!(scene.plan(), [hand_over("x", "b")]);
}

#[test]
fn a_replica_that_was_taken_for_dead_is_new_again() {
    let mut scene = unbalanced();
    scene.read_after(5_000);
    scene.renew("b");
    assert_eq!(scene.plan(), []);
    scene.read_after(2_001);
    assert_eq!(scene.plan(), [hand_over("x", "b")]);
}

#[test]
fn nothing_moves_while_a_change_is_under_way_or_a_subscription_has_no_owner() {
    let mut scene = unbalanced();
    scene.read_after(2_001);
    assert_eq!(scene.plan_while(true), []);
    scene.set_owner("w", "");
    assert_eq!(scene.plan(), []);
    scene.set_owner("w", "b");
    assert_eq!(scene.plan(), [hand_over("x", "b")]);
}

#[test]
fn a_subscription_that_would_not_move_is_left_alone_for_thirty_seconds() {
    let mut scene = unbalanced();
    scene.read_after(2_001);
    for name in ["x", "y", "z"] {
        assert_eq!(scene.plan(), [hand_over(name, "b")]);
    }
    for _ in 0..30 {
        assert_eq!(scene.plan(), []);
        scene.renew("b");
        scene.read_after(1_000);
    }
    assert_eq!(scene.plan(), [hand_over("x", "b")]);
}
