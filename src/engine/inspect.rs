//! Says where workers and single messages are. Changes nothing.

use std::ops::Bound;

use super::{Engine, Reach, Session, schedule::order_of, slots::Stage};
use crate::{
    ledger::{Ending, Open},
    model::{Message, Time, subjects, text::count},
    proto::{
        api::{MessageStatus, WorkerStatus},
        store::{Admission, Position},
    },
};

/// What an operator asks about.
#[derive(Clone, Debug)]
pub enum Wanted {
    Id(String),
    Key(String),
    Sequence(u64),
}

impl Wanted {
    pub fn is(&self, message: &Admission) -> bool {
        match self {
            Self::Id(id) => message.id == *id,
            Self::Key(key) => message.key.as_ref() == Some(key),
            Self::Sequence(sequence) => message.position.is_some_and(|p| p.sequence == *sequence),
        }
    }
}

impl MessageStatus {
    pub fn of(message: &Admission) -> Self {
        Self {
            id: message.id.clone(),
            sequence: message.position.map(|position| position.sequence),
            subject: message.subject.clone(),
            key: message.key.clone().unwrap_or_default(),
            version: message.version,
            published_at: message
                .position
                .map(|position| Time(position.time).to_proto()),
            ..Self::default()
        }
    }

    pub fn saying(self, state: &str, detail: impl Into<String>) -> Self {
        Self {
            state: state.into(),
            detail: detail.into(),
            ..self
        }
    }
}

impl Stage {
    fn name(self) -> &'static str {
        match self {
            Self::Leased(..) => "running",
            Self::Ready | Self::Unread | Self::Reading => "ready",
            Self::Delayed(_) => "waiting",
            Self::Queued | Self::NoRoomForKey => "queued",
            Self::Doomed => "ending",
        }
    }
}

impl Engine {
    pub fn workers(&self, from: Session) -> impl Iterator<Item = (Session, WorkerStatus)> {
        self.workers.range(from..).map(|(&session, worker)| {
            let state = match worker.limit() {
                _ if !worker.is_attached() => "away",
                0 => "draining",
                _ => "connected",
            };
            let status = WorkerStatus {
                worker_name: worker.terms.name.clone(),
                handler_version: worker.terms.handler_version.clone(),
                state: state.into(),
                in_flight: worker.running() as u32,
                max_in_flight: worker.limit() as u32,
                hung: (worker.held() - worker.running()) as u32,
                connected_at: Some(worker.joined.to_proto()),
            };
            (session, status)
        })
    }

    /// The open messages from a position on that `filter` takes, given their state.
    pub fn messages(
        &self,
        from: Position,
        filter: impl Fn(&str, &Admission) -> bool,
    ) -> impl Iterator<Item = (Position, MessageStatus)> {
        let blocker = self.blocker().map(|blocker| blocker.detail);
        let open = self
            .ledger
            .state()
            .open
            .range((Bound::Included(from), Bound::Unbounded));
        open.filter_map(move |(&position, open)| {
            let stage = self
                .slots
                .stage(position)
                .filter(|stage| filter(stage.name(), &open.admission))?;
            Some((
                position,
                self.explain_open(position, open, stage, blocker.as_deref()),
            ))
        })
    }

    /// The sequence up to which messages have been admitted.
    pub fn admitted_to(&self) -> u64 {
        self.mark().map_or(0, |mark| mark.sequence)
    }

