//! Where single messages are.

use super::parts::Queries;
use crate::{
    engine::{
        dedupe::{self, Identity, Reach, Skip},
        identify,
        leases::LeaseStage,
        scheduler::Lock,
        table::{Finishing, Phase, Wait},
    },
    ledger::Open,
    model::{Message, Time, subjects},
    proto::store::{Admission, Position},
};

/// The phases of an open message, as coarsely as operators see them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Running,
    Ready,
    /// For a time.
    Waiting,
    /// For a lock, or for room for its key.
    Queued,
    Ending,
}

impl Stage {
    pub const ALL: [Self; 5] = [
        Self::Running,
        Self::Ready,
        Self::Waiting,
        Self::Queued,
        Self::Ending,
    ];

    fn of(phase: Phase) -> Self {
        match phase {
            Phase::Leased(_) => Self::Running,
            Phase::Ready | Phase::Waiting(Wait::Body | Wait::Reading) => Self::Ready,
            Phase::Waiting(Wait::Embargo(_) | Wait::Retry(_)) => Self::Waiting,
            Phase::Unplaced | Phase::Waiting(Wait::Key | Wait::Id | Wait::KeyRoom) => Self::Queued,
            Phase::Finishing(_) => Self::Ending,
        }
    }
}

pub struct OpenMessage<'a> {
    pub position: Position,
    pub open: &'a Open,
    pub stage: Stage,
    pub place: Place<'a>,
    pub recorded_version: Option<u64>,
    pub repair_id: Option<&'a str>,
}

/// What an open message is doing, or is waiting for.
pub enum Place<'a> {
    /// `since` is not set until its delivery has been sent.
    Running {
        worker_name: &'a str,
        is_attached: bool,
        since: Option<Time>,
    },
    Due,
    Embargoed(Time),
    Delayed(Time),
    /// With nothing ahead, it has just been given its lock.
    Queued(Option<Ahead<'a>>),
    NoRoomForKey,
    /// With the reason, if dead letters cannot be stored.
    StoringDeadLetter(Option<&'a str>),
    StoringRow,
}

/// The message that has the lock which another waits for.
pub struct Ahead<'a> {
    pub id: &'a str,
    pub sequence: u64,
    pub lock: Lock,
    pub stage: Stage,
}

/// Where a message of the stream is.
pub enum Located<'a> {
    Open(OpenMessage<'a>),
    /// It is not on the subscription's subjects.
    Filtered,
    NotOpen {
        fate: Fate,
        recorded_version: Option<u64>,
    },
}

/// What the ledger says of a message that is not open. It knows nothing of dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// It has yet to be admitted, and would be skipped if that happened now.
    Backlog(Option<Skip>),
    /// The subscription has no live traffic.
    OnlyByRepair,
    /// Its id succeeded at this time.
    Done(Time),
    Stale,
    /// It is older than the ids that are kept.
    TooOld {
        would_be_stale: bool,
    },
    Unknown,
}

