//! Judges G1 to G8. It reads each record as JetStream stores it, with code of its own, and asks of
//! every lease and every ending whether what publishers and workers did justifies it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::Duration,
};

use ackgate::{
    engine::{Event, Notice, Session},
    ledger::State,
    policy::{Policy, Time, time::duration_from_proto},
    proto::{
        api::{Delivery, RevocationReason, SubscriptionStatus, outcome::Verdict},
        store::{Books, Cause, LedgerRecord, Position, RecordKind, Standing},
    },
};
use prost::Message;

use crate::{
    jetstream::JetStream,
    scenario::{BACKOFF, Nature, Published, TIMEOUT},
    world::Tally,
};

/// Status must explain a standstill of this length.
const STALL: Duration = Duration::from_secs(15);

struct Tracked {
    published: Published,
    /// Which incarnation of the stream it is in.
    stream: usize,
    removed: bool,
    ended: bool,
    not_before: Time,
}

#[derive(Default)]
struct Lease {
    position: Position,
    attempt: u32,
    /// By which gateway, and when it was stored.
    granted: (usize, Time),
    sent: Option<Time>,
    /// The first outcome that each gateway was given for it.
    outcomes: BTreeMap<usize, (Time, Verdict)>,
    /// Once its end is stored: whether the message succeeded, and the attempts that it cost.
    end: Option<(bool, u32)>,
    timed_out: bool,
}

pub struct Checker {
    policy: Policy,
    messages: BTreeMap<Position, Tracked>,
    /// When each incarnation of the stream was made.
    streams: Vec<Time>,
    /// As stored.
    open: BTreeMap<Position, Standing>,
    books: Books,
    leases: HashMap<String, Lease>,
    done: HashSet<String>,
    versions: HashMap<String, u64>,
    /// Each session's limit, and the leases that take its slots.
    sessions: HashMap<Session, (usize, BTreeSet<String>)>,
    succeeded: u64,
    buried: u64,
    /// Skips that are certain, and those that retention may have come before.
    skipped: (u64, u64),
    last_flow: Time,
    pub tally: Tally,
}

impl Checker {
    pub fn new(policy: &Policy, now: Time) -> Self {
        Self {
            policy: policy.clone(),
            messages: BTreeMap::new(),
            streams: vec![Time(0)],
            open: BTreeMap::new(),
            books: Books::default(),
            leases: HashMap::new(),
            done: HashSet::new(),
            versions: HashMap::new(),
            sessions: HashMap::new(),
            succeeded: 0,
            buried: 0,
            skipped: (0, 0),
            last_flow: now,
            tally: Tally::new(),
        }
    }

    pub fn count(&mut self, what: &str) {
        *self.tally.entry(what.to_owned()).or_default() += 1;
    }

    pub fn on_published(&mut self, published: Published) {
        if self.unended().next().is_none() {
            self.last_flow = Time(published.position.time);
        }
        if published.nature != Nature::Foreign {
            let tracked = Tracked {
                not_before: published.not_before,
                stream: self.streams.len() - 1,
                removed: false,
                ended: false,
                published,
            };
            self.messages.insert(tracked.published.position, tracked);
        }
    }

    pub fn on_removed(&mut self, position: Position) {
        self.messages
            .entry(position)
            .and_modify(|message| message.removed = true);
    }

    pub fn on_recreated(&mut self, now: Time) {
        self.streams.push(now);
    }

    fn stream_of_mark(&self) -> usize {
        let time = Time(self.books.mark.unwrap_or_default().time);
        self.streams.partition_point(|&made| made <= time) - 1
    }

    pub fn knows_current_stream(&self) -> bool {
        self.stream_of_mark() == self.streams.len() - 1
    }

    pub fn published(&self, delivery: &Delivery) -> &Published {
        &self.messages[&self.leases[&delivery.lease].position].published
    }

    /// What is open, and what the stream still has of the rest that has not ended.
    pub fn unended(&self) -> impl Iterator<Item = &Position> {
        let unended =
            |(p, m): &(&Position, &Tracked)| !m.ended && (!m.removed || self.open.contains_key(p));
        self.messages
            .iter()
            .filter(unended)
            .map(|(position, _)| position)
    }

