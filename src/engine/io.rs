//! What goes into the engine and what comes out.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use bytes::Bytes;

use crate::{
    ledger,
    model::{Message, Time, identity},
    proto::{
        api::{Revocation, WorkRequest},
        store::{Admission, Cause, DeadLetter, Position, RepairProgress, RepairResult},
    },
};

/// Names one worker's stream. Counted up from zero, and never reused.
pub type Session = u64;

/// Numbers the attempts to get in step with the consumer. Answers to an earlier one are ignored.
pub type Round = u64;

#[derive(Debug)]
pub enum Event {
    Joined(Session, Box<Terms>),
    /// Its outcomes have verdicts; `open` is not looked at.
    Frame(Session, Box<WorkRequest>),
    /// The stream sends no more. It is answered with [`Notice::End`].
    Left(Session, Fault),
    Delivered(Pulled),
    /// A heartbeat of the pull with this number.
    PullAlive(u64),
    /// That pull has expired, or has reached its limit in bytes.
    PullEnded(u64),
    /// A reconnect, a leader change or a refused pull: deliveries may have gone astray.
    Disturbed,
    Probed(Round, Result<Box<View>, ProbeError>),
    ConsumerChanged(Round, Result<(), String>),
    Scanned(Round, Result<Scanned, String>),
    Fetched(Position, Read),
    LetterStored(Position, Result<(), String>),
    /// For the repair with this number.
    Repair(u64, RepairReply),
    Ledger(ledger::Reply),
    /// The sequences that the ledger's stream has. Both are zero if it does not exist.
    Inspected {
        first: u64,
        last: u64,
    },
}

#[derive(Debug)]
pub enum Action {
    Ledger(ledger::Request),
    /// Answered with [`Event::Inspected`], if JetStream answers.
    InspectLedger,
    /// Ask the consumer for messages. Nothing is lost if this is.
    Pull {
        number: u64,
        batch: usize,
    },
    /// Nothing is lost if this is, either.
    Reply(Coordinates, Reply),
    /// Look at the consumer, then at the stream. Answered with [`Event::Probed`].
    Probe(Round, Probe),
    /// Must not overtake an earlier `Reply`. Answered with [`Event::ConsumerChanged`].
    ChangeConsumer(Round, ConsumerChange),
    /// Read the first messages of this range that match, at most `limit`, and `then` probe.
    /// Answered with [`Event::Scanned`].
    Scan {
        round: Round,
        range: RangeInclusive<u64>,
        limit: usize,
        filter: String,
        then: Probe,
    },
    /// Read this very message, from its repair's source if it is in one. Answered with
    /// [`Event::Fetched`].
    Fetch(Position),
    /// Store a dead letter, unless it is there already. Answered with [`Event::LetterStored`].
    StoreLetter(Box<NewLetter>),
    /// Answered with [`Event::Repair`].
    Repair(u64, RepairRequest),
    Tell(Session, Notice),
    Note(Note),
    Observe(Attempt),
    /// Another owner has the ledger. The engine must be dropped.
    Fenced,
}

/// A worker's `Open`, checked and clamped.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub name: String,
    pub handler_version: String,
    pub max_in_flight: u32,
    pub max_frame_bytes: usize,
    pub max_in_flight_bytes: u64,
    pub want_receipts: bool,
    pub worker_id: String,
    pub grace: Duration,
    pub held_leases: Vec<String>,
}

/// Whose doing it was that a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Worker,
    Gateway,
}

#[derive(Debug, PartialEq)]
pub enum Notice {
    /// Encoded. That is one allocation to pass to another thread, where its fields would be many.
    Delivery(Bytes),
    Recorded(String),
    Revoked(Revocation),
    /// The last notice of a session.
    End(Farewell),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    /// The answer to [`Event::Left`]: every outcome that arrived is durable.
    Left,
    /// A newer stream has the same worker id.
    Replaced,
}

#[derive(Debug)]
pub struct Pulled {
    pub message: Message,
    pub consumer_sequence: u64,
    /// How many more the consumer had to deliver.
    pub pending: u64,
}

