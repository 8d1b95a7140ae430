//! Grants leases: the oldest ready message first, to the worker with the most room to spare.

use std::{cmp::Reverse, collections::BinaryHeap, ops::Bound};

use bytes::{Bytes, BytesMut};
use prost::Message as _;

use super::{
    Engine, Session,
    effects::Effect,
    slots::{Slot, Stage},
    token::Token,
    workers::{Held, Worker},
};
use crate::{
    ledger::Open,
    model::{Message, Time, time::duration_to_proto},
    proto::{
        api::Delivery,
        store::{Lease, Position},
    },
};

/// How many messages that fit nowhere one pass looks past.
const MAX_PASSED_OVER: usize = 1024;
const REPAIRS_GET_ONE_IN: u64 = 10;
const MAX_RUN: usize = 64;
/// Small deliveries share an allocation of this size, which lasts until the last has been sent.
const SHARED_BYTES: usize = 8 << 10;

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

/// The delivery that is being made. It is kept from one to the next, to spare allocations.
#[derive(Default)]
pub(super) struct Draft {
    /// Without what its message has encoded already.
    delivery: Delivery,
    /// That, encoded.
    head: Vec<u8>,
    /// Finished deliveries are cut from this.
    room: BytesMut,
}

impl Draft {
    fn finish(&mut self, body: &Message) -> Bytes {
        let size = self.head.len() + body.encoded().len();
        if self.room.capacity() < size {
            self.room = BytesMut::with_capacity(size.max(SHARED_BYTES));
        }
        self.room.extend_from_slice(&self.head);
        self.room.extend_from_slice(body.encoded());
        self.room.split().freeze()
    }
}

impl Engine {
    pub(super) fn dispatch(&mut self) {
        if self.slots.index().ready.is_empty() || !self.is_active() {
            return;
        }
        let workers = self.workers.iter();
        let mut candidates: Candidates = workers.filter_map(|(&s, w)| rank(s, w)).collect();
        let (mut after, mut passed_over) = (Bound::Unbounded, 0);
        let (run, mut in_run) = (self.run_length(), 0);
        while !candidates.is_empty()
            && passed_over < MAX_PASSED_OVER
            && self.slots.index().leased < self.policy.max_in_flight as usize
            && let Some(position) = self.next_ready(&mut after)
            && let Some(needs) = self.prepare(position)
        {
            if let Some(session) = self.choose(&mut candidates, needs) {
                self.grant(session, position, needs);
                let rank = self.workers.get(&session).and_then(|w| rank(session, w));
                in_run = if rank.is_some() {
                    (in_run + 1) % run
                } else {
                    0
                };
                candidates.extend(if in_run > 0 {
                    Some(Reverse((0, 0, session)))
                } else {
                    rank
                });
                continue;
            }
            let able = (self.workers.iter()).filter(|&(&session, worker)| {
                worker.is_attached() && self.suits(session, worker, needs)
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

    /// How many leases in a row one worker gets. Dealt one by one among many workers, each delivery
    /// would be a frame of its own. Runs are dealt only when there will be enough to fill them all.
    fn run_length(&self) -> usize {
        let run = (self.workers.len() / 4).min(MAX_RUN);
        let is_plenty = || {
            let (index, free) = (
                self.slots.index(),
                self.workers.values().map(Worker::free).sum::<usize>(),
            );
            index.leased + free <= self.policy.max_in_flight as usize
                && self.source.backlog as usize + index.ready.len() >= free
        };
        if run > 1 && is_plenty() { run } else { 1 }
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

    fn suits(&self, session: Session, worker: &Worker, needs: Needs) -> bool {
        worker.terms.max_frame_bytes >= needs.frame
            && (needs.group == 0 || self.is_trusted(session, worker, needs.frame))
    }

    /// Takes the best candidate that has room out of the heap.
    fn choose(&self, candidates: &mut Candidates, needs: Needs) -> Option<Session> {
        let mut unfit = Vec::new();
        let mut chosen = None;
        while let Some(candidate @ Reverse((.., session))) = candidates.pop() {
            let fits = self.workers.get(&session).is_some_and(|worker| {
                worker.has_room(needs.bytes, needs.group) && self.suits(session, worker, needs)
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

    fn next_token(&self) -> Token {
        Token {
            run: self.ledger.run(),
            number: self.leases_granted + 1,
        }
    }

    /// Fills in the draft.
    fn prepare(&mut self, position: Position) -> Option<Needs> {
        let (body, state, token) = (
            self.slots.get(position)?.body()?,
            self.ledger.state(),
            self.next_token(),
        );
        let Open {
            admission,
            standing,
            ..
        } = state.open.get(position)?;
        let (repair, Draft { delivery, head, .. }) =
            (state.repairs.get(&position.repair), &mut self.draft);
        let set = |field: &mut String, text: &str| text.clone_into(field);
        delivery.lease.clear();
        token.write(&mut delivery.lease);
        set(&mut delivery.id, &admission.id);
        delivery.attempt = standing.attempts.saturating_add(1);
        delivery.max_attempts = self.policy.max_attempts.unwrap_or(0);
        delivery.sequence = position.sequence;
        delivery.published_at = Some(Time(position.time).to_proto());
        set(
            &mut delivery.key,
            admission.key.as_deref().unwrap_or_default(),
        );
        delivery.version = admission.version;
        delivery.timeout = Some(duration_to_proto(self.policy.timeout));
        set(&mut delivery.last_error, &standing.last_error);
        delivery.in_doubt = standing.in_doubt;
        delivery.defers = standing.defers;
        set(
            &mut delivery.repair_id,
            repair.map_or("", |repair| &repair.id),
        );
        delivery.forced = repair.is_some_and(|repair| repair.force);
        head.clear();
        delivery.encode_raw(head);
        let size = head.len() + body.encoded().len();
        Some(Needs {
            frame: 1 + prost::length_delimiter_len(size) + size,
            bytes: body.payload().len() as u64,
            group: standing.group,
        })
    }

    /// Of the delivery that has just been prepared.
    fn grant(&mut self, session: Session, position: Position, needs: Needs) {
        let (token, body) = (
            self.next_token(),
            self.slots.get(position).and_then(Slot::body),
        );
        let (Some(worker), Some(body)) = (self.workers.get_mut(&session), body) else {
            return;
        };
        let delivery = self.draft.finish(body);
        self.leases_granted += 1;
        self.last_flow = self.now;
        worker.last_fed = self.leases_granted;
        let held = Held {
            position: Some(position),
            bytes: needs.bytes,
            group: needs.group,
            sent: None,
        };
        worker.hold(token, held);
        let mut lease = Lease {
            run: token.run,
            number: token.number,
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
        self.after_commit(Effect::Deliver(session, token, delivery));
    }
}
