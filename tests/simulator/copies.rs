//! A model of the store of copies. Like the real one, it can bring back what was removed.

use std::collections::BTreeMap;

use ackgate::{
    engine::{
        CopyReply, CopyRequest, CopyTask, FoundCopies, FoundCopy, ParkedBody, Read, WrittenCopies,
    },
    ledger::KnownCopies,
    model::Message,
    proto::store::Position,
};

use crate::{scenario::Nature, world::World};

#[derive(Default)]
pub struct CopyStore {
    /// Zero until it has been made.
    id: u64,
    records: BTreeMap<u64, Vec<Message>>,
    last: u64,
    removed: BTreeMap<u64, Vec<Message>>,
    pub is_full: bool,
}

impl CopyStore {
    pub fn get(&self, ParkedBody { position, copy }: ParkedBody) -> Option<&Message> {
        self.records
            .get(&copy)?
            .iter()
            .find(|message| message.position == position)
    }

    pub fn has(&self, position: Position) -> bool {
        self.records
            .values()
            .flatten()
            .any(|message| message.position == position)
    }

    /// Whether all that the ledger knows has been removed at least once.
    pub fn is_swept(&self, known: u64) -> bool {
        self.records
            .range(..=known)
            .all(|(record, _)| self.removed.contains_key(record))
    }

    pub fn bring_back(&mut self) {
        self.records.extend(self.removed.clone());
    }
}

impl World {
    pub fn serve_copies(&mut self, CopyRequest { known, task, .. }: CopyRequest) -> CopyReply {
        let store = &mut self.jetstream.copies;
        match task {
            CopyTask::Read => {
                let after = if known.store == store.id {
                    known.up_to
                } else {
                    0
                };
                let up_to = store.last.min(after + self.rng.u64(1..6));
                let records = store
                    .records
                    .range(after + 1..)
                    .take_while(|(record, _)| **record <= up_to);
                let copies = records.flat_map(|(&record, messages)| {
                    let found = move |message| FoundCopy {
                        record,
                        message,
                        is_stranger: false,
                    };
                    messages.iter().cloned().map(found)
                });
                let (known, has_more) = (
                    KnownCopies {
                        store: store.id,
                        up_to,
                    },
                    up_to < store.last,
                );
                CopyReply::Read(FoundCopies {
                    copies: copies.collect(),
                    known,
                    has_more,
                })
            }
            CopyTask::Write(_) if store.id == 0 => {
                store.id = self.rng.u64(1..);
                CopyReply::OutOfStep
            }
            _ if known.store != store.id => CopyReply::OutOfStep,
            CopyTask::Write(_) if known.up_to != store.last => CopyReply::OutOfStep,
            CopyTask::Write(messages) => CopyReply::Written(self.write_copies(messages)),
            CopyTask::Remove(runs) => {
                for run in runs {
                    store
                        .removed
                        .extend(store.records.extract_if(run, |_, _| true));
                }
                self.count("copies removed");
                CopyReply::Removed
            }
        }
    }

    fn write_copies(&mut self, messages: Vec<(Position, Option<Message>)>) -> WrittenCopies {
        let mut written = WrittenCopies::default();
        let mut whole = Vec::new();
        for (position, body) in messages {
            // Stands for a message that is too large to copy.
            let is_fit = self.checker.message(position).unwrap().nature != Nature::Big;
            match body
                .or_else(|| self.jetstream.message(position))
                .filter(|_| is_fit)
            {
                Some(body) => whole.push(body),
                None => written.unfit.push(position),
            }
        }
        for record in whole.chunks(self.rng.usize(1..4)) {
            let (is_lost, store) = (self.goes_wrong(), &mut self.jetstream.copies);
            if !store.is_full {
                store.last += 1;
                store.records.insert(store.last, record.into());
            }
            match store.is_full || is_lost {
                true => written.trouble = Some("full".into()),
                false => written
                    .stored
                    .extend(record.iter().map(|message| (message.position, store.last))),
            }
        }
        WrittenCopies {
            last: self.jetstream.copies.last,
            ..written
        }
    }

    pub fn fetch_parked(&mut self, body: ParkedBody) -> Read {
        if body.copy == 0 {
            return self.read(body.position.sequence, None);
        }
        let found = self.jetstream.copies.get(body).cloned();
        let found = found.or_else(|| self.jetstream.message(body.position));
        found.map_or(Read::NoneUpTo(u64::MAX), |message| {
            Read::Found(message, None)
        })
    }
}