    /// Snapshots and purges must not have changed what the records add up to.
    pub fn on_loaded(&mut self, now: Time, state: &State) {
        let open = state
            .open
            .iter()
            .map(|(position, open)| (position, &open.standing));
        assert!(open.eq(&self.open), "G1: the load has other open messages");
        assert_eq!(state.books, self.books, "G7: the load has other books");
        assert_eq!(
            state.done.len(),
            self.done.len(),
            "G2: the load has other ids"
        );
        assert_eq!(
            state.versions.entries().len(),
            self.versions.len(),
            "G3: the load has other keys"
        );
        self.last_flow = now;
    }

    pub fn on_event(&mut self, now: Time, gateway: usize, event: &Event) {
        match event {
            Event::Joined(session, terms) => {
                self.sessions
                    .insert(*session, (terms.max_in_flight as usize, BTreeSet::new()));
                let running = |token| {
                    self.leases
                        .get(token)
                        .is_some_and(|lease: &Lease| lease.end.is_none())
                };
                if terms.held_leases.iter().any(running) {
                    self.count("lease reattached");
                }
            }
            Event::Frame(session, frame) => {
                for outcome in &frame.outcomes {
                    self.sessions
                        .get_mut(session)
                        .unwrap()
                        .1
                        .remove(&outcome.lease);
                    let outcomes = &mut self.leases.get_mut(&outcome.lease).unwrap().outcomes;
                    outcomes
                        .entry(gateway)
                        .or_insert((now, outcome.verdict.clone().unwrap()));
                }
            }
            _ => {}
        }
    }

    pub fn on_notice(&mut self, now: Time, session: Session, notice: &Notice) {
        match notice {
            Notice::Delivery(delivery) => {
                let lease = self
                    .leases
                    .get_mut(&delivery.lease)
                    .expect("G2: sent before its lease was stored");
                assert!(
                    lease.sent.replace(now).is_none(),
                    "G6: a lease was used twice"
                );
                assert_eq!(delivery.attempt, lease.attempt, "G5: the wrong attempt");
                assert_eq!(delivery.payload, self.published(delivery).message().payload);
                let (limit, held) = self.sessions.get_mut(&session).unwrap();
                held.insert(delivery.lease.clone());
                assert!(held.len() <= *limit, "a worker is above its limit");
            }
            Notice::Recorded(token) => {
                let lease = &self.leases[token];
                let end = lease
                    .end
                    .expect("G1: a receipt came before its outcome was stored");
                assert!(!lease.timed_out, "G6: a lease that timed out has a receipt");
                let big = self.messages[&lease.position].published.nature == Nature::Big;
                let expected = match lease.outcomes.values().next().unwrap().1 {
                    Verdict::Ack(_) => (true, 0),
                    Verdict::Defer(_) => (false, 0),
                    Verdict::Nak(_) | Verdict::Terminate(_) => (false, 1),
                };
                assert!(
                    end == expected || (big && !end.0 && end > expected),
                    "G5: {end:?} was stored, for {expected:?}"
                );
            }
            Notice::Revoked(revoked) if revoked.reason() == RevocationReason::TimedOut => {
                let lease = self.leases.get_mut(&revoked.lease).unwrap();
                assert!(
                    matches!(lease.end, Some((false, 1..))),
                    "G5: a timeout that cost no attempt"
                );
                lease.timed_out = true;
                self.count("timeout");
            }
            _ => {}
        }
    }

    pub fn on_burial(&self, position: Position) {
        let doomed = self
            .open
            .get(&position)
            .is_some_and(|standing| standing.doom.is_some());
        assert!(
            doomed || self.messages[&position].ended,
            "G1: a dead letter that the ledger had not ordered"
        );
    }

    pub fn on_settled(&self, position: Position) {
        assert!(
            self.messages[&position].ended,
            "G1: {position:?} was settled before its ending was stored"
        );
    }

    pub fn on_status(&mut self, now: Time, status: Option<SubscriptionStatus>) {
        let runs = |position: &Position| self.open.get(position).is_some_and(|s| s.lease.is_some());
        let (Some(status), false) = (status, self.unended().all(runs)) else {
            self.last_flow = now;
            return;
        };
        if !status.detail.is_empty() {
            self.last_flow = now;
        }
        assert!(
            now.since(self.last_flow) < STALL,
            "G8: a silent stall: {status:?}"
        );
    }

