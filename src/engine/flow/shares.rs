//! Each tenant's gate, and the order in which tenants are served.
//!
//! The next lease goes to the tenant with the fewest running for its weight, and among equals to
//! the one that has waited longest. All tenants together have only a *window* of messages due, so
//! that the rest can be parked. Turns to be due are given in the same order as leases.

use std::{collections::BTreeSet, time::Duration};

use super::gate::Gate;
use crate::{
    engine::{
        context::{Context, Facts},
        io::{Restraint, RestraintKind},
        scheduler::{InTurn, Scheduler},
        table::{NO_TENANT, Table, TenantCounts, TenantNo},
    },
    model::{PARK_AFTER, Policy, Time},
    proto::store::Position,
};

/// A tenant's messages become due this long before its gate opens, for their bodies to be read.
const LEAD: Duration = Duration::from_millis(100);

/// The running messages for each unit of weight, since when the tenant has waited, and its number.
type Rank = (u64, u64, TenantNo);

/// How many messages, and how many of their bytes, may be due.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Window {
    pub messages: usize,
    pub bytes: usize,
}

impl Window {
    /// That of all tenants together.
    pub fn whole(policy: &Policy, table: &Table) -> Self {
        let park_after = policy
            .park_threshold()
            .unwrap_or(PARK_AFTER)
            .min(policy.max_waiting);
        Self {
            messages: (park_after as usize / 4).max(1),
            bytes: table.body_budget() / 2,
        }
    }

    /// Whether the due messages, and these bytes of one more, would take this many windows.
    pub fn is_exceeded(self, times: usize, table: &Table, more: Option<usize>) -> bool {
        let index = table.index();
        index.live.due + usize::from(more.is_some()) >= times * self.messages
            || index.live_due_bytes + more.unwrap_or(0) >= times * self.bytes
    }
}

/// Where a tenant stands in the sets of [`Shares`].
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Listing {
    ready: Option<Rank>,
    hungry: Option<Rank>,
    timer: Option<(Time, TenantNo)>,
    restrained: Option<(RestraintKind, TenantNo)>,
    /// It has work, and may have messages due.
    is_sharing: bool,
    /// It is paused, deferred, or stopped by its breaker.
    is_held: bool,
}

#[derive(Default)]
pub(super) struct Share {
    pub gate: Gate,
    pub weight: u32,
    /// When it was last served, or came to have work, on the clock of [`Shares`].
    since: u64,
    has_work: bool,
    /// How many more leases go to live messages before one goes to a repair.
    pub until_repair: u8,
    listing: Listing,
}

pub(super) struct Shares {
    by_number: Vec<Option<Share>>,
    /// Those that have a ready message and an open gate.
    ready: BTreeSet<Rank>,
    /// Those that want more turns.
    hungry: BTreeSet<Rank>,
    timers: BTreeSet<(Time, TenantNo)>,
    /// Those that have work and a closed gate.
    restrained: BTreeSet<(RestraintKind, TenantNo)>,
    sharing: usize,
    held: usize,
    /// Counts up with each use.
    clock: u64,
    /// Since when the tenants' rates have been in force under this owner.
    rates_since: Time,
}

impl Shares {
    pub fn new(now: Time) -> Self {
        Self {
            by_number: Vec::new(),
            ready: BTreeSet::new(),
            hungry: BTreeSet::new(),
            timers: BTreeSet::new(),
            restrained: BTreeSet::new(),
            sharing: 0,
            held: 0,
            clock: 0,
            rates_since: now,
        }
    }

    pub fn get(&self, tenant: TenantNo) -> Option<&Share> {
        self.by_number.get(tenant as usize)?.as_ref()
    }

    /// Makes the tenant's share if it has none.
    #[inline]
    pub fn of(&mut self, policy: &Policy, table: &Table, tenant: TenantNo) -> &mut Share {
        let (place, empty_at) = (tenant as usize, self.rates_since);
        if self.by_number.len() <= place {
            self.by_number.resize_with(place + 1, || None);
        }
        self.by_number[place].get_or_insert_with(|| {
            let mut share = Share::default();
            share.configure(policy, &table.tenants()[tenant].name, empty_at);
            share
        })
    }

    /// Gives each tenant its limits under a new policy.
    pub fn configure_all(
        &mut self,
        facts: Facts<'_>,
        scheduler: &mut Scheduler,
        have_limits_changed: bool,
    ) {
        if have_limits_changed {
            self.rates_since = facts.now;
        }
        self.change_all(scheduler, |share, name| {
            share.configure(facts.policy, name, facts.now)
        });
    }