    fn explain_open(
        &self,
        position: Position,
        open: &Open,
        stage: Stage,
        blocker: Option<&str>,
    ) -> MessageStatus {
        let (standing, (id, key)) = (&open.standing, self.hashes(&open.admission));
        let repair = self.ledger.state().repairs.get(&position.repair);
        let mut status = MessageStatus {
            recorded_version: key.and_then(|key| self.recorded_version(key)),
            attempts: standing.attempts,
            defers: standing.defers,
            last_error: standing.last_error.clone(),
            repair_id: repair.map(|repair| repair.id.clone()).unwrap_or_default(),
            ..MessageStatus::of(&open.admission)
        };
        let detail = match stage {
            Stage::Leased(session, _) => {
                let (worker, attempt) = (self.workers.get(&session), standing.attempts + 1);
                let sent = worker
                    .zip(standing.lease.as_ref())
                    .and_then(|(worker, lease)| worker.sent(lease.token()));
                status.running_since = sent.map(Time::to_proto);
                status.worker_name = worker.map(|w| w.terms.name.clone()).unwrap_or_default();
                match (
                    worker.is_some_and(|w| w.is_attached()),
                    status.worker_name.as_str(),
                ) {
                    (false, _) => format!("attempt {attempt} is kept for its worker to reattach"),
                    (true, "") => format!("attempt {attempt} runs on a worker that gave no name"),
                    (true, name) => format!("attempt {attempt} runs on {name}"),
                }
            }
            Stage::Ready | Stage::Unread | Stage::Reading => {
                format!(
                    "it is due: {}",
                    blocker.unwrap_or("the next free worker gets it")
                )
            }
            Stage::Delayed(due) => {
                status.due_at = Some(due.to_proto());
                let failures = [
                    (standing.attempts, "failed attempt"),
                    (standing.defers, "defer"),
                    (standing.losses, "lost worker"),
                ];
                let failures = failures
                    .iter()
                    .filter(|(n, _)| *n > 0)
                    .map(|&(n, what)| count(n, what));
                match (
                    failures.collect::<Vec<_>>().join(" and "),
                    &standing.last_error,
                ) {
                    _ if open.is_embargoed() => {
                        format!("embargoed by its publisher until {due:.0}")
                    }
                    (failures, why) if why.is_empty() => {
                        format!("until {due:.0}, after {failures}")
                    }
                    (failures, why) => format!("until {due:.0}, after {failures}: {why}"),
                }
            }
            Stage::Queued => {
                let lanes = key.iter().flat_map(|&key| [order_of(key, position), key]);
                let holders = lanes
                    .map(|lane| (self.keys.holder(lane), "key"))
                    .chain([(self.ids.holder(id), "id")]);
                let mut others = holders
                    .filter_map(|(holder, what)| Some((holder.filter(|&h| h != position)?, what)));
                match others.find_map(|(holder, what)| Some((holder, self.open(holder)?, what))) {
                    Some((holder, other, what)) => {
                        status.behind_id.clone_from(&other.admission.id);
                        status.behind_sequence = Some(holder.sequence);
                        let (id, state) = (
                            &other.admission.id,
                            self.slots.stage(holder).map_or("open", Stage::name),
                        );
                        format!(
                            "behind {id} (sequence {}), which has the same {what} and is {state}",
                            holder.sequence
                        )
                    }
                    None => "its turn has just come".into(),
                }
            }
            Stage::NoRoomForKey => "its key is new, and `max_keys` has been reached".into(),
            Stage::Doomed => match (&standing.doom, &self.burials.trouble) {
                _ if !position.is_live() => "its result is being stored".into(),
                (Some(doom), Some(why)) => format!(
                    "{}, but its dead letter cannot be stored: {why}",
                    doom.cause().name()
                ),
                _ => "its dead letter is being stored".into(),
            },
        };
        status.saying(stage.name(), detail)
    }

