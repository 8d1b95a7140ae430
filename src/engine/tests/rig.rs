//! An engine before a JetStream that answers at once and never redelivers.

use std::time::Duration;

use crate::{
    engine::{
        testing::{SECOND, START, empty_ledger},
        *,
    },
    ledger,
    model::Message,
    proto::{
        api::Delivery,
        store::{Cause, Position},
    },
    translate::DeliveryEncoder,
};

pub const ACK: Verdict = Verdict::Ack;

pub struct Rig {
    pub engine: Engine,
    pub now: Time,
    /// The number of the latest pull.
    pull: u64,
    stream: Vec<Message>,
    pub deliveries: Vec<(Session, Time, Delivery)>,
    pub replies: Vec<(u64, Reply)>,
    pub dead: Vec<(u64, Cause)>,
    /// While set, an append is kept here and not answered.
    pub held_append: Option<bool>,
    /// The consumer's `parked_from`.
    pub floor: Option<u64>,
    /// The sequences of dead letters that are gone.
    pub discarded: Vec<u64>,
    /// What else a probe finds.
    pub source: View,
    /// How many messages the stream has removed before their delivery.
    removed: u64,
}

impl Rig {
    pub fn new(change: impl FnOnce(&mut Policy)) -> Self {
        let mut policy = Policy::new("S");
        change(&mut policy);
        let (now, encoder) = (START, Box::<DeliveryEncoder>::default());
        let mut rig = Self {
            engine: Engine::new(policy, empty_ledger(), 1 << 20, encoder, now),
            now,
            pull: 0,
            stream: Vec::new(),
            deliveries: Vec::new(),
            replies: Vec::new(),
            dead: Vec::new(),
            held_append: None,
            floor: None,
            discarded: Vec::new(),
            source: View::default(),
            removed: 0,
        };
        rig.wait(SECOND);
        rig
    }

    pub fn handle(&mut self, event: Event) {
        self.engine.handle(self.now, event);
        self.settle();
    }

    pub fn settle(&mut self) {
        let actions: Vec<_> = self.engine.poll(self.now).collect();
        self.engine.check_invariants();
        let answers: Vec<_> = actions.into_iter().filter_map(|a| self.answer(a)).collect();
        answers.into_iter().for_each(|event| self.handle(event));
    }

