//! Workers come, go and come back.

use std::time::Duration;

use super::{Engine, Farewell, Fault, Notice, Session, Terms, slots::Stage, token::Token};
use crate::{
    ledger::Window,
    model::Time,
    proto::{
        api::{Revocation, RevocationReason},
        store::Position,
    },
};

pub(super) struct Worker {
    pub terms: Terms,
    /// The subscription's `max_in_flight`, which bounds its own.
    pub cap: u32,
    /// Set while its stream is broken: how long its leases are kept, and who broke it.
    away: Option<(Time, Fault)>,
    leases: Window<Token, Held>,
    bytes: u64,
    /// The `group` of each lease that has one.
    groups: Vec<u32>,
    timed_out: usize,
    /// The number of the last lease that it was granted.
    pub last_fed: u64,
    pub joined: Time,
    /// Whether it has answered a delivery on this stream.
    pub has_answered: bool,
    /// How many deliveries it held when its stream ended.
    pub left_with: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Held {
    /// `None` once it has timed out. It then only keeps its slot taken.
    pub position: Option<Position>,
    pub bytes: u64,
    pub group: u32,
    /// When its delivery went out, or this owner found its lease.
    pub sent: Option<Time>,
}

impl Worker {
    fn new(terms: Terms, joined: Time, away: Option<(Time, Fault)>) -> Self {
        Self {
            terms,
            cap: 0,
            away,
            leases: Window::default(),
            bytes: 0,
            groups: Vec::new(),
            timed_out: 0,
            last_fed: 0,
            joined,
            has_answered: false,
            left_with: 0,
        }
    }

    pub fn is_attached(&self) -> bool {
        self.away.is_none()
    }

    pub fn grace_end(&self) -> Option<Time> {
        self.away.map(|(until, _)| until)
    }

    pub fn limit(&self) -> usize {
        usize::from(self.is_attached()) * self.terms.max_in_flight.min(self.cap) as usize
    }

    pub fn held(&self) -> usize {
        self.leases.len()
    }

    pub fn running(&self) -> usize {
        self.held() - self.timed_out
    }

    pub fn free(&self) -> usize {
        self.limit().saturating_sub(self.held())
    }

    /// Whether it has room now for a message of this size that tolerates a `group` this large.
    pub fn has_room(&self, bytes: u64, group: u32) -> bool {
        let tolerated = |&group: &u32| group == 0 || self.running() < group as usize;
        self.free() > 0
            && (self.leases.is_empty() || self.bytes + bytes <= self.terms.max_in_flight_bytes)
            && tolerated(&group)
            && self.groups.iter().all(tolerated)
    }

    /// Whether it could take a delivery of this size, now or once its running work has ended.
    pub fn could_try(&self, frame: usize) -> bool {
        self.limit() > self.timed_out && self.terms.max_frame_bytes >= frame
    }

    pub fn leases(&self) -> impl Iterator<Item = &Held> {
        let mut leases: Vec<_> = self.leases.iter().collect();
        leases.sort_by_key(|&(token, _)| token);
        leases.into_iter().map(|(_, held)| held)
    }

    pub fn would_lose_work(&self) -> bool {
        self.terms.grace.is_zero() && self.running() > 0
    }

    pub fn lease(&mut self, token: Token) -> Option<&mut Held> {
        self.leases.get_mut(token)
    }

    pub fn sent(&self, token: Token) -> Option<Time> {
        self.leases.get(token)?.sent
    }

    pub fn hold(&mut self, token: Token, held: Held) {
        self.bytes += held.bytes;
        self.groups.extend(Some(held.group).filter(|&g| g > 0));
        self.timed_out += usize::from(held.position.is_none());
        self.leases.insert(token, held);
    }

    pub fn release(&mut self, token: Token) -> Option<Held> {
        let held = self.leases.remove(token)?;
        self.bytes -= held.bytes;
        if let Some(place) = self.groups.iter().position(|&g| g == held.group) {
            self.groups.swap_remove(place);
        }
        self.timed_out -= usize::from(held.position.is_none());
        Some(held)
    }

    /// Takes back the leases whose deliveries still wait for their commit.
    fn release_unsent(&mut self) -> Vec<Position> {
        let unsent = self.leases.iter().filter(|(_, held)| held.sent.is_none());
        let mut tokens: Vec<_> = unsent.map(|(&token, _)| token).collect();
        tokens.sort();
        let released = tokens.iter().filter_map(|&token| self.release(token));
        released.filter_map(|held| held.position).collect()
    }
}

impl Engine {
    pub(super) fn on_joined(&mut self, session: Session, mut terms: Terms) {
        let tokens = std::mem::take(&mut terms.held_leases);
        let earlier = self.find_worker(&terms.worker_id);
        let mut earlier = earlier.and_then(|session| self.workers.remove_entry(&session));
        let mut worker = Worker {
            cap: self.policy.max_in_flight,
            ..Worker::new(terms, self.now, None)
        };
        for lease in tokens {
            let token = Token::parse(&lease);
            let held = earlier.as_mut().and_then(|(_, old)| old.release(token?));
            let Some((token, held)) = token.zip(held) else {
                if token.and_then(|token| worker.lease(token)).is_none() {
                    self.revoke(session, lease, RevocationReason::NotHeld);
                }
                continue;
            };
            match held.position.map(|p| (p, self.slots.stage(p))) {
                Some((position, Some(Stage::Leased(_, deadline)))) => {
                    let stage = Stage::Leased(session, deadline);
                    self.slots.set_stage(position, stage);
                }
                _ => self.revoke(session, lease, RevocationReason::TimedOut),
            }
            worker.hold(token, held);
        }
        self.workers.insert(session, worker);
        if let Some((old_session, old)) = earlier {
            let attached = old.is_attached();
            self.hand_back(old_session, old, Fault::Gateway);
            if attached {
                self.tell(old_session, Notice::End(Farewell::Replaced));
            }
        }
    }