    /// Does nothing for a tenant that has no share.
    pub fn change(
        &mut self,
        facts: Facts<'_>,
        scheduler: &mut Scheduler,
        name: &str,
        change: impl FnOnce(&mut Share),
    ) {
        if let Some(tenant) = scheduler.table().tenants().find(facts.state, name)
            && let Some(Some(share)) = self.by_number.get_mut(tenant as usize)
        {
            change(share);
            scheduler.tenants_mut().change(tenant);
        }
    }

    pub fn change_all(&mut self, scheduler: &mut Scheduler, change: impl Fn(&mut Share, &str)) {
        for (tenant, share) in (0..).zip(&mut self.by_number) {
            if let Some(share) = share {
                change(share, &scheduler.table().tenants()[tenant].name);
                scheduler.tenants_mut().change(tenant);
            }
        }
    }

    /// The tenant that gets the next lease, as of the last `refresh`.
    pub fn first_ready(&self) -> Option<TenantNo> {
        self.ready.first().map(|&(.., tenant)| tenant)
    }

    /// The only tenant that is ready, if no lease can change that but by taking its last message.
    #[inline]
    pub fn sole_ready(&self, table: &Table) -> Option<TenantNo> {
        let tenant = self.first_ready().filter(|_| self.ready.len() == 1)?;
        let is_steady =
            self.get(tenant)?.gate.is_unlimited() && table.tenants()[tenant].counts.ready > 0;
        is_steady.then_some(tenant)
    }

    pub fn first_hungry(&self) -> Option<TenantNo> {
        self.hungry.first().map(|&(.., tenant)| tenant)
    }

    /// A tenant that has work and is held back, by what needs an operator most.
    pub fn first_restrained(&self) -> Option<TenantNo> {
        self.restrained.first().map(|&(_, tenant)| tenant)
    }

    pub fn restrained(&self) -> usize {
        self.restrained.len()
    }

    pub fn held(&self) -> usize {
        self.held
    }

    /// Whether a tenant other than this one has work that it could start.
    pub fn has_others_than(&self, tenant: TenantNo) -> bool {
        self.sharing
            > usize::from(
                self.get(tenant)
                    .is_some_and(|share| share.listing.is_sharing),
            )
    }

    pub fn on_served(&mut self, tenant: TenantNo) {
        self.clock += 1;
        if let Some(share) = &mut self.by_number[tenant as usize] {
            share.since = self.clock;
        }
    }

    /// Leaves a tenant out of the leases, until something happens to it.
    pub fn unlist_ready(&mut self, tenant: TenantNo) {
        self.relist(tenant, |listing| Listing {
            ready: None,
            ..listing
        });
    }

    /// Gives a tenant no more turns, until something happens to it.
    pub fn unlist_hungry(&mut self, tenant: TenantNo) {
        self.relist(tenant, |listing| Listing {
            hungry: None,
            ..listing
        });
    }