/// What an ack subject is built from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Coordinates {
    pub sequence: u64,
    /// Zero if not known. JetStream then ignores a `Nak`, and redelivers after its ack wait.
    pub consumer_sequence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Ack,
    Term,
    Nak(Duration),
    InProgress,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Probe {
    /// Also find the time of the message at this sequence.
    pub time_of: Option<u64>,
    /// Also find the first sequence stored at or after this time.
    pub first_since: Option<Time>,
    /// Also count what the consumer has delivered after this sequence.
    pub delivered_after: Option<u64>,
    /// Also look for the consumer's standby.
    pub standby: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProbeError {
    #[error("the stream does not exist")]
    NoStream,
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Failed(String),
}

/// The source stream and our consumer, as JetStream reports them.
#[derive(Clone, Debug, Default)]
pub struct View {
    pub work_queue: bool,
    /// Whether its messages stay, whatever its consumers do.
    pub keeps_messages: bool,
    /// The oldest message, if there is any.
    pub first: Option<Position>,
    pub last_sequence: u64,
    /// The server's clock, and no earlier than the stream's last message.
    pub now: Time,
    /// The answer to [`Probe::time_of`], if that message is there.
    pub time_of: Option<Time>,
    /// The answer to [`Probe::first_since`]: one past the last if there is none.
    pub first_since: Option<u64>,
    /// The answer to [`Probe::delivered_after`]: at least this many, which the stream still has.
    pub delivered_after: u64,
    /// The stream's own limits may have removed any message that was published before this.
    pub expired_before: Time,
    pub consumer: Option<ConsumerView>,
    /// The stamp of the standby, if there is one. See [`ConsumerChange::MakeWay`].
    pub standby: Option<u64>,
}

impl View {
    /// How far into the stream the consumer has come. Zero without one.
    pub fn delivered(&self) -> u64 {
        (self.consumer.as_ref()).map_or(0, |consumer| consumer.delivered.min(self.last_sequence))
    }

    /// That of the consumer, or of its standby.
    pub fn stamp(&self) -> Option<u64> {
        (self.consumer.as_ref()).map_or(self.standby, |consumer| Some(consumer.stamp))
    }
}

#[derive(Clone, Debug, Default)]
pub struct ConsumerView {
    /// Sorted.
    pub subjects: Vec<String>,
    pub max_ack_pending: usize,
    /// Whether its fixed settings (ack wait, deliveries, backoff) are the ones that we need.
    pub conforms: bool,
    /// The stream sequence that it has come to.
    pub delivered: u64,
    /// The consumer sequence of its last delivery.
    pub consumer_sequence: u64,
    pub ack_floor: u64,
    pub pending: u64,
    /// How many deliveries await an ack.
    pub unacked: u64,
    /// Zero if it has none.
    pub stamp: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerChange {
    /// Without a start sequence on a work queue, which allows none.
    Create(ConsumerSettings, Option<u64>),
    /// Only if the consumer still has this stamp.
    Update(ConsumerSettings, u64),
    /// Deletes the consumer, so that it can be made anew. An interest stream would then delete its
    /// messages, so there a *standby* is made first: a second consumer, which nobody pulls from.
    MakeWay,
    /// Only if the consumer exists.
    DeleteStandby,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConsumerSettings {
    pub subjects: Vec<String>,
    pub max_ack_pending: usize,
    pub stamp: u64,
}

#[derive(Debug)]
pub struct Scanned {
    /// In order. A `NoneUpTo` or a `Failed` can only be the last.
    pub reads: Vec<Read>,
    /// Taken after the reads.
    pub view: Box<View>,
}

#[derive(Debug)]
pub enum Read {
    /// With the reason, if the NATS client could not take it as a delivery.
    Found(Message, Option<&'static str>),
    /// There is none up to this, the stream's last sequence.
    NoneUpTo(u64),
    Failed(String),
}

#[derive(Debug)]
pub struct NewLetter {
    pub position: Position,
    /// Without its content, which is read from the stream so that it is exact.
    pub letter: DeadLetter,
    /// What to store if the stream has the message no more.
    pub body: Option<Message>,
    /// Its stream has been recreated, so it is known to be gone.
    pub orphaned: bool,
}

#[derive(Debug)]
pub enum RepairRequest {
    /// Read on in its source, from `next` up to `last` at most.
    Read { next: u64, last: u64 },
    /// Bring these messages' dead letters up to date, then store their rows as this page, unless
    /// it is there already.
    Report {
        page: u64,
        messages: Vec<ledger::Open>,
    },
    /// Store that it has ended.
    Finish(Box<RepairProgress>),
}

#[derive(Debug)]
pub enum RepairReply {
    Read(Result<Batch, String>),
    /// With each message's result.
    Reported(Result<Vec<(Position, RepairResult)>, String>),
    Finished(Result<(), String>),
}

/// All that matches in a stretch of a repair's source.
#[derive(Debug, Default)]
pub struct Batch {
    pub candidates: Vec<Candidate>,
    /// The place after that stretch.
    pub next: u64,
}

#[derive(Debug)]
pub struct Candidate {
    /// In the repair's source.
    pub place: u64,
    pub stream: Arc<str>,
    pub message: Message,
    /// As the subscription that it comes from knows it, or why that finds none.
    pub id: Result<String, String>,
    /// If it comes from a dead letter: what that says of it.
    pub letter: Option<Admission>,
    pub unreadable: Option<String>,
    /// Its payload is nowhere to be found.
    pub gone: bool,
}

impl Candidate {
    /// The id that it has in the repair.
    pub fn known_as(&self) -> String {
        self.id
            .clone()
            .unwrap_or_else(|_| identity::default_id(&self.stream, self.message.position))
    }
}

/// A delivery that was sent, once its lease has ended.
#[derive(Debug)]
pub struct Attempt {
    /// A verdict, `timeout`, `loss`, or `interrupted` by a gateway.
    pub outcome: &'static str,
    pub sent: Time,
    /// Only if they have been asked for.
    pub facts: Option<Box<AttemptFacts>>,
}

#[derive(Debug, Default)]
pub struct AttemptFacts {
    pub id: String,
    pub subject: String,
    pub sequence: u64,
    pub attempt: u32,
    pub worker_name: String,
    pub handler_version: String,
    pub repair_id: Option<String>,
    pub traceparent: Option<String>,
    pub tracestate: Option<String>,
}

/// Something for the log.
#[derive(Debug, PartialEq)]
pub enum Note {
    /// With the message's version and its key's recorded one, where there are any.
    Skipped {
        stale: bool,
        id: String,
        sequence: u64,
        version: Option<u64>,
        recorded: Option<u64>,
    },
    Dead {
        id: String,
        sequence: u64,
        cause: Cause,
    },
    WorkerLost {
        name: String,
        leases: usize,
    },
    StreamRecreated {
        open: usize,
    },
    LedgerPurged,
    /// By so many messages, which is few enough to go on.
    LedgerBehind {
        acked: u64,
    },
}