    fn find_worker(&self, worker_id: &str) -> Option<Session> {
        let mut workers = self.workers.iter().filter(|_| !worker_id.is_empty());
        let (&session, _) = workers.find(|(_, worker)| worker.terms.worker_id == worker_id)?;
        Some(session)
    }

    pub(super) fn set_limit(&mut self, session: Session, limit: u32) {
        if let Some(worker) = self.workers.get_mut(&session) {
            worker.terms.max_in_flight = limit;
            if worker.held() > limit as usize {
                for position in worker.release_unsent() {
                    self.take_back(position, false);
                }
            }
        }
    }

    pub(super) fn on_left(&mut self, session: Session, fault: Fault) {
        self.set_limit(session, 0);
        if let Some(worker) = self.workers.get_mut(&session).filter(|w| w.is_attached()) {
            let grace = match worker.running() {
                0 => Duration::ZERO,
                _ => worker.terms.grace,
            };
            (worker.away, worker.left_with) = (Some((self.now + grace, fault)), worker.held());
            self.end_graces();
        }
        self.tell(session, Notice::End(Farewell::Left));
    }

    pub(super) fn end_graces(&mut self) {
        let ended = |worker: &Worker| worker.grace_end().is_some_and(|end| end <= self.now);
        let gone: Vec<_> = self.workers.extract_if(.., |_, w| ended(w)).collect();
        for (session, worker) in gone {
            let fault = worker.away.map_or(Fault::Gateway, |(_, fault)| fault);
            self.hand_back(session, worker, fault);
        }
    }

    /// Timeouts and graces start again after a time in which no worker could reach us.
    pub(super) fn restart_deadlines(&mut self) {
        let deadlines = self.slots.index().deadlines.iter();
        for position in deadlines.map(|&(_, p)| p).collect::<Vec<_>>() {
            self.restart_timeout(position);
        }
        for worker in self.workers.values_mut() {
            if let Some((until, _)) = &mut worker.away {
                *until = self.now + worker.terms.grace;
            }
        }
    }

    /// Keeps a lease from the ledger for its worker to come back to, if that worker can.
    pub(super) fn restore_lease(&mut self, position: Position) {
        let (Some(open), Some(slot)) = (self.open(position), self.slots.get(position)) else {
            return;
        };
        let Some(lease) = open.standing.lease.clone() else {
            return;
        };
        let token = lease.token();
        if lease.grace_millis == 0 {
            return self.ledger.update(position, |standing| {
                standing.lease = None;
                standing.in_doubt = true;
            });
        }
        let held = Held {
            position: Some(position),
            bytes: open.admission.size.into(),
            group: open.standing.group,
            sent: Some(self.now),
        };
        if self.would_add_key(slot.key, open.admission.version) {
            self.slots.set_key_room(position, true);
        }
        self.take_turns(position);
        // These sessions are counted down, so that no real one has the same number.
        let unused = Session::MAX - self.workers.len() as u64;
        let session = self.find_worker(&lease.worker_id).unwrap_or(unused);
        let grace = Duration::from_millis(lease.grace_millis.into());
        let worker = self.workers.entry(session).or_insert_with(|| {
            let terms = Terms {
                worker_id: lease.worker_id,
                grace,
                ..Terms::default()
            };
            Worker::new(terms, self.now, Some((self.now + grace, Fault::Gateway)))
        });
        worker.hold(token, held);
        let stage = Stage::Leased(session, self.now + self.policy.timeout);
        self.slots.set_stage(position, stage);
    }

    /// Ends a lease whose time is up while its worker is away. Returns whether it is away.
    pub(super) fn time_out_away(&mut self, session: Session, token: Token) -> bool {
        let away = self.workers.get(&session).and_then(|worker| worker.away);
        let Some((_, fault)) = away else {
            return false;
        };
        if let Some(mut worker) = self.workers.remove(&session) {
            if let Some(held) = worker.release(token) {
                self.lose_lease(session, &worker, &held, fault);
            }
            self.workers.insert(session, worker);
        }
        true
    }

    pub(super) fn revoke(&mut self, session: Session, lease: String, reason: RevocationReason) {
        // While nothing commits, a worker that goes on naming unknown leases must not fill the memory.
        if reason == RevocationReason::NotHeld && self.effects.len() > 2 * self.max_effects() {
            return;
        }
        let reason = reason.into();
        self.tell(session, Notice::Revoked(Revocation { lease, reason }));
    }
}