    pub fn on_record(&mut self, now: Time, gateway: usize, bytes: &[u8], jetstream: &JetStream) {
        let record = LedgerRecord::decode(bytes).unwrap();
        if record.kind() != RecordKind::Change {
            return;
        }
        self.books = record.books.unwrap();
        let mut skipped = Vec::new();
        for position in record.closed {
            let before = self
                .open
                .remove(&position)
                .expect("G7: a message ended twice");
            if !self.on_closed(position, &before, gateway, jetstream) {
                skipped.push((position, true));
            }
            self.last_flow = now;
        }
        for position in record
            .admitted
            .iter()
            .filter_map(|admission| admission.position)
        {
            let fresh = self.open.insert(position, Standing::default()).is_none();
            assert!(
                fresh && !self.messages[&position].ended,
                "G7: {position:?} was admitted twice"
            );
        }
        // The mark has passed these, and they are not open.
        let (mark, stream) = (self.books.mark.unwrap_or_default(), self.stream_of_mark());
        for (position, message) in &mut self.messages {
            let passed = message.stream == stream && position.sequence <= mark.sequence;
            if passed && !message.ended && !self.open.contains_key(position) {
                message.ended = true;
                skipped.push((*position, !message.removed));
            }
        }
        for (position, certain) in skipped {
            self.on_skipped(position, certain);
            self.last_flow = now;
        }
        let mut leased = Vec::new();
        for change in record.standings {
            let (position, after) = (change.position.unwrap(), change.standing.unwrap());
            let before = self.open.insert(position, after.clone()).unwrap();
            self.on_changed(now, gateway, position, &before, &after);
            leased.extend(
                after
                    .lease
                    .is_some()
                    .then_some(position)
                    .filter(|_| after.lease != before.lease),
            );
        }
        leased
            .into_iter()
            .for_each(|position| self.on_leased(now, gateway, position));
        self.check_books();
    }

    /// Returns whether it succeeded or was buried.
    fn on_closed(
        &mut self,
        position: Position,
        before: &Standing,
        gateway: usize,
        jetstream: &JetStream,
    ) -> bool {
        let message = self.messages.get_mut(&position).unwrap();
        message.ended = true;
        if let Some(doom) = &before.doom {
            let (letter, whole) = jetstream
                .letters
                .get(&position)
                .expect("G1: dead, with no dead letter");
            assert_eq!(letter.doom.as_ref(), Some(doom));
            assert!(
                *whole || message.removed,
                "G1: a dead letter without its payload"
            );
            self.buried += 1;
            self.count(&format!("dead: {}", doom.cause().name()));
            return true;
        }
        let Some(lease) = before
            .lease
            .as_ref()
            .and_then(|lease| self.leases.get_mut(&lease.token))
        else {
            return false;
        };
        let acked = matches!(lease.outcomes.get(&gateway), Some((_, Verdict::Ack(_))));
        assert!(
            acked,
            "G6: {position:?} ended with no ack under its current lease"
        );
        lease.end = Some((true, 0));
        self.succeeded += 1;
        let Published {
            id, key, version, ..
        } = message.published.clone();
        assert!(self.done.insert(id), "G2: an id succeeded twice");
        if self.policy.version.is_some() {
            assert!(
                self.versions.insert(key, version) < Some(version),
                "G3: a version fell"
            );
        }
        true
    }

    fn is_done_or_stale(&self, message: &Published) -> bool {
        self.done.contains(&message.id) || self.versions.get(&message.key) >= Some(&message.version)
    }

    fn on_skipped(&mut self, position: Position, certain: bool) {
        let justified = self.is_done_or_stale(&self.messages[&position].published);
        assert!(justified || !certain, "G1: {position:?} was lost");
        self.skipped.0 += u64::from(certain);
        self.skipped.1 += u64::from(justified);
        if justified {
            self.count("skipped");
        }
    }

