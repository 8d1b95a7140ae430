//! Rates, tenants, breakers, deferred scopes, bad workers and holds.

use std::time::Duration;

use super::rig::{ACK, Rig, defer_all, nak};
use crate::{
    engine::{testing::SECOND, *},
    model::{Backoff, BreakerPolicy, OnDead, Rate, TenantOverride},
};

/// A message's tenant is its payload, a number.
fn with_tenants(change: impl FnOnce(&mut Policy)) -> Rig {
    Rig::new(|policy| {
        policy.tenant = "json:".parse().ok();
        change(policy);
    })
}

fn restraint(rig: &Rig) -> Option<RestraintKind> {
    match rig.obstacle()? {
        Obstacle::Restrained(restraint) | Obstacle::TenantsRestrained { restraint, .. } => {
            Some(restraint.kind)
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_rate_allows_its_burst_and_then_spaces_deliveries_exactly() {
    let rate = Rate {
        count: 10,
        per: SECOND,
        burst: 3,
    };
    let mut rig = Rig::new(|policy| policy.rate = Some(rate));
    (0..2).for_each(|session| rig.join(session, 10));
    (0..6).for_each(|_| rig.publish("a"));
    assert_eq!(restraint(&rig), Some(RestraintKind::Rate));
    let calls = rig.work(SECOND, |_, _| ACK);
    let millis: Vec<_> = calls.iter().map(|(time, _)| time.as_millis()).collect();
    assert_eq!(millis, [0, 0, 0, 100, 200, 300]);
}

#[test]
fn with_no_room_only_a_worker_with_an_extra_is_fed_and_only_that_much() {
    let mut rig = Rig::new(|_| {});
    (0..2).for_each(|session| rig.join(session, 10));
    rig.engine.set_room(0, [(1, 1)].into_iter());
    (0..4).for_each(|_| rig.publish("a"));
    let fed: Vec<_> = rig.deliveries.iter().map(|(to, ..)| *to).collect();
    assert_eq!(fed, [1]);
    assert!(rig.engine.lacks_room());
}

#[test]
fn tenants_share_the_slots_by_weight_whoever_came_first() {
    let heavy = TenantOverride {
        weight: 3,
        ..TenantOverride::default()
    };
    let mut rig = with_tenants(|policy| policy.tenants = [("2".into(), heavy)].into());
    for tenant in ["1", "2"] {
        (0..20).for_each(|_| rig.publish(tenant));
    }
    rig.join(0, 8);
    let running = |tenant| {
        rig.deliveries
            .iter()
            .filter(|(.., it)| it.tenant == tenant)
            .count()
    };
    assert_eq!([running("1"), running("2")], [2, 6]);
}

#[test]
fn a_tenant_at_its_limit_leaves_the_slots_to_others() {
    let mut rig = with_tenants(|policy| policy.per_tenant.max_in_flight = Some(2));
    rig.join(0, 10);
    (0..5).for_each(|_| rig.publish("1"));
    assert_eq!(restraint(&rig), Some(RestraintKind::MaxInFlight));
    rig.publish("2");
    assert_eq!(rig.sequences(), [1, 2, 6]);
}

#[test]
fn a_defer_holds_its_scope_for_its_delay_and_spends_no_attempt() {
    for (scope, other_waits) in [(Scope::Tenant, 0), (Scope::Subscription, 30)] {
        let mut rig = with_tenants(|policy| policy.max_attempts = Some(1));
        rig.join(0, 1);
        ["1", "1", "2"]
            .into_iter()
            .for_each(|tenant| rig.publish(tenant));
        rig.reply(defer_all(scope, Some(30 * SECOND)));
        rig.deliveries.remove(0);
        let mut calls = rig.work(60 * SECOND, |_, _| ACK);
        calls.sort_by_key(|&(_, sequence)| sequence);
        assert_eq!(
            calls,
            [
                (30 * SECOND, 1),
                (30 * SECOND, 2),
                (other_waits * SECOND, 3)
            ]
        );
    }
}

fn with_breaker(policy: &mut Policy) {
    (policy.breaker, policy.max_attempts) = (Some(BreakerPolicy::default()), Some(2));
    policy.backoff = Backoff::List([SECOND].into());
}

#[test]
fn an_outage_costs_a_probe_now_and_then_and_no_dead_letter() {
    let mut rig = Rig::new(with_breaker);
    (0..30).for_each(|_| rig.publish("a"));
    rig.join(0, 1);
    let calls = rig.work(602 * SECOND, |_, _| nak(None));
    assert_eq!((calls.len(), &rig.dead[..]), (20 + 600 / 5, &[][..]));
    assert_eq!(restraint(&rig), Some(RestraintKind::Breaker));
    let calls = rig.work(5 * SECOND, |_, _| ACK);
    assert_eq!((calls.len(), restraint(&rig)), (30, None));
}

#[test]
fn one_tenants_failures_open_its_own_breaker_and_not_the_subscriptions() {
    let mut rig = with_tenants(|policy| {
        with_breaker(policy);
        policy.per_tenant.breaker = policy.breaker;
    });
    rig.publish("2");
    (0..100).for_each(|_| rig.publish("1"));
    rig.join(0, 1);
    let handler =
        |_, it: &crate::proto::api::Delivery| if it.tenant == "1" { nak(None) } else { ACK };
    assert_eq!(rig.work(SECOND, handler).len(), 21);
    rig.publish("2");
    assert_eq!(rig.work(SECOND, handler), [(Duration::ZERO, 102)]);
}

#[test]
fn a_broken_worker_gets_little_of_a_backlog() {
    let mut rig = Rig::new(|_| {});
    rig.join(0, 19);
    (0..500).for_each(|_| rig.publish("a"));
    rig.join(1, 1);
    // It fails at once, while the other has answered nothing.
    let mut calls = 0;
    while rig.deliveries.len() > 19 + calls {
        rig.reply(nak(None));
        calls += 1;
    }
    assert!(calls <= 11, "{calls} calls");
}

#[test]
fn a_key_waits_behind_its_dead_letter_until_that_is_gone() {
    let mut rig = Rig::new(|policy| {
        (policy.key, policy.ordered, policy.on_dead) = ("json:".parse().ok(), true, OnDead::Hold);
    });
    rig.join(0, 5);
    ["7", "7"].into_iter().for_each(|key| rig.publish(key));
    rig.reply(Verdict::Terminate {
        reason: "bad".into(),
    });
    rig.wait(60 * SECOND);
    assert_eq!(rig.obstacle(), Some(Obstacle::Holds(1)));
    rig.publish("8");
    assert_eq!(rig.sequences(), [1, 3]);
    rig.discarded.push(1);
    rig.wait(2 * SECOND);
    assert_eq!(rig.sequences(), [1, 3, 2]);
}

#[test]
fn a_run_of_poison_does_not_keep_a_breaker_open() {
    let mut rig = with_tenants(|policy| {
        with_breaker(policy);
        (policy.per_tenant.breaker, policy.park_after) = (policy.breaker.take(), Some(8));
    });
    for _ in 0..100 {
        rig.publish("1");
        rig.wait(SECOND / 10);
    }
    rig.join(0, 1);
    rig.work(300 * SECOND, |_, it| {
        if it.sequence <= 40 { nak(None) } else { ACK }
    });
    assert_eq!(rig.engine.tally().1.succeeded, 60);
}