    pub fn next_wake(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |&(time, _)| time)
    }

    pub fn fire_timers(&mut self, now: Time, scheduler: &mut Scheduler) {
        while let Some(&(time, tenant)) = self.timers.first()
            && time <= now
        {
            self.relist(tenant, |listing| Listing {
                timer: None,
                ..listing
            });
            scheduler.tenants_mut().change(tenant);
        }
    }

    /// How much of the window a tenant may take.
    pub fn allowance(&self, facts: Facts<'_>, table: &Table, tenant: TenantNo) -> Window {
        let (share, whole) = (
            self.get(tenant).expect("it has been listed"),
            Window::whole(facts.policy, table),
        );
        let sharing = self.sharing + usize::from(!share.listing.is_sharing);
        let part = |all: usize| (all * share.weight as usize / sharing).clamp(1, all.max(1));
        Window {
            messages: part(whole.messages).min(share.gate.appetite()),
            bytes: part(whole.bytes),
        }
    }

    /// Lists each tenant anew that something has happened to.
    pub fn refresh(&mut self, cx: &Context<'_>, scheduler: &mut Scheduler) {
        while let Some(tenant) = scheduler.tenants_mut().next_changed() {
            let counts = scheduler.table().tenants()[tenant].counts;
            let gate = &self.of(cx.policy, scheduler.table(), tenant).gate;
            if counts.open == 0 && tenant != NO_TENANT && gate.idle_at() <= cx.now {
                self.relist(tenant, |_| Listing::default());
                self.by_number[tenant as usize] = None;
                scheduler.tenants_mut().remove(tenant);
                continue;
            }
            let restraint = gate.restraint(cx.now, counts.running);
            let appetite =
                gate.appetite() * usize::from(is_open_soon(cx, scheduler.table(), restraint));
            if counts.due > 2 * appetite && scheduler.has_tenants(cx.policy) {
                take_turns(cx, scheduler, tenant, counts.due - appetite);
            }
            self.list(cx.facts(), scheduler, tenant, (restraint, appetite));
        }
    }

    fn list(
        &mut self,
        facts: Facts<'_>,
        scheduler: &Scheduler,
        tenant: TenantNo,
        (restraint, appetite): (Option<Restraint>, usize),
    ) {
        let table = scheduler.table();
        let TenantCounts {
            open,
            running,
            ready,
            due,
            due_bytes,
        } = table.tenants()[tenant].counts;
        let wants_turns =
            scheduler.without_turn() > 0 && InTurn::oldest(scheduler, tenant).is_some();
        let has_work = wants_turns || due > 0 || ready > 0;
        if !std::mem::replace(&mut self.of(facts.policy, table, tenant).has_work, has_work) {
            self.on_served(tenant);
        }
        // Turns are given in batches, so that bodies are read in batches.
        let is_hungry = wants_turns && appetite > 0 && {
            let allowance = self.allowance(facts, table, tenant);
            due * 2 < allowance.messages && due_bytes * 2 < allowance.bytes
        };
        let share = self.of(facts.policy, table, tenant);
        let rank = (
            ((running as u64) << 32) / u64::from(share.weight),
            share.since,
            tenant,
        );
        let opens = restraint.map_or(Time::NEVER, |Restraint { until, .. }| match until - LEAD {
            soon if soon > facts.now && until != Time::NEVER => soon,
            _ => until,
        });
        let is_leaving = open == 0 && tenant != NO_TENANT;
        let timer = if is_leaving {
            opens.min(share.gate.idle_at())
        } else {
            opens
        };
        let kind = restraint.map(|restraint| restraint.kind);
        let listing = Listing {
            ready: (ready > 0 && restraint.is_none()).then_some(rank),
            hungry: is_hungry.then_some(rank),
            timer: (timer != Time::NEVER).then_some((timer, tenant)),
            restrained: kind.filter(|_| has_work).map(|kind| (kind, tenant)),
            is_sharing: has_work && appetite > 0,
            is_held: share.gate.is_probing()
                || matches!(kind, Some(RestraintKind::Paused | RestraintKind::Deferred)),
        };
        self.relist(tenant, |_| listing);
    }

    fn relist(&mut self, tenant: TenantNo, change: impl FnOnce(Listing) -> Listing) {
        let share = self.by_number[tenant as usize]
            .as_mut()
            .expect("it has been listed");
        let (old, new) = (share.listing, change(share.listing));
        share.listing = new;
        replace(&mut self.ready, old.ready, new.ready);
        replace(&mut self.hungry, old.hungry, new.hungry);
        replace(&mut self.timers, old.timer, new.timer);
        replace(&mut self.restrained, old.restrained, new.restrained);
        self.sharing = self.sharing + usize::from(new.is_sharing) - usize::from(old.is_sharing);
        self.held = self.held + usize::from(new.is_held) - usize::from(old.is_held);
    }
}

impl Share {
    pub fn configure(&mut self, policy: &Policy, name: &str, empty_at: Time) {
        let (limits, weight) = policy.of_tenant(name);
        self.gate.configure(limits, policy.pauses(name), empty_at);
        self.weight = weight;
    }
}

fn replace<T: Ord>(set: &mut BTreeSet<T>, old: Option<T>, new: Option<T>) {
    if old != new {
        old.inspect(|old| assert!(set.remove(old), "a tenant is where it was listed"));
        set.extend(new);
    }
}

/// Whether it is worth keeping messages due behind a gate. Tenants that cannot use their turns must
/// never fill the window, or they would stop all others.
fn is_open_soon(cx: &Context<'_>, table: &Table, restraint: Option<Restraint>) -> bool {
    restraint.is_none_or(|Restraint { kind, until }| {
        let waits_for_own_work = until == Time::NEVER && kind != RestraintKind::Paused;
        (waits_for_own_work || until <= cx.now + LEAD)
            && !Window::whole(cx.policy, table).is_exceeded(2, table, None)
    })
}

/// Takes the turns of a tenant's newest ready messages.
fn take_turns(cx: &Context<'_>, scheduler: &mut Scheduler, tenant: TenantNo, most: usize) {
    let ready = scheduler
        .table()
        .index()
        .ready_of(tenant, Position::default())
        .rev();
    let newest: Vec<_> = ready
        .filter(|position| position.is_live())
        .take(most)
        .collect();
    newest
        .into_iter()
        .for_each(|position| scheduler.take_turn(cx, position));
}