impl<'a> Queries<'a> {
    /// The open messages from a position on that `filter` takes.
    pub fn messages(
        self,
        from: Position,
        filter: impl Fn(Stage, &Admission) -> bool,
    ) -> impl Iterator<Item = OpenMessage<'a>> {
        let open = self.facts.state.open.range(from..);
        open.filter(move |&(&position, open)| filter(self.stage(position), &open.admission))
            .map(move |(&position, _)| self.open_message(position))
    }

    pub fn admission(self, position: Position) -> Option<&'a Admission> {
        self.facts
            .state
            .open
            .get(position)
            .map(|open| &open.admission)
    }

    /// Also returns the id, the key and the version that the policy finds in the message.
    pub fn locate(self, message: &Message) -> (Admission, Located<'a>) {
        let (facts, position) = (self.facts, message.position);
        let admission = identify::live(facts, message, None).admission;
        let located = if facts.state.open.get(position).is_some() {
            Located::Open(self.open_message(position))
        } else if !subjects::any_matches(facts.state.subjects(), message.subject()) {
            Located::Filtered
        } else {
            let recorded_version = admission
                .key
                .as_ref()
                .and_then(|key| self.recorded_version(key));
            Located::NotOpen {
                fate: self.fate(position, &admission),
                recorded_version,
            }
        };
        (admission, located)
    }

    /// When an id last succeeded, if it is still kept.
    pub fn done_at(self, id: &str) -> Option<Time> {
        let state = self.facts.state;
        state.done.second_of(state.hash(id)).map(Time::from_second)
    }

    pub fn recorded_version(self, key: &str) -> Option<u64> {
        dedupe::recorded_version(self.facts, Some(self.facts.state.hash(key)))
    }

    fn fate(self, position: Position, admission: &Admission) -> Fate {
        let facts = self.facts;
        let skip = dedupe::reason_to_skip(facts, &Identity::of(admission, facts.state), Reach::New);
        let window = dedupe::window_covered(facts).unwrap_or_default();
        let is_old = facts.now.since(Time(position.time)) >= window;
        match (self.done_at(&admission.id), skip) {
            _ if facts.policy.live && position.sequence > self.admitted_to() => Fate::Backlog(skip),
            (Some(time), _) => Fate::Done(time),
            (None, Some(_)) if is_old => Fate::TooOld {
                would_be_stale: true,
            },
            (None, Some(_)) => Fate::Stale,
            (None, None) if !facts.policy.live => Fate::OnlyByRepair,
            (None, None) if is_old => Fate::TooOld {
                would_be_stale: false,
            },
            (None, None) => Fate::Unknown,
        }
    }

    fn stage(self, position: Position) -> Stage {
        Stage::of(self.scheduler.table()[position].phase)
    }

    fn open_message(self, position: Position) -> OpenMessage<'a> {
        let (state, entry) = (self.facts.state, &self.scheduler.table()[position]);
        OpenMessage {
            position,
            open: &state.open[position],
            stage: Stage::of(entry.phase),
            place: self.place(position, entry.phase),
            recorded_version: dedupe::recorded_version(self.facts, entry.identity.key),
            repair_id: state
                .repairs
                .get(&position.repair)
                .map(|repair| &*repair.id),
        }
    }

    fn place(self, position: Position, phase: Phase) -> Place<'a> {
        match phase {
            Phase::Leased(token) => {
                let lease = self
                    .leases
                    .get(token)
                    .expect("a leased message has a lease");
                let worker = &self.leases.workers()[&lease.session];
                let since = match lease.stage {
                    LeaseStage::Running { since, .. } => Some(since),
                    LeaseStage::Unsent | LeaseStage::Hung => None,
                };
                let (worker_name, is_attached) = (&worker.terms.name, worker.is_attached());
                Place::Running {
                    worker_name,
                    is_attached,
                    since,
                }
            }
            Phase::Ready | Phase::Waiting(Wait::Body | Wait::Reading) => Place::Due,
            Phase::Waiting(Wait::Embargo(until)) => Place::Embargoed(until),
            Phase::Waiting(Wait::Retry(until)) => Place::Delayed(until),
            Phase::Unplaced | Phase::Waiting(Wait::Key | Wait::Id) => Place::Queued(
                self.scheduler
                    .holder_ahead(position)
                    .map(|(holder, lock)| Ahead {
                        id: &self.facts.state.open[holder].admission.id,
                        sequence: holder.sequence,
                        lock,
                        stage: self.stage(holder),
                    }),
            ),
            Phase::Waiting(Wait::KeyRoom) => Place::NoRoomForKey,
            Phase::Finishing(Finishing::DeadLetter) => {
                Place::StoringDeadLetter(self.dead_letters.trouble())
            }
            Phase::Finishing(Finishing::Row | Finishing::Page) => Place::StoringRow,
        }
    }
}
