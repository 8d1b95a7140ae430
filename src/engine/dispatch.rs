//! Grants leases: the oldest ready message first, to the worker with the most room to spare.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Bound};

use prost::Message as _;

use super::{
    Engine, Session,
    effects::Effect,
    slots::Stage,
    workers::{Held, Worker},
};
use crate::{
    policy::{Time, time::duration_to_proto},
    proto::{
        api::Delivery,
        store::{Lease, Position},
    },
};

/// How many messages that fit nowhere one pass looks past.
const MAX_PASSED_OVER: usize = 1024;
const REPAIRS_GET_ONE_IN: u64 = 10;

/// The least loaded first, and among equals the one that has waited longest.
type Candidates = BinaryHeap<Reverse<(u64, u64, Session)>>;

fn rank(session: Session, worker: &Worker) -> Option<Reverse<(u64, u64, Session)>> {
    let load = || ((worker.held() as u64) << 32) / worker.limit() as u64;
    (worker.free() > 0).then(|| Reverse((load(), worker.last_fed, session)))
}

/// What a delivery asks of a worker.
#[derive(Clone, Copy)]
struct Needs {
    frame: usize,
    bytes: u64,
    group: u32,
}

impl Engine {
    pub(super) fn dispatch(&mut self) {
        if self.slots.index().ready.is_empty() || !self.is_active() {
            return;
        }
        let workers = self.workers.iter();
        let mut candidates: Candidates = workers.filter_map(|(&s, w)| rank(s, w)).collect();
        let (mut after, mut passed_over) = (Bound::Unbounded, 0);
        while !candidates.is_empty()
            && passed_over < MAX_PASSED_OVER
            && self.slots.index().leased < self.policy.max_in_flight as usize
            && let Some(position) = self.next_ready(&mut after)
            && let Some((delivery, needs)) = self.prepare(position)
        {
            if let Some(session) = self.choose(&mut candidates, needs) {
                self.grant(session, position, delivery, needs);
                candidates.extend(self.workers.get(&session).and_then(|w| rank(session, w)));
                continue;
            }
            let able = self.workers.iter().filter(|(_, worker)| {
                worker.is_attached() && worker.terms.max_frame_bytes >= needs.frame
            });
            // Left to itself, a busy worker never has the room that this message needs.
            let emptiest = able.min_by_key(|(_, w)| (w.free() == 0, w.running()));
            match emptiest.map(|(&session, _)| session) {
                None => self.fail_too_large(position, needs.frame),
                Some(reserved) => {
                    if passed_over == 0 {
                        candidates.retain(|&Reverse((.., session))| session != reserved);
                    }
                    passed_over += 1;
                }
            }
        }
    }

    /// Live messages sort first. Repairs get a small share all the same, or a backlog would stop
    /// them, and with them the keys whose turn they hold.
    fn next_ready(&mut self, after: &mut Bound<Position>) -> Option<Position> {
        let index = self.slots.index();
        if index.repaired.due > 0
            && self.leases_granted >= self.repairs_turn
            && let Some(&position) = index.ready.range(Position::REPAIRED).next()
        {
            self.repairs_turn = self.leases_granted + REPAIRS_GET_ONE_IN;
            return Some(position);
        }
        let &position = index.ready.range((*after, Bound::Unbounded)).next()?;
        *after = Bound::Excluded(position);
        Some(position)
    }

    /// Takes the best candidate that has room out of the heap.
    fn choose(&self, candidates: &mut Candidates, needs: Needs) -> Option<Session> {
        let mut unfit = Vec::new();
        let mut chosen = None;
        while let Some(candidate @ Reverse((.., session))) = candidates.pop() {
            let fits = self.workers.get(&session).is_some_and(|worker| {
                worker.terms.max_frame_bytes >= needs.frame
                    && worker.has_room(needs.bytes, needs.group)
            });
            if fits {
                chosen = Some(session);
                break;
            }
            unfit.push(candidate);
        }
        candidates.extend(unfit);
        chosen
    }

    fn prepare(&self, position: Position) -> Option<(Box<Delivery>, Needs)> {
        let body = self.slots.get(position)?.body()?;
        let open = self.open(position)?;
        let (admission, standing) = (&open.admission, &open.standing);
        let repair = self.ledger.state().repairs.get(&position.repair);
        let delivery = Box::new(Delivery {
            lease: format!("{:016x}{:x}", self.ledger.run(), self.leases_granted + 1),
            id: admission.id.clone(),
            subject: body.subject.clone(),
            payload: body.payload.clone(),
            headers: body.headers.clone(),
            attempt: standing.attempts.saturating_add(1),
            max_attempts: self.policy.max_attempts.unwrap_or(0),
            sequence: position.sequence,
            published_at: Some(Time(position.time).to_proto()),
            key: admission.key.clone().unwrap_or_default(),
            version: admission.version,
            timeout: Some(duration_to_proto(self.policy.timeout)),
            last_error: standing.last_error.clone(),
            in_doubt: standing.in_doubt,
            defers: standing.defers,
            repair_id: repair.map(|repair| repair.id.clone()).unwrap_or_default(),
            forced: repair.is_some_and(|repair| repair.force),
        });
        let size = delivery.encoded_len();
        let needs = Needs {
            frame: 1 + prost::length_delimiter_len(size) + size,
            bytes: body.payload.len() as u64,
            group: standing.group,
        };
        Some((delivery, needs))
    }

    fn grant(
        &mut self,
        session: Session,
        position: Position,
        delivery: Box<Delivery>,
        needs: Needs,
    ) {
        let Some(worker) = self.workers.get_mut(&session) else {
            return;
        };
        self.leases_granted += 1;
        self.last_flow = self.now;
        worker.last_fed = self.leases_granted;
        let held = Held {
            position: Some(position),
            bytes: needs.bytes,
            group: needs.group,
            sent: None,
        };
        worker.hold(delivery.lease.clone(), held);
        let mut lease = Lease {
            token: delivery.lease.clone(),
            grace_millis: u32::try_from(worker.terms.grace.as_millis()).unwrap_or(u32::MAX),
            ..Lease::default()
        };
        if lease.grace_millis > 0 {
            lease.worker_id.clone_from(&worker.terms.worker_id);
        }
        if !position.is_live() {
            let version = worker.terms.handler_version.clone();
            self.note_handler_version(position, version);
        }
        self.ledger
            .update(position, |standing| standing.lease = Some(lease));
        self.slots
            .set_stage(position, Stage::Leased(session, Time::NEVER));
        self.after_commit(Effect::Deliver(session, delivery));
    }
}