    /// Where a message of the stream is. The ledger knows nothing of dead letters, so the caller
    /// has to look for one unless the state is that of an open message.
    pub fn explain(&self, message: &Message) -> (Admission, MessageStatus) {
        let (position, (admission, _)) = (message.position, self.describe(message, None));
        if let (Some(open), Some(stage)) = (self.open(position), self.slots.stage(position)) {
            let blocker = self.blocker().map(|blocker| blocker.detail);
            return (
                admission,
                self.explain_open(position, open, stage, blocker.as_deref()),
            );
        }
        let (id, key) = self.hashes(&admission);
        let recorded = key.and_then(|key| self.recorded_version(key));
        let status = MessageStatus {
            recorded_version: recorded,
            ..MessageStatus::of(&admission)
        };
        let skip = self.reason_to_skip(id, admission.version, recorded, Reach::New);
        let versions = || {
            format!(
                "version {} is not above its key's recorded version, {}",
                admission.version.unwrap_or(0),
                recorded.unwrap_or(0)
            )
        };
        let is_old =
            self.now.since(Time(position.time)) >= self.window_covered().unwrap_or_default();
        let (state, detail) = match skip {
            _ if !subjects::any_matches(self.subjects(), message.subject()) => {
// It may be another team's, so nothing of it is shown.
let status = MessageStatus { sequence: Some(position.sequence), ..MessageStatus::default() };
return (admission, status.saying("filtered", "it is not on the subscription's `subjects`"));
}
_ if self.policy.live && position.sequence > self.admitted_to() => {
                let why = self.blocker().map(|blocker| format!(": {}", blocker.detail)).unwrap_or_default();
                let then = match skip {
                    Some(Ending::Stale) => format!("; it will be stale, since {}", versions()),
                    Some(_) => "; it will be a duplicate".into(),
                    None => String::new(),
                };
                ("not_admitted", format!("it is in the backlog{why}{then}"))
            }
            Some(Ending::Stale) if is_old => {
                ("too_old", format!("it has ended, longer ago than ids are kept, and would be stale now: {}", versions()))
            }
            Some(Ending::Stale) => ("stale", versions()),
            Some(_) => ("done", self.done_in_words(&admission.id).unwrap_or_default()),
            None if !self.policy.live => ("not_admitted", "only a repair can bring it here".into()),
            None if is_old => ("too_old", "it is not open, and is older than the ids that are kept".into()),
            None => ("unknown", "it is not open and not done: it came before `start`, its dead letter is gone, or a reset has forgotten it".into()),
        };
        (admission, status.saying(state, detail))
    }

    fn done_in_words(&self, id: &str) -> Option<String> {
        let second = self.ledger.state().done.second_of(self.ledger.hash(id))?;
        Some(format!(
            "its id succeeded at {}; any other copy is a duplicate",
            Time::from_second(second)
        ))
    }

    /// What the ledger alone says, when no message has been found.
    pub fn explain_missing(&self, wanted: &Wanted) -> MessageStatus {
        let status = MessageStatus::default();
        let unseen = "it is not open or dead, and not among the stream's messages near the mark";
        match wanted {
            Wanted::Id(id) => {
                let status = MessageStatus {
                    id: id.clone(),
                    ..status
                };
                match self.done_in_words(id) {
                    Some(detail) => status.saying("done", detail),
                    None => status.saying("unknown", format!("{unseen}, and is not done within the dedupe window: it is too old to know, far ahead in the backlog, or was never published")),
                }
            }
            Wanted::Key(key) => {
                let recorded_version = self.recorded_version(self.ledger.hash(key));
                let status = MessageStatus {
                    key: key.clone(),
                    recorded_version,
                    ..status
                };
                match recorded_version {
                    Some(version) => status.saying(
                        "done",
                        format!(
                            "its recorded version is {version}, and none of its messages is open"
                        ),
                    ),
                    None => {
                        status.saying("unknown", "it has no recorded version, and no message that is open or in the stream near the mark; \
                         `ackgate dead list --key` finds its dead letters")
                    }
                }
            }
            &Wanted::Sequence(sequence) => {
                let status = MessageStatus {
                    sequence: Some(sequence),
                    ..status
                };
                match sequence > self.admitted_to() {
                    true => status.saying("unknown", "the stream has no such message"),
                    false => status.saying(
                        "too_old",
                        "it is not open or dead, and the stream has it no more",
                    ),
                }
            }
        }
    }
}