    fn answer(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::Ledger(_) if self.held_append.is_some() => self.held_append = Some(true),
            Action::Ledger(_) => return Some(Event::Ledger(ledger::Reply::Stored)),
            Action::Copies(_) => {
                return Some(Event::Copies(CopyReply::Read(FoundCopies::default())));
            }
            Action::Pull { number, .. } => self.pull = number,
            Action::Probe(round, _) => return Some(Event::Probed(round, Ok(self.view()))),
            Action::Scan { round, range, .. } => {
                let (reads, view) = (vec![self.read(*range.start())], self.view());
                return Some(Event::Scanned(round, Ok(Scanned { reads, view })));
            }
            Action::Fetch(position) => {
                return Some(Event::Fetched(position, self.read(position.sequence)));
            }
            Action::FetchParked(bodies) => {
                let reads = bodies
                    .iter()
                    .map(|body| (body.position, self.read(body.position.sequence)));
                return Some(Event::FetchedParked(reads.collect()));
            }
            Action::ChangeConsumer(round, ConsumerChange::Update(settings, _)) => {
                self.floor = settings.parked_from;
                return Some(Event::ConsumerChanged(round, Ok(())));
            }
            Action::FindLetters(mut holds) => {
                holds.retain(|hold| self.discarded.contains(&hold.position.unwrap().sequence));
                return Some(Event::LettersGone(holds));
            }
            Action::StoreLetter(new) => {
                self.dead
                    .push((new.position.sequence, new.letter.doom?.cause()));
                return Some(Event::LetterStored(new.position, Ok(())));
            }
            Action::Tell(session, Notice::Delivery(delivery)) => {
                self.deliveries
                    .push((session, self.now, prost::Message::decode(delivery).unwrap()))
            }
            Action::Reply(to, reply) if reply != Reply::InProgress => {
                self.replies.push((to.sequence, reply))
            }
            _ => {}
        }
        None
    }

    fn view(&self) -> Box<View> {
        let last = self.stream.len() as u64;
        let consumer = Some(ConsumerView {
            max_ack_pending: self.engine.policy().capacity(),
            conforms: true,
            stamp: self.engine.base.ledger.state().continuity.stamp,
            delivered: last,
            consumer_sequence: last - self.removed,
            parked_from: self.floor,
            ..ConsumerView::default()
        });
        Box::new(View {
            keeps_messages: true,
            last_sequence: last,
            now: self.now,
            consumer,
            ..self.source.clone()
        })
    }

    fn read(&self, sequence: u64) -> Read {
        Read::Found(self.stream[sequence as usize - 1].clone(), None)
    }

    pub fn wait(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            self.now = self.engine.next_wake().clamp(self.now, end);
            self.handle(Event::PullAlive(self.pull));
        }
    }

    pub fn publish(&mut self, payload: &str) {
        let sequence = self.stream.len() as u64 + 1;
        let position = Position::new(sequence, self.now.0);
        let message = Message::new(position, "", Vec::new(), payload.as_bytes());
        self.stream.push(message.clone());
        self.handle(Event::Delivered(Pulled {
            message,
            consumer_sequence: sequence - self.removed,
            pending: 0,
        }));
    }

    /// So many messages are published, and removed before the consumer comes to them.
    pub fn lose(&mut self, count: u64) {
        for _ in 0..count {
            let position = Position::new(self.stream.len() as u64 + 1, self.now.0);
            self.stream
                .push(Message::new(position, "", Vec::new(), b""));
        }
        self.removed += count;
    }

    pub fn join(&mut self, session: Session, max_in_flight: u32) {
        self.handle(Event::Joined(session, Box::new(terms(max_in_flight))));
    }

    pub fn say(&mut self, session: Session, lease: String, verdict: Verdict) {
        let outcomes = vec![(lease, verdict)];
        self.handle(Event::Frame(
            session,
            Frame {
                outcomes,
                ..Frame::default()
            },
        ));
    }

    /// Answers the newest delivery.
    pub fn reply(&mut self, verdict: Verdict) {
        let (session, _, delivery) = self.deliveries.last().unwrap().clone();
        self.say(session, delivery.lease, verdict);
    }

    /// Answers the newest delivery, and returns how long the next one takes to come.
    pub fn gap_after(&mut self, verdict: Verdict) -> Duration {
        let (start, seen) = (self.now, self.deliveries.len());
        self.reply(verdict);
        while self.deliveries.len() == seen {
            self.wait(self.engine.next_wake().since(self.now));
        }
        self.now.since(start)
    }

    /// Answers each delivery as it comes, for so long. Returns when each came, and its sequence.
    pub fn work(
        &mut self,
        span: Duration,
        handler: impl Fn(Session, &Delivery) -> Verdict,
    ) -> Vec<(Duration, u64)> {
        let (start, mut calls) = (self.now, Vec::new());
        while self.now < start + span {
            while !self.deliveries.is_empty() {
                let (session, time, delivery) = self.deliveries.remove(0);
                calls.push((time.since(start), delivery.sequence));
                let verdict = handler(session, &delivery);
                self.say(session, delivery.lease, verdict);
            }
            self.wait(self.engine.next_wake().min(start + span).since(self.now));
        }
        calls
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        self.engine.queries().obstacle()
    }

    pub fn sequences(&self) -> Vec<u64> {
        self.deliveries
            .iter()
            .map(|(.., delivery)| delivery.sequence)
            .collect()
    }
}

pub fn terms(max_in_flight: u32) -> Terms {
    Terms {
        max_in_flight,
        max_frame_bytes: 1 << 20,
        max_in_flight_bytes: 1 << 20,
        ..Terms::default()
    }
}

pub fn nak(delay: Option<Duration>) -> Verdict {
    let reason = String::new();
    Verdict::Nak { delay, reason }
}

pub fn defer(delay: Option<Duration>) -> Verdict {
    defer_all(Scope::Message, delay)
}

pub fn defer_all(scope: Scope, delay: Option<Duration>) -> Verdict {
    let reason = String::new();
    Verdict::Defer {
        delay,
        reason,
        scope,
    }
}