    fn on_changed(
        &mut self,
        now: Time,
        gateway: usize,
        position: Position,
        before: &Standing,
        after: &Standing,
    ) {
        let message = self.messages.get_mut(&position).unwrap();
        let (nature, spent) = (message.published.nature, after.attempts - before.attempts);
        let ended = before
            .lease
            .as_ref()
            .filter(|_| before.lease != after.lease);
        let lease = ended.map(|lease| self.leases.get_mut(&lease.token).unwrap());
        let (mut may_fail, mut terminated) = (false, false);
        if let Some(lease) = lease {
            lease.end = Some((false, spent));
            // A later owner counts from when it found the lease.
            let since = if lease.granted.0 == gateway {
                lease.sent
            } else {
                Some(lease.granted.1)
            };
            let may_time_out = since.is_some_and(|since| now.since(since) >= TIMEOUT);
            let timed_out = after.failures != before.failures
                && after
                    .failures
                    .iter()
                    .rev()
                    .take(spent as usize)
                    .any(|f| f.kind().name() == "timeout");
            let backoff = |nth: u32| BACKOFF[(nth as usize).min(BACKOFF.len()) - 1];
            let (at, verdict) = lease.outcomes.get(&gateway).cloned().unzip();
            terminated = matches!(verdict, Some(Verdict::Terminate(_)));
            may_fail = (timed_out && may_time_out)
                || (!timed_out && (terminated || matches!(verdict, Some(Verdict::Nak(_)))));
            let delay = match verdict {
                _ if timed_out => None,
                Some(Verdict::Nak(nak)) if spent == 1 && nature != Nature::Big => {
                    Some((nak.delay, after.attempts))
                }
                Some(Verdict::Defer(defer)) if after.defers > before.defers => {
                    Some((defer.delay, after.defers))
                }
                _ => None,
            };
            if let (Some(at), Some((asked, nth))) = (at, delay) {
                message.not_before = at + asked.map_or_else(|| backoff(nth), duration_from_proto);
            }
        }
        assert!(
            spent <= may_fail.into() || nature == Nature::Big,
            "G5: {position:?} spent an attempt for nothing"
        );
        if let (None, Some(doom)) = (&before.doom, &after.doom) {
            let exhausted = Some(after.attempts) == self.policy.max_attempts;
            let justified = match doom.cause() {
                Cause::Terminated => terminated,
                Cause::AttemptsExhausted => exhausted,
                Cause::TooLarge => exhausted && nature == Nature::Big,
                Cause::WorkerLost => after.losses_alone == self.policy.max_losses,
                Cause::Invalid => nature == Nature::Invalid,
                Cause::Unreadable => nature == Nature::Unreadable,
                Cause::Expired => message.removed,
                Cause::Unspecified => false,
            };
            assert!(
                justified,
                "G1: {position:?} is doomed for nothing: {doom:?}"
            );
        }
    }

    fn on_leased(&mut self, now: Time, gateway: usize, position: Position) {
        let (standing, message) = (&self.open[&position], &self.messages[&position]);
        let own = &message.published;
        assert!(
            !self.is_done_or_stale(own),
            "G2, G3: {position:?} is leased though done or stale"
        );
        assert!(
            now >= message.not_before,
            "G5: {position:?} is leased early"
        );
        assert!(
            standing.doom.is_none() && Some(standing.attempts) < self.policy.max_attempts,
            "G5: one attempt too many"
        );
        for (other, standing) in self.open.iter().filter(|(other, _)| **other != position) {
            let theirs = &self.messages[other];
            let same_key = self.policy.key.is_some() && theirs.published.key == own.key;
            let runs = standing.lease.is_some();
            assert!(
                !(runs && theirs.published.id == own.id),
                "G2: two leases on one id"
            );
            assert!(!(runs && same_key), "G4: two leases on one key");
            let earlier =
                theirs.stream == message.stream && *other < position && standing.doom.is_none();
            assert!(
                !(self.policy.ordered && same_key && earlier),
                "G4: {position:?} overtook {other:?}"
            );
        }
        let lease = Lease {
            position,
            attempt: standing.attempts + 1,
            granted: (gateway, now),
            ..Lease::default()
        };
        let token = standing.lease.clone().unwrap().token;
        assert!(
            self.leases.insert(token, lease).is_none(),
            "G6: a lease was granted twice"
        );
        self.last_flow = now;
    }

    fn check_books(&self) {
        let books = &self.books;
        let (skipped, buried) = (books.duplicate + books.stale, books.dead + books.expired);
        assert_eq!(
            books.received,
            books.succeeded + skipped + buried + self.open.len() as u64,
            "G7"
        );
        assert_eq!(
            (books.succeeded, buried),
            (self.succeeded, self.buried),
            "G7"
        );
        assert!(
            (self.skipped.0..=self.skipped.1).contains(&skipped),
            "G7: {skipped} skips"
        );
    }

    pub fn finish(&self, jetstream: &JetStream) {
        assert_eq!(
            jetstream.letters.len() as u64,
            self.buried,
            "G1: dead letters of messages that are not dead"
        );
    }
}
